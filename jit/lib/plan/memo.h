// The values of a plan's expressions in its last run. Most depend only on dtypes, widths and flags,
// which seldom change, so a run computes again only those whose leaves have.
#pragma once

#include "jit/lib/plan/evaluator.h"

#include <atomic>

namespace serra::plan {

class Memo {
public:
  explicit Memo(const Plan& plan);

  /// Null if another run has them. Otherwise the caller must `release` them. `leaf` gives the value
  /// that a leaf now has, or nothing if that is still to be seen.
  Cell<i64>* acquire(const auto& leaf) {
    if (taken_.test_and_set(std::memory_order_acquire))
      return nullptr;
    std::uint64_t changed = 0;
    for (const auto& [at, node] : leaves_)
      if (cells_[at] && leaf(node) != *cells_[at])
        changed |= sources_[at];
    if (changed != 0)
      for (std::size_t at = 0; at < cells_.size(); ++at)
        cells_[at] = (sources_[at] & changed) != 0 ? Cell<i64>() : cells_[at];
    for (const int at : fleeting_)
      cells_[at] = {};
    return cells_.data();
  }
  void release() { taken_.clear(std::memory_order_release); }

  /// The nodes that depend on a configuration's tiles.
  std::vector<int> tuned;
  /// The digest of the last call whose eager launches were all compiled.
  std::atomic<std::uint64_t> compiled_ahead = 0;

private:
  std::atomic_flag taken_;
  std::vector<Cell<i64>> cells_;
  std::vector<std::pair<int, Node>> leaves_;
  /// For each node, a bit for each of its leaves. Leaves may share one.
  std::vector<std::uint64_t> sources_;
  /// The nodes that depend on what happens during a run.
  std::vector<int> fleeting_;
};

} // namespace serra::plan
