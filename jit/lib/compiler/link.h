// Links a CPU kernel's object file ahead of time, so that loading it takes no linker.
#pragma once

#include "jit/lib/export/host_image.h"

namespace serra::jit {

/// `object` is LLVM's position-independent ELF for x86-64 or aarch64.
HostImage link_image(const std::string& object, const std::string& entry);

} // namespace serra::jit
