// The dense matrix product.
#pragma once

#include "serra/runtime/tensor.h"

namespace serra {

/// [M, K] times [K, N], of one floating dtype and any strides. Sums are taken in f32.
SERRA_API Tensor matmul(const Stream& stream, const Tensor& a, const Tensor& b,
                        bool allow_tf32 = false);
SERRA_API void matmul_into(const Stream& stream, const Tensor& out, const Tensor& a,
                           const Tensor& b, bool allow_tf32 = false);

} // namespace serra
