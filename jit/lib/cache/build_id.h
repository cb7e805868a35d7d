// Tells one build of a loaded library from another.
#pragma once

#include "jit/lib/cache/hash.h"

namespace serra::jit {

/// Identifies the library or program that holds `address`: by the note that its linker wrote, or
/// with no note, by its code.
SERRA_TEST_API Key build_id_of(const void* address);

/// Identifies this build of Serra, and so of the LLVM inside it.
SERRA_TEST_API Key build_id();

} // namespace serra::jit
