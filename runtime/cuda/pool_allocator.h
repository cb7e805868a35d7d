// The default allocator of a GPU.
#pragma once

#include "runtime/cuda/context.h"
#include "serra/runtime/memory.h"

#include <mutex>
#include <unordered_set>

namespace serra::cuda {

/// Allocates from a stream-ordered pool of its own, so that the device's default pool keeps the
/// settings that the application gave it. Each buffer is one driver allocation of its exact size,
/// which is what the simulator checks bounds against.
class PoolAllocator final : public Allocator {
public:
  /// The device's one instance.
  static std::shared_ptr<PoolAllocator> of(Device device);

  void* allocate(std::size_t bytes, const Stream& stream) override;
  void deallocate(void* data, std::size_t bytes, const Stream& stream) noexcept override;
  /// Frees every block. Pools belong to the device, so resetting its context does not.
  void free_all();

private:
  explicit PoolAllocator(const Context& context);

  const Context& context_;
  CUmemoryPool pool_ = nullptr;
  std::mutex mutex_;
  std::unordered_set<CUdeviceptr> live_;
};

} // namespace serra::cuda
