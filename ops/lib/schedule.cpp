// Decides whether a schedule pays. A CPU's lengths can be read, so the host sorts them as it plans
// the launch; a GPU divides them into long and short with a small kernel.

#include "serra/ops/schedule.h"

#include "jit/lib/noted_launch.h"
#include "ops/lib/kernels/kernels.h"
#include "ops/lib/lengths.h"
#include "ops/lib/schedule.h"
#include "serra/jit/control.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace serra {
namespace {

using namespace ops;

/// Fewer rows than this are done before another thread could help.
constexpr i64 least_rows = 4096;
/// A smaller batch starts on a GPU all at once, and a larger one has too much work for its longest
/// segment to matter.
constexpr i64 least_gpu_batch = 512, most_gpu_batch = 16384;

Tensor new_schedule(const Call& call, const JaggedTensor& tiled) {
  return call.new_output(tiled.offsets.dtype(), {2 * tiled.offsets.size(0)});
}

Tensor sorted_on_host(const Call& call, const JaggedTensor& tiled, const JaggedTensor& walked) {
  const Lengths costs = read_lengths(call, walked.offsets);
  if (costs.empty())
    return {};
  const i64 batch = std::ssize(costs);
  const i64 mean = walked.values.size(0) / batch;
  // With few segments for each thread, even one of ordinary length makes a tail.
  const i64 threshold = batch < 32 * cpu_threads() ? 0 : long_factor * mean;
  if (std::ranges::max(costs) <= threshold)
    return {};
  std::vector<i64> order;
  auto segments = std::views::iota(i64{0}, batch);
  auto is_long = [&](i64 b) { return costs[b] > threshold; };
  std::ranges::copy_if(segments, std::back_inserter(order), is_long);
  std::ranges::sort(order, {}, [&](i64 b) { return std::pair(-costs[b], b); });
  // The rest keep their order, which is that of their memory.
  std::ranges::remove_copy_if(segments, std::back_inserter(order), is_long);

  const Lengths lengths = read_lengths(call, tiled.offsets);
  std::vector<i64> entries;
  i64 start = 0;
  for (i64 b : order)
    entries.insert(entries.end(), {b, std::exchange(start, start + lengths[b])});
  entries.insert(entries.end(), {batch, start});
  Tensor schedule = new_schedule(call, tiled);
  if (schedule.dtype() == DType::i64)
    std::ranges::copy(entries, static_cast<i64*>(schedule.data()));
  else
    std::ranges::copy(entries, static_cast<i32*>(schedule.data()));
  return schedule;
}

Tensor divided_on_gpu(const Call& call, const JaggedTensor& tiled, const JaggedTensor& walked) {
  Tensor schedule = new_schedule(call, tiled);
  long_first_kernel().launch(call.stream(), 1, {.warps = 16}, tiled, walked, schedule, 2048);
  return schedule;
}

} // namespace

Tensor ops::long_first(const Call& call, const JaggedTensor& tiled, const JaggedTensor& walked,
                       std::optional<i64> longest) {
  const i64 batch = tiled.offsets.size(0) - 1, rows = walked.values.size(0);
  Tensor schedule;
  if (is_precompiling()) {
    // Whether a later call needs the memory and the kernel depends on its lengths. An export must
    // also serve a call that knows the longest of them, when this one does not.
    if (!call.stream().device().is_cpu() && (longest || jit::launch_state().recorder))
      divided_on_gpu(call, tiled, walked);
    else
      new_schedule(call, tiled);
  } else if (batch > 1 && walked.offsets.size(0) == batch + 1 && rows >= least_rows) {
    if (call.stream().device().is_cpu())
      schedule = cpu_threads() > 1 ? sorted_on_host(call, tiled, walked) : Tensor();
    else if (batch >= least_gpu_batch && batch <= most_gpu_batch &&
             longest > 2 * long_factor * rows / batch)
      schedule = divided_on_gpu(call, tiled, walked);
  }
  return schedule.defined() ? schedule : call.new_output(tiled.offsets.dtype(), {0});
}

Tensor schedule_long_first(const Stream& stream, const JaggedTensor& tiled,
                           const JaggedTensor& walked, std::optional<i64> longest) {
  Call call(__func__, stream);
  call.input({"tiled", tiled.values}, std::nullopt, Types::numbers);
  call.input({"walked", walked.values}, std::nullopt, Types::numbers);
  call.offsets({"the offsets of tiled", tiled.offsets}, tiled.values.size(0));
  call.offsets({"the offsets of walked", walked.offsets}, walked.values.size(0));
  return long_first(call, tiled, walked, longest);
}

} // namespace serra
