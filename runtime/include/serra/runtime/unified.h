// Memory that both the host and a GPU can address.
#pragma once

#include "serra/runtime/memory.h"

namespace serra {

enum class UnifiedKind : std::uint8_t {
  managed,     ///< CUDA unified memory, which prefers the host.
  host_mapped, ///< Page-locked host memory, mapped into the GPU.
};

/// Uninitialised memory for `device`'s kernels, which may be larger than the GPU's own. It does not
/// come from the device's allocator, and freeing it waits for the device. For the CPU it is an
/// ordinary buffer.
SERRA_API Buffer unified_buffer(Device device, std::size_t bytes, UnifiedKind kind);

} // namespace serra
