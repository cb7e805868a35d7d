// The warm path from a launch to a variant.

#include "jit/lib/export/recorder.h"
#include "jit/lib/kernel_state.h"
#include "jit/lib/recorded_launch.h"
#include "runtime/lib/monitored.h"
#include "serra/jit/control.h"
#include "support/fail.h"

#include <utility>

namespace serra {
namespace {

using jit::Binding;

constinit std::atomic<i64> launches = 0;

bool serves(const jit::PreparedVariant& prepared, const Binding& binding) {
  bool fits = binding.key.size() == prepared.key.size();
  for (std::size_t at = 0; fits && at < prepared.key.size(); ++at)
    fits = (binding.key[at] & ~prepared.spare[at]) == prepared.key[at];
  return fits;
}

} // namespace

i64 launch_count() {
  return launches;
}

i64 jagged_grid(const JaggedTensor& jagged, i64 height) {
  if (height <= 0)
    fail("a tile's height must be positive, got {}", height);
  // The offsets have one more element than there are segments, which covers the rows past them.
  return jagged.values.size(0) / height + jagged.offsets.size(0);
}

const std::string& Kernel::name() const {
  return impl_->signature.name;
}

void Kernel::launch_with(const Stream& stream, const Grid& grid, const LaunchOptions& options,
                         std::span<const LaunchArgument> arguments) const {
  jit::launch(*this, stream, grid, options, arguments, {});
}

void jit::launch(const Kernel& kernel, const Stream& stream, const Grid& grid,
                 const LaunchOptions& options, std::span<const LaunchArgument> arguments,
                 std::span<const PreparedVariant> prepared) {
  LaunchState& state = launch_state();
  const Device device = stream.device();
  if (state.precompiling)
    return kernel.precompile_with(device, options, arguments);
  KernelState& own = KernelState::of(kernel);
  const std::string& name = own.signature.name;
  Binding binding(own.signature, options, arguments, device, own.is_library);
  GridSize size{};
  for (int axis = 0; axis < 3; ++axis) {
    if (!std::in_range<std::int32_t>(grid.size[axis]) || grid.size[axis] < 0)
      fail("kernel '{}': a grid's sizes must be 0 to 2^31 - 1, got {}", name, grid.size);
    size[axis] = static_cast<std::int32_t>(grid.size[axis]);
  }
  if (std::ranges::min(size) == 0)
    return;
  if (state.recorded) [[unlikely]] {
    if (stream != *state.noted_stream)
      fail("kernel '{}': a launcher must launch on the stream that is being tuned", name);
    auto compile = [&own, device](const RecordedLaunch& recorded) {
      const std::vector<LaunchArgument> given = recorded.borrow();
      Binding bound(own.signature, recorded.options, given, std::nullopt);
      const Code& code = own.variant(bound, device, recorded.options, given).code();
      return VariantFacts{code.accesses, code.assembly.get()};
    };
    state.recorded->push_back({kernel, grid, options, RecordedLaunch::own(arguments),
                               own.signature.parameters, own.body(), compile});
    return;
  }
  const auto found = std::ranges::find_if(prepared, [&](const PreparedVariant& each) {
    return each.kernel == &own && serves(each, binding);
  });
  const bool is_prepared =
      found != prepared.end() &&
      (own.is_library || !binding.add_hazards(found->variant->code().accesses));
  const Variant& variant =
      is_prepared ? *found->variant : own.variant(binding, device, options, arguments);
  ++state.queued;
  launches.fetch_add(1, std::memory_order_relaxed);
  const Monitored monitored(Activity::kernel, name, stream);
  variant.launch(stream, size, binding, name);
  if (state.observer) [[unlikely]]
    (*state.observer)(stream, name, variant.code(), size);
}

void Kernel::precompile_with(Device device, const LaunchOptions& options,
                             std::span<const LaunchArgument> arguments) const {
  Binding binding(impl_->signature, options, arguments, std::nullopt);
  if (jit::Recorder* recorder = jit::launch_state().recorder)
    recorder->add_variant(*this, device, binding, options, arguments);
  else
    impl_->variant(binding, device, options, arguments);
}

} // namespace serra
