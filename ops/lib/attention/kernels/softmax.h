// A softmax over keys that come a tile at a time, with the weighted sum of their values.
#pragma once

#include "serra/dsl/tile.h"

namespace serra::ops {

/// It keeps each query's largest logit so far, and rescales its sums when that rises.
class OnlineSoftmax {
public:
  /// For `rows` queries, and up to `keys` values of this dtype. With a `scale`, which must be
  /// positive, it is given scores that have yet to be multiplied by that.
  /// With `folds_peak` a weight takes one multiply-add and an exponential, and may be off by 2e-5.
  OnlineSoftmax(int rows, DType dtype, const Tile& keys, const Tile& scale = {},
                bool folds_peak = false);

  /// Gives the weights of a tile of logits, and rescales `sums` to match them.
  Tile weigh(const Tile& logits, Tile& sums);
  /// The largest logit.
  Tile true_peak() const;
  /// Without the factor that keeps the weights small.
  Tile true_total() const;

  /// Both are [rows, 1]. The total is the sum of the weights.
  Tile peak, total;

private:
  /// The weights are divided by two to this power, if it is defined.
  Tile shift_;
  Tile scale_;
  bool folds_peak_;
};

} // namespace serra::ops
