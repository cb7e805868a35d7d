// Matrix products for each segment of a batch.
#pragma once

#include "serra/ops/conventions.h"

namespace serra {

/// `Z_b = X_b · y[b]`, for x [S, D] and y [B, D, T]. The result is [S, T].
SERRA_API Tensor jagged_dense_bmm(const Stream& stream, const JaggedTensor& x, const Tensor& y,
                                  i64 max_length, bool allow_tf32 = false);
SERRA_API void jagged_dense_bmm_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                                     const Tensor& y, i64 max_length, bool allow_tf32 = false);
SERRA_API BinaryGradients jagged_dense_bmm_backward(const Stream& stream, const Tensor& grad,
                                                    const JaggedTensor& x, const Tensor& y,
                                                    i64 max_length, bool allow_tf32 = false);
SERRA_API void jagged_dense_bmm_backward_into(const Stream& stream, const BinaryGradients& out,
                                              const Tensor& grad, const JaggedTensor& x,
                                              const Tensor& y, i64 max_length,
                                              bool allow_tf32 = false);

/// `z[b] = X_bᵀ · Y_b`, for x [S, D] and y [S, T], which x's offsets divide too. The result is
/// [B, D, T].
SERRA_API Tensor jagged_jagged_bmm(const Stream& stream, const JaggedTensor& x, const Tensor& y,
                                   i64 max_length, bool allow_tf32 = false);
SERRA_API void jagged_jagged_bmm_into(const Stream& stream, const Tensor& out,
                                      const JaggedTensor& x, const Tensor& y, i64 max_length,
                                      bool allow_tf32 = false);
SERRA_API BinaryGradients jagged_jagged_bmm_backward(const Stream& stream, const Tensor& grad,
                                                     const JaggedTensor& x, const Tensor& y,
                                                     i64 max_length, bool allow_tf32 = false);
SERRA_API void jagged_jagged_bmm_backward_into(const Stream& stream, const BinaryGradients& out,
                                               const Tensor& grad, const JaggedTensor& x,
                                               const Tensor& y, i64 max_length,
                                               bool allow_tf32 = false);

/// `Z_b = X_b · Y_b`, for square blocks x, each as wide as its segment of y [S, D] is long. The
/// result is [S, D].
SERRA_API Tensor array_jagged_bmm_jagged_out(const Stream& stream, const JaggedTensor& x,
                                             const JaggedTensor& y, i64 max_length,
                                             bool allow_tf32 = false);
SERRA_API void array_jagged_bmm_jagged_out_into(const Stream& stream, const Tensor& out,
                                                const JaggedTensor& x, const JaggedTensor& y,
                                                i64 max_length, bool allow_tf32 = false);
SERRA_API BinaryGradients array_jagged_bmm_jagged_out_backward(
    const Stream& stream, const Tensor& grad, const JaggedTensor& x, const JaggedTensor& y,
    i64 max_length, bool allow_tf32 = false);
SERRA_API void array_jagged_bmm_jagged_out_backward_into(const Stream& stream,
                                                         const BinaryGradients& out,
                                                         const Tensor& grad, const JaggedTensor& x,
                                                         const JaggedTensor& y, i64 max_length,
                                                         bool allow_tf32 = false);

/// The blocks `Z_b = X_b · Y_bᵀ`, for x [Σ M_b, D] and y [Σ K_b, D]. `z_offsets` is the running
/// sum of `M_b K_b`. To size its result, the first form waits for a GPU.
SERRA_API Tensor jagged_jagged_bmm_jagged_out(const Stream& stream, const JaggedTensor& x,
                                              const JaggedTensor& y, const Tensor& z_offsets,
                                              i64 max_length, bool allow_tf32 = false);
SERRA_API void jagged_jagged_bmm_jagged_out_into(const Stream& stream, const Tensor& out,
                                                 const JaggedTensor& x, const JaggedTensor& y,
                                                 const Tensor& z_offsets, i64 max_length,
                                                 bool allow_tf32 = false);
/// The offsets of `grad` are `z_offsets`.
SERRA_API BinaryGradients jagged_jagged_bmm_jagged_out_backward(
    const Stream& stream, const JaggedTensor& grad, const JaggedTensor& x, const JaggedTensor& y,
    i64 max_length, bool allow_tf32 = false);
SERRA_API void jagged_jagged_bmm_jagged_out_backward_into(
    const Stream& stream, const BinaryGradients& out, const JaggedTensor& grad,
    const JaggedTensor& x, const JaggedTensor& y, i64 max_length, bool allow_tf32 = false);

} // namespace serra
