// Finds a variant's binary in memory, then on disk, and only then compiles it.
#pragma once

#include "jit/lib/compiler/compile.h"

namespace serra::jit {

/// Threads that want the same binary wait for one compile; different ones compile side by side.
/// Memory holds a binary for as long as anyone holds the result.
std::shared_ptr<const Binary> find_or_compile(TracedKernel& kernel, const Target& target);

} // namespace serra::jit
