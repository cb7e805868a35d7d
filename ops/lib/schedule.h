// Scheduling for operators, whose offsets are already checked.
#pragma once

#include "ops/lib/call.h"

namespace serra::ops {

/// As `schedule_long_first`.
Tensor long_first(const Call& call, const JaggedTensor& tiled, const JaggedTensor& walked,
                  std::optional<i64> longest);

} // namespace serra::ops
