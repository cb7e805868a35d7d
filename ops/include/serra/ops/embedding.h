// Table-batched embeddings: many tables looked up in one launch, and trained by a fused optimizer.
//
//   out[b, column_f + d] = Σ weights[i] · table_f[indices[i], d]   over the i of bag (f, b)
#pragma once

#include "serra/ops/embedding_options.h"
#include "serra/ops/schema.h"
#include "serra/runtime/safetensors.h"

#include <functional>

namespace serra {

/// One batch of lookups into F features.
struct Bags {
  /// i32 or i64 rows, feature after feature. The row -1 is pruned: it adds and learns nothing.
  Tensor indices;
  /// i32 or i64 [F · B + 1]. Bag (f, b) begins at `offsets[f · B + b]`, and ends where the next
  /// begins.
  Tensor offsets;
  /// Optional f32 factors beside the indices, for sum pooling.
  Tensor weights = {};
  /// For a variable batch, each feature's number of bags. The offsets then have their sum plus one.
  std::vector<i64> batch_sizes = {};
  /// For a variable batch, the features in the order of their blocks of the output, if not 0, 1,
  /// ...
  std::vector<i64> block_order = {};
};

/// FBGEMM's layouts of a quantised row. int4 keeps the even column in the low nibble.
enum class RowLayout : std::uint8_t {
  lookup,      ///< An fp16 scale and bias, the codes, and any padding.
  interchange, ///< The codes, and then a scale and bias: fp32 for int8, fp16 for int4.
};

/// Owns the tables, their optimizer's state and their cache. Copies share them. Any number of
/// threads may look up at once; what changes the tables needs them to itself. On a GPU, `prefetch`,
/// `forward` and `backward` never wait or read device memory, so a CUDA graph can capture them.
class SERRA_API EmbeddingTables {
public:
  /// Tables of zeros on the stream's device.
  EmbeddingTables(const Stream& stream, std::vector<TableShape> shapes,
                  EmbeddingOptions options = {});

  Device device() const;
  const std::vector<TableShape>& shapes() const;
  /// With the defaults filled in.
  const EmbeddingOptions& options() const;
  /// For the steps that are queued or replayed from now on. Once a step has been captured, this
  /// waits for the device, so that earlier replays keep their rate.
  void set_learning_rate(double rate);

  /// A placeholder for the output: [B, Σ width]; for a variable batch, each feature's [B_f, width]
  /// flat and end to end; with no pooling, [indices, width].
  Tensor infer(const Bags& bags) const;
  /// Checks bounds, and looks up. The modes that repair do so in `bags`.
  Tensor forward(const Stream& stream, const Bags& bags) const;
  void forward_into(const Stream& stream, const Tensor& out, const Bags& bags) const;
  /// How many violations the latest forward pass counted in a warning mode. Waits for the stream.
  i64 bounds_violations(const Stream& stream) const;

  /// Sums the gradient of each row that `bags` names, and updates the row once. `gradient` is a
  /// float tensor of the output's shape. If `weights_gradient` is given, that f32 tensor gets the
  /// gradient of `bags.weights`.
  void backward(const Stream& stream, const Bags& bags, const Tensor& gradient,
                const Tensor& weights_gradient = {});
  /// Writes that gradient of `bags.weights` alone, and leaves the tables as they are.
  void weights_gradient(const Stream& stream, const Bags& bags, const Tensor& gradient,
                        const Tensor& out) const;

  /// Brings a batch's rows into the cache, if there is one, so that its forward pass need not.
  /// Calls that use the cache take effect in the order they were made, whatever their streams.
  void prefetch(const Stream& stream, const Bags& bags) const;
  /// Writes changed rows back to the tables, and empties the cache.
  void flush(const Stream& stream) const;

  /// A view of a table, which may be written: [rows, width], or if quantised, its bytes. With a
  /// cache, `flush` first.
  Tensor table(int number) const;
  /// A view of its f32 optimizer state: [rows, width], [rows], or undefined for SGD. Adam's first
  /// moments are `which` 0, and its second ones 1.
  Tensor optimizer_state(int number, int which = 0) const;

  /// Fills a table from floats of its shape, rounding or quantising them.
  void assign(const Stream& stream, int number, const Tensor& values);
  /// Fills a quantised table from i8 [rows, bytes], without loss.
  void import_rows(const Stream& stream, int number, const Tensor& bytes, RowLayout layout);
  /// Fills every table with values that are uniform from `low` to `high`, before rounding.
  void randomize(const Stream& stream, double low, double high, i64 seed);
  /// A copy of float tables in another precision, such as int8, with no optimizer state.
  EmbeddingTables converted(const Stream& stream, TablePrecision precision) const;

  /// Waits, and copies to the host all that training needs to resume. It changes no later result.
  TensorFile state(const Stream& stream) const;
  /// Takes the tables, optimizer state, learning rate, eps and random stream of tables with the
  /// same shapes, precision and optimizer, or changes nothing. Other options stay as they are.
  void restore(const Stream& stream, const TensorFile& state);
  void save(const Stream& stream, const std::filesystem::path& path) const;
  /// With the options that were saved, in the device's own memory unless they were behind a cache
  /// of another precision. `options` gives another location, and replaces each saved option that it
  /// does not leave at its default. The precision, optimizer and seed are always the file's.
  static EmbeddingTables load(const Stream& stream, const std::filesystem::path& path,
                              const std::optional<EmbeddingOptions>& options = std::nullopt);
  /// The same, but `change` edits the saved options, and so can also set one to its default.
  static EmbeddingTables load_with(const Stream& stream, const std::filesystem::path& path,
                                   const std::function<void(EmbeddingOptions&)>& change);

  /// The arguments with which the registry's "embedding_lookup" reads these tables, as in a graph:
  /// all but `indices`, `offsets` and `per_sample_weights`. With a cache, `flush` first.
  std::map<std::string, Argument> lookup_arguments() const;

private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// The settings of one step of `update_rows`, which mean what they do in EmbeddingOptions.
struct RowUpdate {
  TableOptimizer optimizer = TableOptimizer::sgd;
  double learning_rate = 0.01;
  double eps = 1e-8;
  bool stochastic_rounding = true;
  i64 seed = 0;
  /// How many steps came before. Each draws other random bits.
  i64 step = 0;
  UpdateOptions update = {};
  /// Adam's second moments, which the step writes as it does the state.
  Tensor second_state = {};
};

/// The fused update, for a contiguous float table [rows, width] of the caller's own. Row i of
/// `gradient` belongs to row `indices[i]`; a row's gradients are summed before its one update.
/// `state` is as `EmbeddingTables::optimizer_state` gives it. Bounds are fatal.
SERRA_API void update_rows(const Stream& stream, const Tensor& table, const Tensor& state,
                           const Tensor& indices, const Tensor& gradient, const RowUpdate& update);

} // namespace serra
