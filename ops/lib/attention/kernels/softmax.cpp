#include "ops/lib/attention/kernels/softmax.h"

#include "serra/dsl/math.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

#include <numbers>

namespace serra::ops {
namespace {

/// At least the number of bits in an integer, and 0 for one that is not positive.
Tile bit_width(const Tile& number) {
  return maximum((bitcast<i32>(cast<f32>(number)) >> 23) - 126, 0);
}

} // namespace

// A finite start keeps a block of -inf logits from making -inf - -inf.
//
// Divided by a power of two no less than their number, the weights add up to at most 1, so the sums
// overflow only if the result does. Sums of f16 cannot, and its weights have no bits to spare.
OnlineSoftmax::OnlineSoftmax(int rows, DType dtype, const Tile& keys, const Tile& scale,
                             bool folds_peak)
    : peak(full({rows, 1}, lowest<f32>)), total(zeros<f32>({rows, 1})),
      shift_(dtype == DType::f16 ? Tile() : cast<f32>(bit_width(keys - 1))), scale_(scale),
      folds_peak_(folds_peak) {}

Tile OnlineSoftmax::weigh(const Tile& logits, Tile& sums) {
  const Tile next = maximum(peak, max(logits, 1, keep_dims));
  const Tile factor = (scale_.defined() ? scale_ : scalar<f32>(1)) * std::numbers::log2e;
  const Tile fade = exp2((peak - next) * factor);
  // Scaling the peak leaves an error that grows with it, until the weights overflow. So a large one
  // is subtracted first, and exactly.
  Tile centred = logits - next, offset = shift_;
  if (folds_peak_) {
    const Tile is_large = abs(next * factor) > 128;
    centred = select(is_large, centred, logits);
    offset = select(is_large, 0, next * factor);
    offset = shift_.defined() ? offset + shift_ : offset;
  }
  Tile weights = exp2(offset.defined() ? centred * factor - offset : centred * factor);
  peak = next;
  total = total * fade + sum(weights, 1, keep_dims);
  sums *= fade;
  return weights;
}

Tile OnlineSoftmax::true_peak() const {
  return scale_.defined() ? maximum(peak * scale_, lowest<f32>) : peak;
}

Tile OnlineSoftmax::true_total() const {
  return shift_.defined() ? total * exp2(shift_) : total;
}

} // namespace serra::ops
