// Conversions between jagged and padded data, and from lengths to offsets.
//
// All take i32 and i64 values too.
#pragma once

#include "serra/ops/conventions.h"

#include <optional>

namespace serra {

/// Values [S, ...] as [B, max_length, ...].
SERRA_API Tensor jagged_to_padded_dense(const Stream& stream, const JaggedTensor& x, i64 max_length,
                                        double padding_value = 0);
SERRA_API void jagged_to_padded_dense_into(const Stream& stream, const Tensor& out,
                                           const JaggedTensor& x, i64 max_length,
                                           double padding_value = 0);
/// Reads no element of x's values.
SERRA_API Tensor jagged_to_padded_dense_backward(const Stream& stream, const Tensor& grad,
                                                 const JaggedTensor& x);
SERRA_API void jagged_to_padded_dense_backward_into(const Stream& stream, const Tensor& out,
                                                    const Tensor& grad, const JaggedTensor& x);

/// [B, N, ...] as values [rows, ...]. A segment's rows from N on are 0. Without `rows`, the first
/// form waits for a GPU to read the last offset.
SERRA_API Tensor dense_to_jagged(const Stream& stream, const Tensor& dense, const Tensor& offsets,
                                 std::optional<i64> rows = std::nullopt);
SERRA_API void dense_to_jagged_into(const Stream& stream, const Tensor& out, const Tensor& dense,
                                    const Tensor& offsets);
/// `dense_rows` is N.
SERRA_API Tensor dense_to_jagged_backward(const Stream& stream, const JaggedTensor& grad,
                                          i64 dense_rows);
SERRA_API void dense_to_jagged_backward_into(const Stream& stream, const Tensor& out,
                                             const JaggedTensor& grad, i64 dense_rows);

/// Square blocks as [B, max_length, max_length].
SERRA_API Tensor jagged2_to_padded_dense(const Stream& stream, const JaggedTensor& x,
                                         i64 max_length, double padding_value = 0);
SERRA_API void jagged2_to_padded_dense_into(const Stream& stream, const Tensor& out,
                                            const JaggedTensor& x, i64 max_length,
                                            double padding_value = 0);
/// Reads no element of x's values.
SERRA_API Tensor jagged2_to_padded_dense_backward(const Stream& stream, const Tensor& grad,
                                                  const JaggedTensor& x);
SERRA_API void jagged2_to_padded_dense_backward_into(const Stream& stream, const Tensor& out,
                                                     const Tensor& grad, const JaggedTensor& x);

/// The B + 1 offsets of B lengths, in their dtype: FBGEMM's `asynchronous_complete_cumsum`.
SERRA_API Tensor lengths_to_offsets(const Stream& stream, const Tensor& lengths);
SERRA_API void lengths_to_offsets_into(const Stream& stream, const Tensor& out,
                                       const Tensor& lengths);

} // namespace serra
