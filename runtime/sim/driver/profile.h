// Sums the counters of every launch, by kernel and by source line.
#pragma once

#include "runtime/sim/machine/program.h"
#include "serra/sim/extensions.h"

#include <span>

namespace serra::sim {

struct Profile {
  struct Kernel {
    uint64_t launches = 0;
    SerraSimCounters total{};
    std::map<std::pair<std::string, unsigned>, SerraSimCounters> lines;
  };

  /// `counters` has an entry for each instruction of `program`.
  void add(const Program& program, std::span<const SerraSimCounters> counters);

  std::map<std::string, Kernel> kernels;
};

} // namespace serra::sim
