// Jagged operators that combine single elements.
#pragma once

#include "serra/ops/conventions.h"

namespace serra {

/// Puts `a[s]` in front of segment s of the vector b. `max_length` does not count that element.
/// The new offsets have the dtype of the old. It takes i32 and i64 too.
SERRA_API JaggedTensor dense_jagged_cat_jagged_out(const Stream& stream, const Tensor& a,
                                                   const JaggedTensor& b, i64 max_length);
SERRA_API void dense_jagged_cat_jagged_out_into(const Stream& stream, const JaggedTensor& out,
                                                const Tensor& a, const JaggedTensor& b,
                                                i64 max_length);

/// The square blocks `Z_b[i, j] = A_b[i] − A_b[j + 1]`, of side `M_b = max(L_b − 1, 0)`, which is
/// what `max_length` clips. `z_offsets` is the running sum of `M_b²`. It takes i32 and i64 too. To
/// size its result, the first form waits for a GPU. The name is spelt as FBGEMM spells it.
SERRA_API Tensor jagged_self_substraction_jagged_out(const Stream& stream, const JaggedTensor& a,
                                                     const Tensor& z_offsets, i64 max_length);
SERRA_API void jagged_self_substraction_jagged_out_into(const Stream& stream, const Tensor& out,
                                                        const JaggedTensor& a,
                                                        const Tensor& z_offsets, i64 max_length);

/// `Z_b[i, j] = X_b[i, j] · y[i, j]`, for square blocks x and one matrix y, which may be bool and
/// must cover every clipped block.
SERRA_API Tensor jagged_dense_elementwise_mul_jagged_out(const Stream& stream,
                                                         const JaggedTensor& x, const Tensor& y,
                                                         i64 max_length);
SERRA_API void jagged_dense_elementwise_mul_jagged_out_into(const Stream& stream, const Tensor& out,
                                                            const JaggedTensor& x, const Tensor& y,
                                                            i64 max_length);
/// The gradient of x; y has none.
SERRA_API Tensor jagged_dense_elementwise_mul_jagged_out_backward(const Stream& stream,
                                                                  const JaggedTensor& grad,
                                                                  const Tensor& y, i64 max_length);
SERRA_API void jagged_dense_elementwise_mul_jagged_out_backward_into(const Stream& stream,
                                                                     const Tensor& out,
                                                                     const JaggedTensor& grad,
                                                                     const Tensor& y,
                                                                     i64 max_length);

/// `Z_b[i] = X_b[i] + y[b, i]`, for x [S, D] and y [B, R, D]. Nothing is clipped: rows from R on
/// pass through. It takes i32 and i64 too.
SERRA_API Tensor jagged_dense_elementwise_add(const Stream& stream, const JaggedTensor& x,
                                              const Tensor& y);
SERRA_API void jagged_dense_elementwise_add_into(const Stream& stream, const Tensor& out,
                                                 const JaggedTensor& x, const Tensor& y);
/// `y_rows` is R.
SERRA_API BinaryGradients jagged_dense_elementwise_add_backward(const Stream& stream,
                                                                const JaggedTensor& grad,
                                                                i64 y_rows);
SERRA_API void jagged_dense_elementwise_add_backward_into(const Stream& stream,
                                                          const BinaryGradients& out,
                                                          const JaggedTensor& grad, i64 y_rows);

} // namespace serra
