// What kernels did in the simulator. These are counts, and never times.
#pragma once

#include "serra/runtime/export.h"

#include <cstdint>
#include <string>
#include <vector>

namespace serra {

struct WorkCounts {
  std::uint64_t warp_instructions = 0;
  std::uint64_t tensor_core_instructions = 0;
  /// 32-byte sectors of global memory touched, summed over warp instructions.
  std::uint64_t global_sectors = 0;
  /// The sectors that the same bytes would fill if they were contiguous and aligned.
  std::uint64_t minimum_global_sectors = 0;
  /// Passes through shared memory beyond those that a conflict-free access needs.
  std::uint64_t bank_conflicts = 0;
};

struct LineProfile {
  std::string file;
  int line = 0; ///< 0 for instructions that belong to no one line.
  WorkCounts counts;
};

struct KernelProfile {
  std::string entry; ///< The kernel's name in its PTX.
  std::uint64_t launches = 0;
  WorkCounts total;
  std::vector<LineProfile> lines; ///< By file, then line.
};

/// Every kernel that has finished on a simulated GPU since the last reset. Synchronise first.
SERRA_API std::vector<KernelProfile> simulator_profile();
SERRA_API void reset_simulator_profile();

} // namespace serra
