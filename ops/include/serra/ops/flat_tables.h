// Embedding tables in a flat buffer that the caller owns, as FBGEMM keeps them. Nothing is copied.
#pragma once

#include "serra/ops/embedding.h"

namespace serra {

/// Where one feature's table is. Features that share a table repeat it.
struct FlatFeature {
  i64 start = 0; ///< In elements of the buffer.
  i64 rows = 0, width = 0;
  /// Elements from one row to the next, if not `width`.
  i64 pitch = 0;
  /// Of its state, where an optimizer has one number for each row.
  i64 first_row = 0;
  /// If the table is in another buffer, its indices are checked, but its output is not written.
  bool is_elsewhere = false;
};

struct FlatOptions {
  Pooling pooling = Pooling::sum;
  /// The rows of int8 and int4 are i8 in `RowLayout::lookup`, at multiples of 4 bytes.
  TablePrecision precision = TablePrecision::fp32;
  /// In the fatal modes, a lookup allows indices after the last bag.
  BoundsMode bounds = BoundsMode::fatal;
};

/// Describes the tables, whose buffer each call is given. The calls mean what those of
/// EmbeddingTables do. Copies are cheap, and any number of threads may share one.
class SERRA_API FlatTables {
public:
  FlatTables(const Stream& stream, const std::vector<FlatFeature>& features,
             const FlatOptions& options = {});

  /// Checks or repairs the bags alone. In a warning mode `count`, if given, is an i64 [1] that gets
  /// the number of violations.
  void check_bounds(const Stream& stream, const Bags& bags, const Tensor& count = {}) const;

  /// `out` may be of any of the three float dtypes.
  void forward_into(const Stream& stream, const Tensor& out, const Tensor& weights,
                    const Bags& bags) const;
  /// A state is flat f32: laid out as the weights are, or with one number for each row.
  void backward(const Stream& stream, const Tensor& weights, const Tensor& state, const Bags& bags,
                const Tensor& gradient, const RowUpdate& update) const;
  /// Writes the gradient of `bags.weights`.
  void weights_gradient(const Stream& stream, const Tensor& weights, const Bags& bags,
                        const Tensor& gradient, const Tensor& out,
                        const UpdateOptions& update = {}) const;
  /// Writes the gradient of the whole buffer, for an optimizer of the caller's own.
  void tables_gradient(const Stream& stream, const Bags& bags, const Tensor& gradient,
                       const Tensor& out) const;

private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

} // namespace serra
