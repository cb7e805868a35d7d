#include "graph/lib/run/ready.h"

#include "graph/lib/run/executor.h"
#include "ops/lib/workspace.h"
#include "serra/jit/control.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <future>
#include <set>

namespace serra::graph {
namespace {

/// A variant depends on its tensors' alignment, which a placeholder lacks. This has an address that
/// is aligned as any storage is, and is never read.
Tensor stand_in(Device device, DType dtype, i64 byte_offset = 0) {
  const Buffer nowhere = Buffer::wrap(device, reinterpret_cast<void*>(arena_alignment), size_limit);
  return Tensor::view(nowhere, dtype, {0}, byte_offset);
}

void ready_one(Device device, const Launch& launch) {
  std::vector<Tensor> pointers;
  pointers.reserve(launch.pointers.size());
  for (const Launch::Address& address : launch.pointers)
    pointers.push_back(stand_in(device, address.dtype, address.byte_offset));
  std::vector<LaunchArgument> arguments(pointers.begin(), pointers.end());
  arguments.insert(arguments.end(), launch.dimensions.size(), 0);
  launch.kernel.precompile_with(device, launch.options, arguments);
}

/// An operator specialises on residues of sizes, and on the powers of two that cover them.
std::set<i64> telling_values(const Dimension& dimension) {
  constexpr i64 residues = 16;
  std::set<i64> values;
  auto add_from = [&](i64 first) {
    for (i64 value = first; value <= first + residues; ++value)
      values.insert(std::clamp(value, dimension.min, dimension.max));
  };
  add_from(dimension.min);
  for (i64 power = residues; power <= dimension.max / 2; power *= 2)
    add_from(power);
  add_from(static_cast<i64>(std::bit_floor(static_cast<std::uint64_t>(dimension.max))));
  add_from(dimension.max - residues);
  return values;
}

} // namespace

void ready_launches(const Plan& plan, int threads) {
  const Device device = plan.device;
  // Launches that share a kernel usually share its variant too, so the first of each goes first.
  std::set<const std::string*> seen;
  std::vector<const Launch*> firsts, others;
  for (const Step& step : plan.steps)
    for (const Choice& choice : step.choices)
      for (const Launch& launch : choice.launches)
        (seen.insert(&launch.kernel.name()).second ? firsts : others).push_back(&launch);

  std::atomic<std::size_t> next = 0;
  auto work = [&] {
    for (std::size_t i = next++; i < firsts.size(); i = next++)
      ready_one(device, *firsts[i]);
  };
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min<i64>(threads, std::ssize(firsts)))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers)
    helper.get();
  for (const Launch* launch : others)
    ready_one(device, *launch);
}

i64 ready(const Plan& plan, const OperatorCall& call) {
  i64 bytes = 0;
  auto ready_at = [&](const Ranges& run) {
    const ops::Workspace workspace;
    auto base = [&](const Array& array) { return stand_in(plan.device, array.dtype); };
    precompile([&] { invoke(call, plan.device, run, base); });
    bytes = std::max(bytes, workspace.requested());
  };
  const Ranges largest(plan.dimensions);
  auto with = [&](std::span<const int> positions, i64 value) {
    Ranges run = largest;
    for (int position = 0; position < std::ssize(plan.dimensions); ++position) {
      Interval& range = run[position];
      range.low = range.high = std::ranges::count(positions, position) > 0
                                   ? std::clamp(value, range.low, range.high)
                                   : range.high;
    }
    return run;
  };
  ready_at(with({}, 0));

  std::vector<std::string> names;
  for (const auto& [name, array] : call.tensors)
    collect_names(array.layout, names);
  for (const Array& array : call.outputs)
    collect_names(array.layout, names);
  std::vector<int> all(names.size());
  std::ranges::transform(names, all.begin(), [&](auto& name) { return *largest.find(name); });
  for (const int position : all)
    for (const i64 value : telling_values(plan.dimensions[position]))
      for (const Ranges& run : {with({&position, 1}, value), with(all, value)})
        try {
          ready_at(run);
        } catch (const ArgumentError&) { // NOLINT(bugprone-empty-catch): a run would say the same.
        }
  return bytes;
}

void ready_again(const Plan& plan) {
  ready_launches(plan, 1);
  for (const Step& step : plan.steps)
    if (step.call)
      ready(plan, *step.call);
}

} // namespace serra::graph
