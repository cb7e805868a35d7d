// Replaces the launches of a run that keeps recurring with one of a CUDA graph.
#pragma once

#include "graph/lib/run/executor.h"
#include "runtime/lib/graph_builder.h"

namespace serra::graph {

/// A CUDA graph holds addresses and scalars, so it serves only runs that have the same. One that
/// never recurs is not worth a graph, so the first of each kind is launched as usual.
class Replayer {
public:
  /// Queues the run that the executor is set up for.
  void queue(Executor& executor, const Plan& plan, const Stream& stream);

  i64 replays() const { return replays_; }

private:
  struct Recent {
    std::vector<i64> key;
    std::optional<CapturedWork> work;
  };

  /// The latest first.
  std::array<Recent, 16> recent_;
  std::vector<i64> key_;
  std::optional<GraphBuilder> builder_;
  i64 replays_ = 0;
};

} // namespace serra::graph
