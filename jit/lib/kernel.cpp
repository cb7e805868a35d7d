// A kernel's variants, and the warm path from a launch to one of them.

#include "serra/jit/kernel.h"

#include "jit/lib/binary_cache.h"
#include "jit/lib/host_code.h"
#include "jit/lib/noted_launch.h"
#include "jit/lib/parameter_table.h"
#include "runtime/cuda/function.h"
#include "runtime/lib/fail.h"
#include "runtime/lib/monitored.h"
#include "serra/mlir/Dialect/LinearLayout.h"
#include "serra/mlir/Target/Ptx.h"

#include <atomic>
#include <mutex>

namespace serra {
namespace {

using jit::Binding;
using mlir::tile::kMaxGpuParameters;
using GridSize = std::array<std::int32_t, 3>;

constinit std::atomic<i64> launches = 0;

/// A binary that one device has loaded.
class Variant {
public:
  Variant(const Binding& binding, Device device, const jit::TracedKernel& kernel,
          std::vector<jit::Access> accesses, std::shared_ptr<const jit::Binary> binary)
      : key_(binding.key.begin(), binding.key.end()), device_(device),
        accesses_(std::move(accesses)), binary_(std::move(binary)) {
    if (device.is_cpu())
      host_.emplace(binary_->object, kernel.entry);
    else
      gpu_.emplace(device, binary_->assembly.image(device), kernel.entry,
                   kernel.options.warps * mlir::tile::kWarpSize, binary_->memory_bytes);
  }

  bool serves(const Binding& binding, Device device) const {
    return device == device_ && llvm::ArrayRef(key_) == llvm::ArrayRef(binding.key);
  }

  jit::VariantFacts facts() const { return {accesses_, &binary_->assembly}; }

  void launch(const Stream& stream, GridSize grid, Binding& binding,
              const std::string& name) const {
    if (gpu_) {
      Tensor table;
      if (binding.slots.size() > kMaxGpuParameters) {
        table = jit::write_table(stream, std::span(binding.slots).subspan(kMaxGpuParameters));
        binding.slots.truncate(kMaxGpuParameters);
        binding.slots.push_back(reinterpret_cast<std::uintptr_t>(table.data()));
      }
      llvm::SmallVector<void*, 128> parameters;
      parameters.resize_for_overwrite(binding.slots.size() + cuda::grid_parameter_count);
      llvm::transform(binding.slots, parameters.begin(), [](std::uint64_t& slot) { return &slot; });
      return gpu_->launch(stream, grid, parameters);
    }
    std::atomic<const char*> failure = nullptr;
    binding.slots.push_back(reinterpret_cast<std::uintptr_t>(&failure));
    cpu::launch(host_->entry(), binding.slots.data(), grid, binary_->memory_bytes);
    if (failure)
      fail<DeviceError>("kernel '{}' failed an assertion at {}", name, failure.load());
  }

  const Variant* next = nullptr;

private:
  std::vector<std::uint64_t> key_;
  Device device_;
  std::vector<jit::Access> accesses_;
  std::shared_ptr<const jit::Binary> binary_;
  std::optional<jit::HostCode> host_;
  std::optional<cuda::Function> gpu_;
};

} // namespace

class jit::KernelState {
public:
  KernelState(jit::Signature signature, Kernel::Body body)
      : signature(std::move(signature)), body(std::move(body)) {}

  /// Takes no lock if the variant exists: lists only ever grow, at their heads.
  const Variant& variant(const Binding& binding, Device device, const LaunchOptions& options,
                         std::span<const LaunchArgument> arguments) {
    auto& head = lists_[llvm::hash_combine_range(binding.key) % lists_.size()];
    auto find = [&]() -> const Variant* {
      const Variant* known = head.load(std::memory_order_acquire);
      while (known && !known->serves(binding, device))
        known = known->next;
      return known;
    };
    if (const Variant* known = find())
      return *known;

    if (!device.is_cpu() && binding.slots.size() > kMaxGpuParameters)
      jit::precompile_table_writer(device);
    std::unique_ptr<jit::TracedKernel> traced = trace(options, arguments);
    // Compiling lowers the IR in place.
    auto accesses = jit::find_accesses(traced->module().lookupSymbol(traced->entry));
    auto added = std::make_unique<Variant>(binding, device, *traced, std::move(accesses),
                                           jit::find_or_compile(*traced, device));
    std::scoped_lock lock(adding_);
    if (const Variant* known = find())
      return *known;
    added->next = head.load(std::memory_order_relaxed);
    head.store(variants_.emplace_back(std::move(added)).get(), std::memory_order_release);
    return *variants_.back();
  }

