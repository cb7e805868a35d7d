#include "ops/lib/embedding/bounds.h"

#include "serra/dsl/math.h"
#include "serra/jit/control.h"
#include "serra/runtime/unified.h"

#include <algorithm>

namespace serra::ops::embedding {
namespace {

constexpr int BM = 256;

BoundsMode twin_of(BoundsMode mode) {
  const int number = static_cast<int>(mode), last = static_cast<int>(BoundsMode::v2_fatal);
  return static_cast<BoundsMode>(std::min(number, last - number));
}

/// Gives a finding for the offsets, and then one for each share of the indices, in order.
Tensor find_violations(Call& call, Batch& batch, bool repairs) {
  const Stream& stream = call.stream();
  const Tensor &indices = batch.bags()[0], &offsets = batch.bags()[1];
  if (repairs && !is_precompiling() &&
      (overlaps_itself(indices) || overlaps_itself(offsets) || overlaps(indices, offsets)))
    call.refuse("indices and offsets cannot be repaired in place, as they overlap");
  const i64 share = stream.device().is_cpu() ? 32768 : 4096;
  const auto programs = [&](i64 size) { return std::clamp<i64>(ceil_div(size, share), 1, 256); };
  const i64 chunks = programs(batch.size() / batch.features());

  const Tensor flags = call.new_output(DType::i32, {programs(offsets.size(0))});
  Tensor findings = call.new_output(DType::i64, {1 + chunks * batch.features(), Finding::count});
  screen_offsets_kernel().launch(stream, flags.size(0), offsets, flags, batch.size(), BM);
  check_offsets_kernel().launch(stream, 1, offsets, flags, findings.select(0, 0), batch.size(),
                                repairs, BM);
  check_indices_kernel().launch(stream, {chunks, batch.features()}, batch.bags(),
                                findings.slice(0, 1, findings.size(0)), repairs, BM);
  return findings;
}

std::string describe(const i64* summary, i64 indices) {
  const i64 position = summary[Finding::position], value = summary[Finding::value];
  const std::string first =
      summary[Finding::feature] < 0
          ? fmt::format("offsets[{}] is {}, but offsets must rise from 0 or more and end at {}",
                        position, value, indices)
          : fmt::format("indices[{}] is {}, which is not a row of feature {}'s table", position,
                        value, summary[Finding::feature]);
  return fmt::format("{} (violation 1 of {})", first, summary[Finding::violations]);
}

} // namespace

void refuse_bad_bounds(Call& call, Batch& batch) {
  const Tensor summary = call.new_output(DType::i64, {Finding::count});
  summarize_kernel().launch(call.stream(), 1, find_violations(call, batch, false), summary, false,
                            BM);
  if (is_precompiling())
    return;
  if (const std::vector<i64> found = summary.to_vector<i64>(); found[Finding::violations] > 0)
    call.refuse("{}", describe(found.data(), batch.size()));
}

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
    for (const Pending& check : pending_)
      check.done.synchronize();
    log_finished();
  } catch (const std::exception&) {
    // The device has failed, which whoever waits for it will hear.
    pending_.clear();
  }
}

void BoundsChecker::check(Call& call, Batch& batch) {
  const Stream& stream = call.stream();
  if (mode_ == BoundsMode::none)
    return;
  if (mode_ == BoundsMode::fatal && stream.device().is_cpu())
    return refuse_bad_bounds(call, batch);
  const Tensor findings = find_violations(call, batch, mode_ != BoundsMode::fatal);
  if (mode_ == BoundsMode::fatal)
    summarize_kernel().launch(stream, 1, findings, call.new_output(DType::i64, {Finding::count}),
                              true, BM);
  if (mode_ != BoundsMode::warning)
    return;

  const std::scoped_lock lock(mutex_);
  const bool runs = !is_precompiling() && !stream.is_capturing();
  const bool logs = runs && std::ssize(pending_) < slots;
  const i64 slot = logs ? next_slot_++ % slots : slots;
  summarize_kernel().launch(stream, 1, findings, summaries_.select(0, slot), false, BM);
  latest_ = slot;
  if (logs)
    pending_.push_back({stream.record(), slot, batch.size()});
  if (runs)
    log_finished();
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
