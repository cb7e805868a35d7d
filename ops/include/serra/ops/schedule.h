// The order in which a kernel takes a batch's segments, so that a long one does not finish last
// and alone.
#pragma once

#include "serra/ops/conventions.h"

#include <optional>

namespace serra {

/// A schedule for `JaggedView::tile` and `locate` over `tiled`, which starts with the segments that
/// are long in `walked`. It is empty, which means the batch's own order, where none would pay.
/// A GPU's lengths are not read, so there that is judged from `longest`, an estimate of the
/// greatest length in `walked`.
SERRA_API Tensor schedule_long_first(const Stream& stream, const JaggedTensor& tiled,
                                     const JaggedTensor& walked, std::optional<i64> longest = {});

} // namespace serra
