// Launches and tile sizes that the elementwise operators and the conversions share.
#pragma once

#include "ops/lib/call.h"

namespace serra::ops {

struct MoveTiling {
  int rows, columns;
};

/// For a kernel that passes over jagged rows of this width, or over blocks.
MoveTiling row_tiling(Device device, i64 width);
MoveTiling block_tiling(Device device);

// The rows of these may have any rank. Neither does anything unless the call writes `out`.

/// Writes each segment's sum of `jagged` and `padded`, of which one may be undefined.
void launch_add_rows(const Call& call, const JaggedTensor& out, const Tensor& jagged,
                     const Tensor& padded);
void launch_pad_rows(const Call& call, const Tensor& out, const JaggedTensor& x, double padding);

} // namespace serra::ops
