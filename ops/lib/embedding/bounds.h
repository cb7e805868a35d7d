// Launches bounds checks, and brings what they find to the host without waiting for a GPU.
#pragma once

#include "ops/lib/embedding/plan.h"

#include <deque>
#include <mutex>

namespace serra::ops::embedding {

/// Throws an ArgumentError that names the first violation. Waits for the stream.
void refuse_bad_bounds(Call& call, Batch& batch);

/// The checks of one set of tables. Any thread may call.
class BoundsChecker {
public:
  BoundsChecker(Device device, BoundsMode mode, std::string name);
  /// Waits for the checks in flight, and logs what they found.
  ~BoundsChecker();

  void check(Call& call, Batch& batch);
  /// Of the latest check. Waits for the stream.
  i64 violations(const Stream& stream);

private:
  struct Pending {
    Event done;
    i64 slot, indices;
  };
  /// How many checks may be in flight and still be logged. The rest share one more slot.
  static constexpr i64 slots = 64;

  const i64* summary(i64 slot) const;
  void log_finished();

  BoundsMode mode_;
  std::string name_;
  Tensor summaries_; ///< In memory that the host can read.
  std::mutex mutex_;
  std::deque<Pending> pending_;
  i64 next_slot_ = 0;
  std::optional<i64> latest_;
};

} // namespace serra::ops::embedding
