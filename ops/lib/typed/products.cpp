// The functions of products.h, each of which only chooses where its outputs come from.

#include "serra/ops/products.h"

#include "ops/lib/operators.h"

namespace serra {

Tensor jagged_dense_bmm(const Stream& stream, const JaggedTensor& x, const Tensor& y,
                        i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream);
  return ops::jagged_dense_bmm(call, x, y, max_length, allow_tf32);
}

void jagged_dense_bmm_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                           const Tensor& y, i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream, {out});
  ops::jagged_dense_bmm(call, x, y, max_length, allow_tf32);
}

BinaryGradients jagged_dense_bmm_backward(const Stream& stream, const Tensor& grad,
                                          const JaggedTensor& x, const Tensor& y, i64 max_length,
                                          bool allow_tf32) {
  ops::Call call(__func__, stream);
  return ops::jagged_dense_bmm_backward(call, grad, x, y, max_length, allow_tf32);
}

void jagged_dense_bmm_backward_into(const Stream& stream, const BinaryGradients& out,
                                    const Tensor& grad, const JaggedTensor& x, const Tensor& y,
                                    i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream, {out.x, out.y});
  ops::jagged_dense_bmm_backward(call, grad, x, y, max_length, allow_tf32);
}

Tensor jagged_jagged_bmm(const Stream& stream, const JaggedTensor& x, const Tensor& y,
                         i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream);
  return ops::jagged_jagged_bmm(call, x, y, max_length, allow_tf32);
}

void jagged_jagged_bmm_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                            const Tensor& y, i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream, {out});
  ops::jagged_jagged_bmm(call, x, y, max_length, allow_tf32);
}

BinaryGradients jagged_jagged_bmm_backward(const Stream& stream, const Tensor& grad,
                                           const JaggedTensor& x, const Tensor& y, i64 max_length,
                                           bool allow_tf32) {
  ops::Call call(__func__, stream);
  return ops::jagged_jagged_bmm_backward(call, grad, x, y, max_length, allow_tf32);
}

void jagged_jagged_bmm_backward_into(const Stream& stream, const BinaryGradients& out,
                                     const Tensor& grad, const JaggedTensor& x, const Tensor& y,
                                     i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream, {out.x, out.y});
  ops::jagged_jagged_bmm_backward(call, grad, x, y, max_length, allow_tf32);
}

Tensor array_jagged_bmm_jagged_out(const Stream& stream, const JaggedTensor& x,
                                   const JaggedTensor& y, i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream);
  return ops::array_jagged_bmm(call, x, y, max_length, allow_tf32);
}

void array_jagged_bmm_jagged_out_into(const Stream& stream, const Tensor& out,
                                      const JaggedTensor& x, const JaggedTensor& y, i64 max_length,
                                      bool allow_tf32) {
  ops::Call call(__func__, stream, {out});
  ops::array_jagged_bmm(call, x, y, max_length, allow_tf32);
}

BinaryGradients array_jagged_bmm_jagged_out_backward(const Stream& stream, const Tensor& grad,
                                                     const JaggedTensor& x, const JaggedTensor& y,
                                                     i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream);
  return ops::array_jagged_bmm_backward(call, grad, x, y, max_length, allow_tf32);
}

void array_jagged_bmm_jagged_out_backward_into(const Stream& stream, const BinaryGradients& out,
                                               const Tensor& grad, const JaggedTensor& x,
                                               const JaggedTensor& y, i64 max_length,
                                               bool allow_tf32) {
  ops::Call call(__func__, stream, {out.x, out.y});
  ops::array_jagged_bmm_backward(call, grad, x, y, max_length, allow_tf32);
}

Tensor jagged_jagged_bmm_jagged_out(const Stream& stream, const JaggedTensor& x,
                                    const JaggedTensor& y, const Tensor& z_offsets, i64 max_length,
                                    bool allow_tf32) {
  ops::Call call(__func__, stream);
  return ops::block_bmm(call, x, y, z_offsets, max_length, allow_tf32);
}

void jagged_jagged_bmm_jagged_out_into(const Stream& stream, const Tensor& out,
                                       const JaggedTensor& x, const JaggedTensor& y,
                                       const Tensor& z_offsets, i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream, {out});
  ops::block_bmm(call, x, y, z_offsets, max_length, allow_tf32);
}

BinaryGradients jagged_jagged_bmm_jagged_out_backward(const Stream& stream,
                                                      const JaggedTensor& grad,
                                                      const JaggedTensor& x, const JaggedTensor& y,
                                                      i64 max_length, bool allow_tf32) {
  ops::Call call(__func__, stream);
  return ops::block_bmm_backward(call, grad, x, y, max_length, allow_tf32);
}

void jagged_jagged_bmm_jagged_out_backward_into(const Stream& stream, const BinaryGradients& out,
                                                const JaggedTensor& grad, const JaggedTensor& x,
                                                const JaggedTensor& y, i64 max_length,
                                                bool allow_tf32) {
  ops::Call call(__func__, stream, {out.x, out.y});
  ops::block_bmm_backward(call, grad, x, y, max_length, allow_tf32);
}

} // namespace serra
