#include "ops/lib/embedding/bounds.h"

#include "serra/runtime/unified.h"

#include <algorithm>
#include <thread>

namespace serra::ops::embedding {
namespace {

BoundsMode twin_of(BoundsMode mode) {
  const int number = static_cast<int>(mode), last = static_cast<int>(BoundsMode::v2_fatal);
  return static_cast<BoundsMode>(std::min(number, last - number));
}

std::string describe(const i64* summary, i64 indices) {
  const i64 feature = summary[Finding::feature];
  const Fault first{feature < 0 ? 0 : 2,
                    {summary[Finding::position], summary[Finding::value], indices, feature}};
  return fmt::format("{} (violation 1 of {})", first.describe(bounds_messages()),
                     summary[Finding::violations]);
}

} // namespace

BoundsChecker::BoundsChecker(Device device, BoundsMode mode, std::string name)
    : mode_(twin_of(mode)), name_(std::move(name)) {
  if (mode_ != BoundsMode::warning)
    return;
  const Buffer memory =
      unified_buffer(device, sizeof(i64) * (slots + 1) * Finding::count, UnifiedKind::host_mapped);
  std::fill_n(static_cast<char*>(memory.data()), memory.size(), 0);
  summaries_ = Tensor::view(memory, DType::i64, {slots + 1, Finding::count});
}

BoundsChecker::~BoundsChecker() {
  try {
    // Unlike `synchronize`, this takes no error that is meant for the stream's owner.
    for (const Pending& check : pending_)
      while (!check.done.ready())
        std::this_thread::yield();
    log_finished();
  } catch (const std::exception&) {
    // The device has failed, which whoever waits for it will hear.
    pending_.clear();
  }
}

void BoundsChecker::check(Batch& batch, const Tensor& count) {
  if (mode_ == BoundsMode::none || mode_ == BoundsMode::fatal)
    return check_if_fatal(batch);
  const Tensor &indices = batch.bags.indices, &offsets = batch.bags.offsets;
  if (batch.is_real &&
      (overlaps_itself(indices) || overlaps_itself(offsets) || overlaps(indices, offsets)))
    fail("{}: indices and offsets cannot be repaired in place, as they overlap", call_name);
  if (mode_ != BoundsMode::warning)
    return batch.run(repair_bounds_plan, {});

  const std::scoped_lock lock(mutex_);
  const bool runs = batch.is_real && !batch.stream.is_capturing();
  const bool logs = runs && std::ssize(pending_) < slots;
  const i64 slot = logs ? next_slot_++ % slots : slots;
  batch.run(repair_bounds_plan, {summaries_.select(0, slot)});
  if (count.defined() && batch.is_real)
    copy(batch.stream, count.slice(0, 0, 1),
         summaries_.select(0, slot).slice(0, Finding::violations, Finding::violations + 1));
  latest_ = slot;
  if (logs)
    pending_.push_back({batch.stream.record(), slot, indices.size(0)});
  if (runs)
    log_finished();
}

void BoundsChecker::check_if_fatal(Batch& batch) const {
  if (mode_ == BoundsMode::fatal)
    batch.require_bounds(false);
}

i64 BoundsChecker::violations(const Stream& stream) {
  stream.synchronize();
  const std::scoped_lock lock(mutex_);
  log_finished();
  return latest_ ? summary(*latest_)[Finding::violations] : 0;
}

const i64* BoundsChecker::summary(i64 slot) const {
  return static_cast<const i64*>(summaries_.data()) + slot * Finding::count;
}

void BoundsChecker::log_finished() {
  for (; !pending_.empty() && pending_.front().done.ready(); pending_.pop_front()) {
    const i64* found = summary(pending_.front().slot);
    if (found[Finding::violations] > 0)
      std::fputs(fmt::format("serra: warning: {}: {}; repaired\n", name_,
                             describe(found, pending_.front().indices))
                     .c_str(),
                 stderr);
  }
}

} // namespace serra::ops::embedding
