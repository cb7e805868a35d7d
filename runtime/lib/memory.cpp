#include "serra/runtime/memory.h"

#include "runtime/cpu/caching_allocator.h"
#include "runtime/cuda/open_capture.h"
#include "runtime/cuda/pool_allocator.h"
#include "runtime/lib/fork.h"
#include "runtime/lib/per_device.h"

#include <optional>

namespace serra {
namespace {

struct DeviceMemory {
  std::shared_ptr<Allocator> replacement;
  MemoryUse use;
};

/// Never destroyed, as global tensors outlive other statics.
constinit PerDevice<DeviceMemory>* records = nullptr;

/// Calls `access` on a device's record, under the lock.
auto with_memory(Device device, auto access) {
  const std::lock_guard lock(fork_safe_mutex<DeviceMemory>());
  if (!records)
    records = new PerDevice<DeviceMemory>;
  return access((*records)[device]);
}

std::uint64_t epoch_of(Device device) {
  return device.is_cpu() ? 0 : cuda::Context::of(device).epoch();
}

} // namespace

Allocator::~Allocator() = default;

std::shared_ptr<Allocator> allocator(Device device) {
  if (auto replacement = with_memory(device, [](auto& memory) { return memory.replacement; }))
    return replacement;
  if (device.is_cpu())
    return cpu::CachingAllocator::instance();
  return cuda::PoolAllocator::of(device);
}

void set_allocator(Device device, std::shared_ptr<Allocator> allocator) {
  // Swapping lets the old one's destructor, which is the user's code, run outside the lock.
  with_memory(device, [&](auto& memory) { memory.replacement.swap(allocator); });
}

MemoryUse memory_use(Device device) {
  return with_memory(device, [](auto& memory) { return memory.use; });
}

void reset_peak_memory(Device device) {
  with_memory(device, [](auto& memory) { memory.use.peak_bytes = memory.use.bytes; });
}

struct Buffer::Impl {
  Stream stream;
  void* data = nullptr;
  std::size_t bytes = 0;
  std::shared_ptr<void> owner;       ///< Of wrapped memory.
  std::shared_ptr<Allocator> source; ///< Of allocated memory.
  std::uint64_t epoch = 0;
  /// Where it was allocated instead, because `stream` was being captured.
  std::optional<Stream> side;

  ~Impl() {
    if (!source)
      return;
    if (const auto capture = cuda::OpenCapture::of(stream)) {
      capture->keep(std::make_shared<Impl>(stream, data, bytes, nullptr, source, epoch, side));
      return;
    }
    with_memory(stream.device(), [&](auto& memory) { memory.use.bytes -= bytes; });
    // After a reset the address may belong to a newer buffer.
    if (epoch != epoch_of(stream.device()) || (side && !side_follows_stream()))
      return;
    source->deallocate(data, bytes, side.value_or(stream));
  }

  /// Fails only on a device that has faulted, whose reset frees everything.
  bool side_follows_stream() const try {
    if (cuda::Driver::running())
      side->wait(stream.record());
    return true;
  } catch (const DeviceError&) {
    return false;
  }
};

Buffer::Buffer(const Stream& stream, std::size_t bytes) {
  const Device device = stream.device();
  auto impl = std::make_shared<Impl>();
  impl->stream = stream;
  impl->bytes = bytes;
  impl->epoch = epoch_of(device);
  if (bytes != 0) {
    auto source = allocator(device);
    const auto capture = cuda::OpenCapture::of(stream);
    if (capture)
      impl->side = capture->side();
    impl->data = source->allocate(bytes, impl->side.value_or(stream));
    if (!impl->data)
      fail<OutOfMemory>("{}: the allocator returned null for {} bytes", to_string(device), bytes);
    impl->source = std::move(source);
    with_memory(device, [&](auto& memory) {
      memory.use.bytes += bytes;
      memory.use.peak_bytes = std::max(memory.use.peak_bytes, memory.use.bytes);
      ++memory.use.allocations;
    });
    if (capture)
      capture->keep(impl);
  }
  impl_ = std::move(impl);
}

Buffer Buffer::wrap(Device device, void* data, std::size_t bytes, std::shared_ptr<void> owner) {
  if (!data && bytes != 0)
    fail("cannot wrap {} bytes at a null pointer", bytes);
  auto impl = std::make_shared<Impl>();
  impl->stream = device;
  impl->data = data;
  impl->bytes = bytes;
  impl->owner = std::move(owner);
  Buffer buffer;
  buffer.impl_ = std::move(impl);
  return buffer;
}

Device Buffer::device() const {
  return impl_ ? impl_->stream.device() : Device::cpu();
}

void* Buffer::data() const {
  return impl_ ? impl_->data : nullptr;
}

std::size_t Buffer::size() const {
  return impl_ ? impl_->bytes : 0;
}

} // namespace serra
