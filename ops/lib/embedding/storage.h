// What a set of embedding tables holds, and where each part of it lies.
#pragma once

#include "ops/lib/embedding/bounds.h"
#include "ops/lib/embedding/counters.h"
#include "serra/runtime/monitor.h"

#include <atomic>

namespace serra {
namespace ops::embedding {

/// Where a table is, in elements of the weights.
struct Place {
  i64 start, pitch, first_id;
};

/// Gives `options` with its defaults filled in, or throws.
EmbeddingOptions checked(Device device, const std::vector<TableShape>& shapes,
                         EmbeddingOptions options);
void check_rates(double learning_rate, double eps);
void check_options(const UpdateOptions& options);
/// Of the settings, and that the states are there if the optimizer has them.
void check_update(const RowUpdate& update, const Tensor& state);
i64 pitch_of(i64 width, TablePrecision precision);

/// Of a float dtype.
constexpr TablePrecision precision_of(DType dtype) {
  if (dtype == DType::f32)
    return TablePrecision::fp32;
  return dtype == DType::f16 ? TablePrecision::fp16 : TablePrecision::bf16;
}

} // namespace ops::embedding

struct EmbeddingTables::Impl {
  Impl(const Stream& stream, std::vector<TableShape> shapes, EmbeddingOptions options);

  const ops::embedding::Place& place(int table) const;
  /// A table's rows within memory that is laid out as the weights are.
  Tensor rows_in(const Tensor& flat, int table) const;
  /// Checks and takes new values of the options that may change.
  void change_settings(double learning_rate, double eps, i64 seed);
  void check_stream(const Stream& stream) const;

  bool is_cached() const { return !lookup.cache.empty(); }
  /// Takes the cache, if there is one, for a call on `stream`, which is made to wait for the last.
  std::unique_lock<std::mutex> use_cache(const Stream& stream);
  /// These need the cache to be taken.
  void fill_cache(ops::embedding::Batch& batch);
  void flush_cache(const Stream& stream);

  /// The reporter, if there is one and it wants this step.
  std::shared_ptr<StatsReporter> listener(i64 step) const;
  StatLabels labels(std::string_view unit = {}) const {
    return {.embedding = options.embedding_id, .tbe = options.tbe_id, .unit = unit};
  }

  std::vector<TableShape> shapes;
  EmbeddingOptions options;
  std::vector<ops::embedding::Place> places;
  i64 ids = 0; ///< The rows of all tables.
  ops::embedding::Lookup lookup;
  std::array<Tensor, 2> states;
  Tensor stamps;
  ops::embedding::Counters counters;
  i64 device_bytes = 0, host_bytes = 0;
  ops::embedding::BoundsChecker bounds;
  std::atomic<i64> forward_passes = 0;

  std::mutex cache_mutex;
  Stream cache_stream; ///< Of the latest call.
  i64 prefetched = 0;  ///< Batches that await their forward pass.
};

} // namespace serra
