// Checks bounds in a table's mode, and logs what was repaired without waiting for a GPU.
#pragma once

#include "ops/lib/embedding/batch.h"
#include "runtime/lib/offsets.h"

#include <deque>
#include <mutex>

namespace serra::ops::embedding {

/// For a Fault in offsets that must end at the last index, in offsets that need not, and in
/// indices. Their numbers are the position, the value, the number of indices and the feature.
std::vector<std::string> bounds_messages();

/// The checks of one set of tables. Any thread may call.
class BoundsChecker {
public:
  BoundsChecker(Device device, BoundsMode mode, std::string name);
  /// Waits for the checks in flight, and logs what they found.
  ~BoundsChecker();

  /// For a forward pass. A warning mode also copies the number of violations to `count`, if given.
  void check(Batch& batch, const Tensor& count = {});
  /// For a backward pass, which repairs nothing.
  void check_if_fatal(Batch& batch) const;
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
