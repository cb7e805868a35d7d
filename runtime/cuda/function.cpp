#include "runtime/cuda/function.h"

#include "runtime/cuda/queue.h"
#include "serra/runtime/memory.h"

#include <algorithm>
#include <mutex>

namespace serra::cuda {
namespace {

constexpr std::int32_t max_grid_yz = 65535;
/// A kernel must ask for any dynamic shared memory beyond this.
constexpr std::size_t default_shared_limit = 48 << 10;

} // namespace

struct Function::Impl {
  Context& context;
  std::string image;
  std::string entry;
  unsigned threads;
  unsigned shared_bytes;
  std::size_t scratch_bytes;
  int multiprocessors;

  std::mutex loading;
  std::atomic<std::uint64_t> epoch = ~std::uint64_t{0};
  CUmodule module = nullptr;
  CUfunction function = nullptr;

  ~Impl() {
    context.release(epoch, [&](const Driver::Api& api) { api.cuModuleUnload(module); });
  }

  /// Loads the image into the current context, which is needed again after each reset.
  void load() {
    const std::lock_guard lock(loading);
    if (epoch == context.epoch())
      return;
    std::array<char, 4096> log{};
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
    if (const CUresult status = context.api().cuModuleLoadDataEx(
            &module, image.c_str(), options.size(), options.data(), values.data()))
      context.raise(status, log[0] ? fmt::format("loading kernel {} ({})", entry, log.data())
                                   : fmt::format("loading kernel {}", entry));
    try {
      if (const CUresult status =
              context.api().cuModuleGetFunction(&function, module, entry.c_str()))
        context.raise(status, fmt::format("finding kernel {}", entry));
      if (shared_bytes > default_shared_limit)
        SERRA_CUDA_CALL(context, cuFuncSetAttribute, function,
                        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
    } catch (...) {
      context.api().cuModuleUnload(module);
      throw;
    }
    epoch.store(context.epoch(), std::memory_order_release);
  }

  void launch(const Stream& stream, std::array<std::int32_t, 3> blocks, void** parameters) const {
    const CUDA_KERNEL_NODE_PARAMS launch{.func = function,
                                         .gridDimX = static_cast<unsigned>(blocks[0]),
                                         .gridDimY = static_cast<unsigned>(blocks[1]),
                                         .gridDimZ = static_cast<unsigned>(blocks[2]),
                                         .blockDimX = threads,
                                         .blockDimY = 1,
                                         .blockDimZ = 1,
                                         .sharedMemBytes = shared_bytes,
                                         .kernelParams = parameters};
    if (const CUresult status = queue_launch(context, stream, launch)) [[unlikely]]
      context.raise(status, fmt::format("launching kernel {}", entry));
  }

  void launch_persistent(const Stream& stream, std::array<std::int32_t, 3> grid,
                         std::span<void*> parameters) const {
    constexpr std::size_t header_bytes = 128;
    std::int64_t programs = 0;
    if (__builtin_mul_overflow(std::int64_t{grid[0]} * grid[1], grid[2], &programs))
      fail("kernel {}: the grid [{}] has over 2^63 programs", entry, fmt::join(grid, ", "));
    const auto blocks =
        static_cast<std::int32_t>(std::min<std::int64_t>(programs, multiprocessors));
    const Buffer scratch(stream, header_bytes + blocks * scratch_bytes);
    CUdeviceptr address = device_pointer(scratch.data());
    if (programs > blocks)
      queue_fill(context, stream, address, 0, 4, 2);
    std::ranges::copy(
        std::array<void*, grid_parameter_count>{&grid[0], &grid[1], &grid[2], &address},
        parameters.last<grid_parameter_count>().begin());
    launch(stream, {blocks, 1, 1}, parameters.data());
  }
};

Function::Function(Device device, std::string image, std::string entry, int threads,
                   std::size_t shared_bytes, std::string_view ptx, std::size_t scratch_bytes) {
  if (device.is_cpu())
    fail("kernel {} was compiled for a GPU, and cannot be loaded on the cpu", entry);
  if (const std::size_t limit = device.shared_memory_limit(); shared_bytes > limit)
    fail("kernel {} needs {} bytes of shared memory, but {} has {}", entry, shared_bytes,
         to_string(device), limit);
  impl_.reset(
      new Impl{Context::of(device), std::move(image), std::move(entry),
               static_cast<unsigned>(threads), static_cast<unsigned>(shared_bytes), scratch_bytes,
               Driver::of(device).attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)});
  const Current current(impl_->context);
  try {
    impl_->load();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const DeviceError&) {
    if (ptx.empty() || ptx == impl_->image)
      throw;
    impl_->image = ptx;
    impl_->load();
  }
}

Function::Function(Function&&) noexcept = default;
Function& Function::operator=(Function&&) noexcept = default;
Function::~Function() = default;

void Function::launch(const Stream& stream, std::array<std::int32_t, 3> grid,
                      std::span<void*> parameters) const {
  Impl& kernel = *impl_;
  const Context& context = kernel.context;
  if (stream.device() != context.device())
    fail("kernel {} is loaded on {}, but the stream belongs to {}", kernel.entry,
         to_string(context.device()), to_string(stream.device()));
  if (parameters.size() < grid_parameter_count)
    fail<InternalError>("kernel {} was given no room for its grid parameters", kernel.entry);
  if (const std::int32_t least = std::ranges::min(grid); least < 0)
    fail("kernel {}: the grid [{}] has a negative size", kernel.entry, fmt::join(grid, ", "));
  else if (least == 0)
    return;

  const Current current(context);
  if (kernel.epoch.load(std::memory_order_acquire) != context.epoch()) [[unlikely]]
    kernel.load();
  if (kernel.scratch_bytes > 0)
    return kernel.launch_persistent(stream, grid, parameters);

  std::array<std::int32_t, grid_parameter_count> place{0, 0, grid[1], grid[2]};
  std::ranges::transform(place, parameters.last<grid_parameter_count>().begin(),
                         [](std::int32_t& value) { return &value; });
  auto& [y, z, count_y, count_z] = place;
  for (std::int32_t depth = 0; z < count_z; z += depth) {
    depth = std::min(count_z - z, max_grid_yz);
    y = 0;
    for (std::int32_t height = 0; y < count_y; y += height) {
      height = std::min(count_y - y, max_grid_yz);
      kernel.launch(stream, {grid[0], height, depth}, parameters.data());
    }
  }
}

} // namespace serra::cuda
