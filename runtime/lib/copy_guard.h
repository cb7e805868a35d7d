// Lets code that holds a thread's launches back see the copies that would overtake them.
#pragma once

#include "serra/runtime/tensor.h"

namespace serra {

/// Called before each `copy` of this thread, unless it is null. It may throw.
using CopyGuard = void (*)(const Tensor& destination, const Tensor& source);
CopyGuard& copy_guard();

} // namespace serra
