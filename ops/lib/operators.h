// The operators as functions of a Call, which the typed functions and the registry both go through.
// Errors call their arguments what FBGEMM's schemas do. The public headers say what they compute.
#pragma once

#include "ops/lib/call.h"
#include "serra/ops/conventions.h"
#include "serra/ops/normalization.h"

namespace serra::ops {

Tensor matmul(Call& call, const Tensor& a, const Tensor& b, bool allow_tf32);
Tensor group_norm(Call& call, const Tensor& x, i64 groups, const GroupNormOptions& options);

Tensor jagged_dense_bmm(Call& call, const JaggedTensor& x, const Tensor& y, i64 bound, bool tf32);
BinaryGradients jagged_dense_bmm_backward(Call& call, const Tensor& grad, const JaggedTensor& x,
                                          const Tensor& y, i64 bound, bool tf32);
Tensor jagged_jagged_bmm(Call& call, const JaggedTensor& x, const Tensor& y, i64 bound, bool tf32);
BinaryGradients jagged_jagged_bmm_backward(Call& call, const Tensor& grad, const JaggedTensor& x,
                                           const Tensor& y, i64 bound, bool tf32);
Tensor array_jagged_bmm(Call& call, const JaggedTensor& x, const JaggedTensor& y, i64 bound,
                        bool tf32);
BinaryGradients array_jagged_bmm_backward(Call& call, const Tensor& grad, const JaggedTensor& x,
                                          const JaggedTensor& y, i64 bound, bool tf32);
Tensor block_bmm(Call& call, const JaggedTensor& x, const JaggedTensor& y, const Tensor& z_offsets,
                 i64 bound, bool tf32);
BinaryGradients block_bmm_backward(Call& call, const JaggedTensor& grad, const JaggedTensor& x,
                                   const JaggedTensor& y, i64 bound, bool tf32);

Tensor jagged_softmax(Call& call, const JaggedTensor& x, i64 bound);
Tensor jagged_softmax_backward(Call& call, const Tensor& grad, const JaggedTensor& z, i64 bound);
Tensor jagged2_softmax(Call& call, const JaggedTensor& x, i64 bound, bool transpose);
Tensor jagged2_softmax_backward(Call& call, const Tensor& grad, const JaggedTensor& z, i64 bound,
                                bool transpose);

JaggedTensor prepend(Call& call, const Tensor& a, const JaggedTensor& b, i64 bound);
Tensor differences(Call& call, const JaggedTensor& a, const Tensor& block_offsets, i64 bound);
Tensor scale_blocks(Call& call, const JaggedTensor& x, const Tensor& y, i64 bound);
Tensor scale_blocks_backward(Call& call, const JaggedTensor& grad, const Tensor& y, i64 bound);
Tensor add_padded(Call& call, const JaggedTensor& x, const Tensor& y);
BinaryGradients add_padded_backward(Call& call, const JaggedTensor& grad, i64 y_rows);

Tensor pad_rows(Call& call, const JaggedTensor& x, i64 bound, double padding);
Tensor pad_rows_backward(Call& call, const Tensor& grad, const JaggedTensor& x);
Tensor unpad_rows(Call& call, const Tensor& dense, const Tensor& offsets, std::optional<i64> rows);
Tensor unpad_rows_backward(Call& call, const JaggedTensor& grad, i64 dense_rows);
Tensor pad_blocks(Call& call, const JaggedTensor& x, i64 bound, double padding);
Tensor pad_blocks_backward(Call& call, const Tensor& grad, const JaggedTensor& x);
Tensor running_sum(Call& call, const Tensor& lengths);

} // namespace serra::ops
