// Device memory: buffers, and the replaceable allocator that they come from.
#pragma once

#include "serra/runtime/stream.h"

#include <cstddef>
#include <cstdint>
#include <memory>

namespace serra {

/// A source of one device's memory, called from any thread. It is stream-ordered: a block need
/// only be usable by work queued on `stream` after `allocate`, and must stay so for work queued
/// there before `deallocate`.
class SERRA_API Allocator {
public:
  virtual ~Allocator();
  /// Returns `bytes` (never 0) aligned to at least 16, or throws OutOfMemory.
  virtual void* allocate(std::size_t bytes, const Stream& stream) = 0;
  /// Takes back a block, with the size and stream that it was allocated with.
  virtual void deallocate(void* data, std::size_t bytes, const Stream& stream) noexcept = 0;
};

/// The allocator that new buffers on `device` come from.
SERRA_API std::shared_ptr<Allocator> allocator(Device device);
/// Replaces it; null restores the default. Live buffers go back to the allocator that made them.
SERRA_API void set_allocator(Device device, std::shared_ptr<Allocator> allocator);

/// What buffers hold on one device, whichever allocator they came from.
struct MemoryUse {
  std::size_t bytes = 0;
  std::size_t peak_bytes = 0;    ///< The most since reset_peak_memory.
  std::uint64_t allocations = 0; ///< How many the process has made.
};
SERRA_API MemoryUse memory_use(Device device);
/// Lowers the peak to the bytes now in use.
SERRA_API void reset_peak_memory(Device device);

/// A block of device memory. Copies share it, and the last one frees it in the order of the stream
/// that it was allocated on: before then, make that stream wait for any other that uses it.
class SERRA_API Buffer {
public:
  /// No memory.
  Buffer() = default;
  /// Uninitialised memory from the allocator of the stream's device.
  Buffer(const Stream& stream, std::size_t bytes);

  /// A caller's own memory. `owner`, if given, is released with the last copy of the buffer.
  static Buffer wrap(Device device, void* data, std::size_t bytes,
                     std::shared_ptr<void> owner = {});

  Device device() const;
  void* data() const;
  std::size_t size() const;

private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

} // namespace serra
