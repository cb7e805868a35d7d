// The functions of padding.h, each of which only chooses where its outputs come from.

#include "serra/ops/padding.h"

#include "ops/lib/operators.h"

namespace serra {

Tensor jagged_to_padded_dense(const Stream& stream, const JaggedTensor& x, i64 max_length,
                              double padding_value) {
  ops::Call call(__func__, stream);
  return ops::pad_rows(call, x, max_length, padding_value);
}

void jagged_to_padded_dense_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                                 i64 max_length, double padding_value) {
  ops::Call call(__func__, stream, {out});
  ops::pad_rows(call, x, max_length, padding_value);
}

Tensor jagged_to_padded_dense_backward(const Stream& stream, const Tensor& grad,
                                       const JaggedTensor& x) {
  ops::Call call(__func__, stream);
  return ops::pad_rows_backward(call, grad, x);
}

void jagged_to_padded_dense_backward_into(const Stream& stream, const Tensor& out,
                                          const Tensor& grad, const JaggedTensor& x) {
  ops::Call call(__func__, stream, {out});
  ops::pad_rows_backward(call, grad, x);
}

Tensor dense_to_jagged(const Stream& stream, const Tensor& dense, const Tensor& offsets,
                       std::optional<i64> rows) {
  ops::Call call(__func__, stream);
  return ops::unpad_rows(call, dense, offsets, rows);
}

void dense_to_jagged_into(const Stream& stream, const Tensor& out, const Tensor& dense,
                          const Tensor& offsets) {
  ops::Call call(__func__, stream, {out});
  ops::unpad_rows(call, dense, offsets, std::nullopt);
}

Tensor dense_to_jagged_backward(const Stream& stream, const JaggedTensor& grad, i64 dense_rows) {
  ops::Call call(__func__, stream);
  return ops::unpad_rows_backward(call, grad, dense_rows);
}

void dense_to_jagged_backward_into(const Stream& stream, const Tensor& out,
                                   const JaggedTensor& grad, i64 dense_rows) {
  ops::Call call(__func__, stream, {out});
  ops::unpad_rows_backward(call, grad, dense_rows);
}

Tensor jagged2_to_padded_dense(const Stream& stream, const JaggedTensor& x, i64 max_length,
                               double padding_value) {
  ops::Call call(__func__, stream);
  return ops::pad_blocks(call, x, max_length, padding_value);
}

void jagged2_to_padded_dense_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                                  i64 max_length, double padding_value) {
  ops::Call call(__func__, stream, {out});
  ops::pad_blocks(call, x, max_length, padding_value);
}

Tensor jagged2_to_padded_dense_backward(const Stream& stream, const Tensor& grad,
                                        const JaggedTensor& x) {
  ops::Call call(__func__, stream);
  return ops::pad_blocks_backward(call, grad, x);
}

void jagged2_to_padded_dense_backward_into(const Stream& stream, const Tensor& out,
                                           const Tensor& grad, const JaggedTensor& x) {
  ops::Call call(__func__, stream, {out});
  ops::pad_blocks_backward(call, grad, x);
}

Tensor lengths_to_offsets(const Stream& stream, const Tensor& lengths) {
  ops::Call call(__func__, stream);
  return ops::running_sum(call, lengths);
}

void lengths_to_offsets_into(const Stream& stream, const Tensor& out, const Tensor& lengths) {
  ops::Call call(__func__, stream, {out});
  ops::running_sum(call, lengths);
}

} // namespace serra
