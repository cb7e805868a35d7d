// The functions of elementwise.h, each of which only chooses where its outputs come from.

#include "serra/ops/elementwise.h"

#include "ops/lib/operators.h"

namespace serra {

JaggedTensor dense_jagged_cat_jagged_out(const Stream& stream, const Tensor& a,
                                         const JaggedTensor& b, i64 max_length) {
  ops::Call call(__func__, stream);
  return ops::prepend(call, a, b, max_length);
}

void dense_jagged_cat_jagged_out_into(const Stream& stream, const JaggedTensor& out,
                                      const Tensor& a, const JaggedTensor& b, i64 max_length) {
  ops::Call call(__func__, stream, {out.values, out.offsets});
  ops::prepend(call, a, b, max_length);
}

Tensor jagged_self_substraction_jagged_out(const Stream& stream, const JaggedTensor& a,
                                           const Tensor& z_offsets, i64 max_length) {
  ops::Call call(__func__, stream);
  return ops::differences(call, a, z_offsets, max_length);
}

void jagged_self_substraction_jagged_out_into(const Stream& stream, const Tensor& out,
                                              const JaggedTensor& a, const Tensor& z_offsets,
                                              i64 max_length) {
  ops::Call call(__func__, stream, {out});
  ops::differences(call, a, z_offsets, max_length);
}

Tensor jagged_dense_elementwise_mul_jagged_out(const Stream& stream, const JaggedTensor& x,
                                               const Tensor& y, i64 max_length) {
  ops::Call call(__func__, stream);
  return ops::scale_blocks(call, x, y, max_length);
}

void jagged_dense_elementwise_mul_jagged_out_into(const Stream& stream, const Tensor& out,
                                                  const JaggedTensor& x, const Tensor& y,
                                                  i64 max_length) {
  ops::Call call(__func__, stream, {out});
  ops::scale_blocks(call, x, y, max_length);
}

Tensor jagged_dense_elementwise_mul_jagged_out_backward(const Stream& stream,
                                                        const JaggedTensor& grad, const Tensor& y,
                                                        i64 max_length) {
  ops::Call call(__func__, stream);
  return ops::scale_blocks_backward(call, grad, y, max_length);
}

void jagged_dense_elementwise_mul_jagged_out_backward_into(const Stream& stream, const Tensor& out,
                                                           const JaggedTensor& grad,
                                                           const Tensor& y, i64 max_length) {
  ops::Call call(__func__, stream, {out});
  ops::scale_blocks_backward(call, grad, y, max_length);
}

Tensor jagged_dense_elementwise_add(const Stream& stream, const JaggedTensor& x, const Tensor& y) {
  ops::Call call(__func__, stream);
  return ops::add_padded(call, x, y);
}

void jagged_dense_elementwise_add_into(const Stream& stream, const Tensor& out,
                                       const JaggedTensor& x, const Tensor& y) {
  ops::Call call(__func__, stream, {out});
  ops::add_padded(call, x, y);
}

BinaryGradients jagged_dense_elementwise_add_backward(const Stream& stream,
                                                      const JaggedTensor& grad, i64 y_rows) {
  ops::Call call(__func__, stream);
  return ops::add_padded_backward(call, grad, y_rows);
}

void jagged_dense_elementwise_add_backward_into(const Stream& stream, const BinaryGradients& out,
                                                const JaggedTensor& grad, i64 y_rows) {
  ops::Call call(__func__, stream, {out.x, out.y});
  ops::add_padded_backward(call, grad, y_rows);
}

} // namespace serra
