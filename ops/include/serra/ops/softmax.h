// Softmax over jagged data.
#pragma once

#include "serra/runtime/jagged.h"

namespace serra {

/// FBGEMM's `sll_jagged_softmax`. For values [S, D], each column of each segment is normalised down
/// its first `max_length` rows. All other rows of the result are 0.
SERRA_API Tensor jagged_softmax(const Stream& stream, const JaggedTensor& x, i64 max_length);
SERRA_API void jagged_softmax_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                                   i64 max_length);

} // namespace serra
