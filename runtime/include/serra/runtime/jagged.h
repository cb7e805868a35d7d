// Batches of variable-length segments, stored end to end.
#pragma once

#include "serra/runtime/tensor.h"

#include <string_view>

namespace serra {

/// Segment b is rows offsets[b] to offsets[b + 1] of `values`, whose axis 0 is the jagged one.
/// `offsets` is i32 or i64, of shape [B + 1].
struct JaggedTensor {
  Tensor values;
  Tensor offsets;
};

/// Throws an ArgumentError, which calls the offsets `name`, unless they are i32 or i64 of shape
/// [B + 1], start at 0, never decrease and end at or before `rows`. Offsets on a GPU are read in
/// the order of `stream`, which waits for it. Of a placeholder only the dtype and shape are
/// checked.
SERRA_API void validate_offsets(const Stream& stream, const Tensor& offsets, std::int64_t rows,
                                std::string_view name = "offsets");
/// The same for the offsets of `jagged`, which must be on the device of its values.
SERRA_API void validate_offsets(const Stream& stream, const JaggedTensor& jagged,
                                std::string_view name = "offsets");

} // namespace serra
