// The settings of table-batched embeddings. Their numbers are FBGEMM's.
#pragma once

#include "serra/runtime/dtype.h"

#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace serra {

class StatsReporter;

enum class Pooling : std::uint8_t { sum, mean, none };

/// The last two have a scale and a bias for each row, and cannot be trained.
enum class TablePrecision : std::uint8_t { fp32, fp16, bf16, int8, int4 };

enum class TableOptimizer : std::uint8_t {
  sgd,
  adagrad,
  rowwise_adagrad,
  adam,
  partial_rowwise_adam
};

/// How weight decay reaches a row that a step updates.
enum class DecayMode : std::uint8_t {
  none,
  l2,        ///< It is added to the gradient, and so enters the optimizer's state.
  decoupled, ///< The row shrinks by the learning rate times the decay.
};

/// What becomes of bad offsets and indices. Each V2 mode is its twin.
enum class BoundsMode : std::uint8_t {
  fatal,   ///< Throws, and writes nothing. A GPU's error comes with the next synchronisation.
  warning, ///< Repairs them in place, counts them, and logs the first.
  ignore,  ///< Repairs them in place.
  none,    ///< Checks nothing. Results are then unspecified, but stay inside their buffers.
  v2_ignore,
  v2_warning,
  v2_fatal,
};

enum class TableLocation : std::uint8_t {
  device,          ///< The device's own memory.
  managed,         ///< Unified memory that prefers the host.
  managed_caching, ///< The same, behind a 32-way set-associative LRU cache of rows.
  host,            ///< Ordinary memory, for the CPU only.
};

// These read a name in any case, or for a pooling, a mode or a location, its number.

SERRA_API Pooling parse_pooling(std::string_view text);
SERRA_API TablePrecision parse_table_precision(std::string_view text);
SERRA_API TableOptimizer parse_table_optimizer(std::string_view text);
SERRA_API DecayMode parse_decay_mode(std::string_view text);
SERRA_API BoundsMode parse_bounds_mode(std::string_view text);
SERRA_API TableLocation parse_table_location(std::string_view text);

SERRA_API std::string_view to_string(Pooling pooling);
SERRA_API std::string_view to_string(TablePrecision precision);
SERRA_API std::string_view to_string(TableOptimizer optimizer);
SERRA_API std::string_view to_string(DecayMode mode);
SERRA_API std::string_view to_string(BoundsMode mode);
SERRA_API std::string_view to_string(TableLocation location);

constexpr bool is_quantized(TablePrecision precision) {
  return precision == TablePrecision::int8 || precision == TablePrecision::int4;
}

/// Of one weight, without its row's scale and bias.
constexpr int bits_of(TablePrecision precision) {
  if (is_quantized(precision))
    return precision == TablePrecision::int8 ? 8 : 4;
  return precision == TablePrecision::fp32 ? 32 : 16;
}

/// What tables of a precision are stored as: i8 if they are quantised.
constexpr DType storage_of(TablePrecision precision) {
  if (is_quantized(precision))
    return DType::i8;
  if (precision == TablePrecision::fp32)
    return DType::f32;
  return precision == TablePrecision::fp16 ? DType::f16 : DType::bf16;
}

struct TableShape {
  i64 rows = 0;
  i64 width = 0;

  friend bool operator==(const TableShape&, const TableShape&) = default;
};

/// What an update does besides its optimizer's plain step. The betas are for the two Adams.
struct UpdateOptions {
  double beta1 = 0.9, beta2 = 0.999;
  double weight_decay = 0;
  DecayMode decay_mode = DecayMode::decoupled;
  /// Each element of the output's gradient is first clamped to plus or minus this.
  double max_gradient = std::numeric_limits<double>::infinity();
  /// An updated row whose L2 norm is larger is scaled down to it.
  double max_norm = std::numeric_limits<double>::infinity();

  friend bool operator==(const UpdateOptions&, const UpdateOptions&) = default;
};

struct EmbeddingOptions {
  /// The table of each feature. By default, one feature for each table.
  std::vector<int> feature_tables;
  Pooling pooling = Pooling::sum;
  TablePrecision precision = TablePrecision::fp32;
  DType output = DType::f32;
  BoundsMode bounds = BoundsMode::fatal;

  TableOptimizer optimizer = TableOptimizer::sgd;
  double learning_rate = 0.01;
  double eps = 1e-8;
  /// Whether a result that is stored in 16 bits rounds at random, without bias, or to nearest.
  bool stochastic_rounding = true;
  i64 seed = 0;

  TableLocation location = TableLocation::device;
  /// For the managed locations: page-locked host memory in place of unified memory.
  bool host_mapped = false;
  /// The share of all rows that the cache holds.
  double cache_load_factor = 0.2;
  /// A float precision. By default that of the tables.
  std::optional<TablePrecision> cache_precision;

  /// By default, that of the process, if it has one.
  std::shared_ptr<StatsReporter> reporter;
  /// What reports and warnings call this set of tables, and the tables themselves.
  std::string tbe_id;
  std::string embedding_id;

  UpdateOptions update;
};

} // namespace serra