  /// One thread at a time runs the body, which may change state that it captured.
  std::unique_ptr<jit::TracedKernel> trace(const LaunchOptions& options,
                                           std::span<const LaunchArgument> arguments) {
    std::scoped_lock lock(tracing_);
    return std::make_unique<jit::TracedKernel>(signature, body, options, arguments);
  }

  const jit::Signature signature;
  const Kernel::Body body;

private:
  std::mutex tracing_;
  std::mutex adding_;
  std::array<std::atomic<const Variant*>, 32> lists_ = {};
  std::vector<std::unique_ptr<Variant>> variants_;
};

i64 launch_count() {
  return launches;
}

i64 jagged_grid(const JaggedTensor& jagged, i64 height) {
  if (height <= 0)
    fail("a tile's height must be positive, got {}", height);
  // The offsets have one more element than there are segments, which covers the rows past them.
  return jagged.values.size(0) / height + jagged.offsets.size(0);
}

Kernel::Kernel(std::string name, std::vector<Parameter> parameters, Body body,
               SourceLocation where) {
  for (auto [position, parameter] : llvm::enumerate(parameters))
    if (parameter.kind == Parameter::Kind::scalar && !parameter.dtype)
      fail("kernel '{}', parameter {}: a scalar needs a dtype", name, position);
  if (!body)
    fail("kernel '{}' has no body", name);
  impl_ = std::make_shared<jit::KernelState>(
      jit::Signature{std::move(name), std::move(parameters), where}, std::move(body));
}

const std::string& Kernel::name() const {
  return impl_->signature.name;
}

void Kernel::launch_with(const Stream& stream, const Grid& grid, const LaunchOptions& options,
                         std::span<const LaunchArgument> arguments) const {
  jit::LaunchState& state = jit::launch_state();
  if (state.precompiling)
    return precompile_with(stream.device(), options, arguments);
  Binding binding(impl_->signature, options, arguments, stream.device());
  GridSize size{};
  for (int axis = 0; axis < 3; ++axis) {
    if (!std::in_range<std::int32_t>(grid.size[axis]) || grid.size[axis] < 0)
      fail("kernel '{}': a grid's sizes must be 0 to 2^31 - 1, got {}", name(), grid.size);
    size[axis] = static_cast<std::int32_t>(grid.size[axis]);
  }
  if (llvm::is_contained(size, 0))
    return;
  if (state.noted) [[unlikely]] {
    if (stream != *state.noted_stream)
      fail("kernel '{}': a launcher must launch on the stream that is being tuned", name());
    auto compile = [impl = impl_.get(), device = stream.device()](const jit::NotedLaunch& noted) {
      const std::vector<LaunchArgument> given = noted.borrow();
      const Binding bound(impl->signature, noted.options, given, std::nullopt);
      return impl->variant(bound, device, noted.options, given).facts();
    };
    state.noted->push_back({*this, grid, options, jit::NotedLaunch::own(arguments),
                            impl_->signature.parameters, &impl_->body, compile});
    return;
  }
  const Variant& variant = impl_->variant(binding, stream.device(), options, arguments);
  ++state.queued;
  launches.fetch_add(1, std::memory_order_relaxed);
  const Monitored monitored(Activity::kernel, impl_->signature.name, stream);
  variant.launch(stream, size, binding, impl_->signature.name);
}

void Kernel::precompile_with(Device device, const LaunchOptions& options,
                             std::span<const LaunchArgument> arguments) const {
  impl_->variant(Binding(impl_->signature, options, arguments, std::nullopt), device, options,
                 arguments);
}

std::string Kernel::ir_with(const LaunchOptions& options,
                            std::span<const LaunchArgument> arguments) const {
  [[maybe_unused]] Binding checked(impl_->signature, options, arguments, std::nullopt);
  const auto traced = impl_->trace(options, arguments);
  traced->verify();
  return traced->text();
}

} // namespace serra
