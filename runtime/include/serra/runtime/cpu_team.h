// Lets CPU kernels run on a framework's threads.
#pragma once

#include "serra/runtime/export.h"

namespace serra {

/// Calls `task(context)` on up to `threads` threads at once, and returns when all have finished.
/// Any number of them will do, from 1 up. The task does not throw.
using CpuTeam = void (*)(int threads, void (*task)(void* context), void* context);

/// Replaces oneTBB's threads; null restores them. The idle threads of a pool spin for a while, so
/// two pools that take turns on the same cores slow each other. A forked child has lost the team's
/// threads, and goes back to oneTBB's.
SERRA_API void set_cpu_team(CpuTeam team);

} // namespace serra
