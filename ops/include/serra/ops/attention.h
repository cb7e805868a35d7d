// Attention within the segments of jagged data.
#pragma once

#include "serra/runtime/jagged.h"

namespace serra {

/// FBGEMM's `sll_jagged_flash_attention_basic`, for q, k and v of [S, D]. Within the first
/// `max_length` rows of each segment it is `softmax(Q Kᵀ) V / max_length`; all other rows are 0.
///
/// It is not textbook attention: the logits are not scaled, and `use_mask` drops the keys *before*
/// each query, after the softmax and with no renormalising.
SERRA_API Tensor jagged_flash_attention_basic(const Stream& stream, const Tensor& q,
                                              const Tensor& k, const Tensor& v,
                                              const Tensor& offsets, i64 max_length,
                                              bool use_mask = false, bool allow_tf32 = true);
SERRA_API void jagged_flash_attention_basic_into(const Stream& stream, const Tensor& out,
                                                 const Tensor& q, const Tensor& k, const Tensor& v,
                                                 const Tensor& offsets, i64 max_length,
                                                 bool use_mask = false, bool allow_tf32 = true);

} // namespace serra
