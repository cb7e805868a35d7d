// Chooses among the ways to do an op, for each part of the ranges of its dimensions.
#pragma once

#include "graph/lib/kernels/tasks.h"
#include "serra/graph/compile.h"

namespace serra::graph {

/// Sizes that one choice serves, and the point among them that it is made at.
struct Region {
  Ranges at;
  Condition key, condition;
};

/// Between them they cover every run. Their conditions are to be tried in order.
std::vector<Region> regions(const Tunable& task, std::span<const Dimension> dimensions,
                            Strategy strategy);

struct Verdict {
  std::size_t candidate = 0;
  /// False if it is the default only for want of a record.
  bool tuned = false;
};

/// What the autotuner picks at the region's key. If it tunes, it does so on tensors of its own.
Verdict choose(Device device, const Tunable& task, const Region& region,
               std::span<const Candidate> candidates, int workspace);

} // namespace serra::graph
