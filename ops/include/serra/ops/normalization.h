// Group normalisation of images whose channels are last.
#pragma once

#include "serra/runtime/tensor.h"

namespace serra {

struct GroupNormOptions {
  /// The scale and the shift of each channel, [C]. Either may be undefined, for 1 or 0.
  Tensor gamma, beta;
  double eps = 1e-5;
  /// Gives `y · sigmoid(y)`.
  bool swish = false;
};

/// `y = (x − mean) / √(variance + eps) · gamma + beta` for x of [N, H, W, C], with the mean and the
/// biased variance of each sample's run of C / `groups` channels. Values are f32, f16 or bf16 of
/// one dtype, with any strides. Accuracy does not suffer from a mean far larger than the deviation.
SERRA_API Tensor group_norm(const Stream& stream, const Tensor& x, i64 groups,
                            const GroupNormOptions& options = {});
SERRA_API void group_norm_into(const Stream& stream, const Tensor& out, const Tensor& x, i64 groups,
                               const GroupNormOptions& options = {});

} // namespace serra
