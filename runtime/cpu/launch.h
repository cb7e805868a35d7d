// Runs a compiled host kernel once for each program of a grid.
#pragma once

#include "runtime/cpu/updates.h"
#include "runtime/lib/test_api.h"

#include <array>
#include <cstddef>
#include <cstdint>

namespace serra::cpu {

/// What a kernel's entry point receives. Generated code depends on this layout.
struct Program {
  const std::uint64_t* arguments;
  std::int32_t id[3];
  std::int32_t count[3];
  void* scratch;
  Tallies* tallies = nullptr;
  /// Null unless kernels run on one thread.
  std::atomic<Exclusive>* exclusive = nullptr;
};

using Entry = void (*)(const Program*);

/// Calls `entry` for every program, axis 0 fastest, on up to cpu_threads() threads, and returns
/// when all have finished. Each thread has its own uninitialised scratch, aligned to 64 bytes.
/// Any number of threads may launch at once.
SERRA_TEST_API void launch(Entry entry, const std::uint64_t* arguments,
                           std::array<std::int32_t, 3> grid, std::size_t scratch_bytes);

} // namespace serra::cpu
