#include "runtime/cuda/pool_allocator.h"

#include "runtime/lib/per_device.h"

#include <utility>

namespace serra::cuda {

std::shared_ptr<PoolAllocator> PoolAllocator::of(Device device) {
  static auto& instances = *new PerDevice<std::shared_ptr<PoolAllocator>>;
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!instances[device])
    instances[device].reset(new PoolAllocator(Context::of(device)));
  return instances[device];
}

PoolAllocator::PoolAllocator(const Context& context) : context_(context) {
  const Current current(context);
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, context.device().index()};
  SERRA_CUDA_CALL(context, cuMemPoolCreate, &pool_, &properties);

  // With no threshold the pool would unmap all its free memory at every synchronisation.
  std::size_t total = 0;
  SERRA_CUDA_CALL(context, cuDeviceTotalMem, &total, context.driver().handle(context.device()));
  cuuint64_t kept = total / 4;
  SERRA_CUDA_CALL(context, cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
}

void* PoolAllocator::allocate(std::size_t bytes, const Stream& stream) {
  const Current current(context_);
  CUdeviceptr data = 0;
  if (const CUresult status = context_.api().cuMemAllocFromPoolAsync(
          &data, bytes, pool_, static_cast<CUstream>(stream.native())))
    context_.raise(status, fmt::format("allocating {} bytes", bytes));
  const std::lock_guard lock(mutex_);
  live_.insert(data);
  return reinterpret_cast<void*>(data);
}

void PoolAllocator::deallocate(void* data, std::size_t, const Stream& stream) noexcept {
  context_.release(context_.epoch(), [&](const Driver::Api& api) {
    // A block that cannot be freed, as after a fault, stays listed for free_all.
    const std::lock_guard lock(mutex_);
    if (api.cuMemFreeAsync(device_pointer(data), static_cast<CUstream>(stream.native())) ==
        CUDA_SUCCESS)
      live_.erase(device_pointer(data));
  });
}

void PoolAllocator::free_all() {
  const Current current(context_);
  const std::lock_guard lock(mutex_);
  for (const CUdeviceptr data : std::exchange(live_, {}))
    if (const CUresult status = context_.api().cuMemFree(data); status != CUDA_ERROR_INVALID_VALUE)
      context_.check(status, "cuMemFree");
}

} // namespace serra::cuda
