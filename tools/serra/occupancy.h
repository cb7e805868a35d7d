// How many programs of a kernel fit on one multiprocessor at once.
#pragma once

#include <cstddef>
#include <string_view>

namespace serra::cli {

struct Occupancy {
  int programs = 0;
  /// Their warps, as a share of those that the multiprocessor can hold.
  double fraction = 0;
  /// "registers", "shared memory", "warps" or "programs".
  std::string_view limited_by;
};

/// For compute capability 80 or 90, the two that the simulator has.
Occupancy occupancy(int capability, int threads, int registers, std::size_t shared_bytes);

} // namespace serra::cli
