// One variant's machine code, whether the compiler made it or an export held it.
#pragma once

#include "jit/lib/nvrtc/assemble.h"
#include "runtime/cpu/launch.h"

#include <array>
#include <memory>
#include <vector>

namespace serra::jit {

using GridSize = std::array<std::int32_t, 3>;

struct Access {
  bool reads = false;
  bool writes = false;
  /// Whether offsets into it are added or multiplied in 32 bits.
  bool narrow_offsets = false;
  /// A written tensor that may be this very one: each element is read only to compute the one that
  /// is stored in its place there.
  int updated_by = no_tensor;
  /// Whether the kernel also writes at addresses that it has loaded, which may be from here.
  bool may_hold_addresses = false;

  static constexpr int no_tensor = -1, any_tensor = -2;
};

struct Code {
  /// Shared memory on a GPU, and scratch for each thread on a CPU.
  std::int64_t memory_bytes = 0;
  /// One for each tensor of a launch.
  std::vector<Access> accesses;

  // For a GPU. The assembly is never null, but empty for a CPU.
  std::string entry;
  int threads = 0;
  /// Global memory for each block, if the blocks are persistent.
  std::int64_t scratch_bytes = 0;
  std::shared_ptr<const Assembly> assembly;

  // For a CPU: the entry point in this process, and what keeps it there.
  cpu::Entry host_entry = nullptr;
  std::shared_ptr<const void> host_memory;
};

} // namespace serra::jit
