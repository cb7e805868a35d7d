// Checks of what only the elements of offsets and lengths can tell.
//
// Where a call may not read elements, every list here is empty and every check of one passes.
#pragma once

#include "ops/lib/call.h"

namespace serra::ops {

/// One number for each segment.
using Lengths = std::vector<i64>;

/// The elements of an i32 or i64 vector.
Lengths read_integers(const Call& call, const Tensor& vector);
/// The differences of offsets that were declared to the call.
Lengths read_lengths(const Call& call, const Tensor& offsets);
/// The sides of the blocks whose elements they count, which must be square.
Lengths read_sides(const Call& call, const Named& offsets);

/// The offsets count the elements of blocks of these sizes.
void check_blocks(const Call& call, const Named& offsets, const Lengths& rows,
                  const Lengths& columns);

} // namespace serra::ops
