// The functions of softmax.h, each of which only chooses where its outputs come from.

#include "serra/ops/softmax.h"

#include "ops/lib/operators.h"

namespace serra {

Tensor jagged_softmax(const Stream& stream, const JaggedTensor& x, i64 max_length) {
  ops::Call call(__func__, stream);
  return ops::jagged_softmax(call, x, max_length);
}

void jagged_softmax_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                         i64 max_length) {
  ops::Call call(__func__, stream, {out});
  ops::jagged_softmax(call, x, max_length);
}

Tensor jagged_softmax_backward(const Stream& stream, const Tensor& grad, const JaggedTensor& z,
                               i64 max_length) {
  ops::Call call(__func__, stream);
  return ops::jagged_softmax_backward(call, grad, z, max_length);
}

void jagged_softmax_backward_into(const Stream& stream, const Tensor& out, const Tensor& grad,
                                  const JaggedTensor& z, i64 max_length) {
  ops::Call call(__func__, stream, {out});
  ops::jagged_softmax_backward(call, grad, z, max_length);
}

Tensor jagged2_softmax(const Stream& stream, const JaggedTensor& x, i64 max_length,
                       bool transpose) {
  ops::Call call(__func__, stream);
  return ops::jagged2_softmax(call, x, max_length, transpose);
}

void jagged2_softmax_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                          i64 max_length, bool transpose) {
  ops::Call call(__func__, stream, {out});
  ops::jagged2_softmax(call, x, max_length, transpose);
}

Tensor jagged2_softmax_backward(const Stream& stream, const Tensor& grad, const JaggedTensor& z,
                                i64 max_length, bool transpose) {
  ops::Call call(__func__, stream);
  return ops::jagged2_softmax_backward(call, grad, z, max_length, transpose);
}

void jagged2_softmax_backward_into(const Stream& stream, const Tensor& out, const Tensor& grad,
                                   const JaggedTensor& z, i64 max_length, bool transpose) {
  ops::Call call(__func__, stream, {out});
  ops::jagged2_softmax_backward(call, grad, z, max_length, transpose);
}

} // namespace serra
