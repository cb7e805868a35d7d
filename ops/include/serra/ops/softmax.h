// Softmax over jagged data.
#pragma once

#include "serra/ops/conventions.h"

namespace serra {

/// For values [S, D], normalises each column of each segment down its rows.
SERRA_API Tensor jagged_softmax(const Stream& stream, const JaggedTensor& x, i64 max_length);
SERRA_API void jagged_softmax_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                                   i64 max_length);
/// `z` is the result of the forward pass.
SERRA_API Tensor jagged_softmax_backward(const Stream& stream, const Tensor& grad,
                                         const JaggedTensor& z, i64 max_length);
SERRA_API void jagged_softmax_backward_into(const Stream& stream, const Tensor& out,
                                            const Tensor& grad, const JaggedTensor& z,
                                            i64 max_length);

/// Normalises each row of each square block, or with `transpose` each column.
SERRA_API Tensor jagged2_softmax(const Stream& stream, const JaggedTensor& x, i64 max_length,
                                 bool transpose = false);
SERRA_API void jagged2_softmax_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                                    i64 max_length, bool transpose = false);
/// `z` is the result of the forward pass.
SERRA_API Tensor jagged2_softmax_backward(const Stream& stream, const Tensor& grad,
                                          const JaggedTensor& z, i64 max_length,
                                          bool transpose = false);
SERRA_API void jagged2_softmax_backward_into(const Stream& stream, const Tensor& out,
                                             const Tensor& grad, const JaggedTensor& z,
                                             i64 max_length, bool transpose = false);

} // namespace serra
