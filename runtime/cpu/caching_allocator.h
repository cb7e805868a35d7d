// The default allocator of the CPU.
#pragma once

#include "serra/runtime/memory.h"

#include <vector>

namespace serra::cpu {

/// Aligns to a cache line, and keeps freed large blocks for reuse. malloc hands those back to the
/// system, and faulting their pages in again takes longer than a memory-bound kernel does.
class CachingAllocator final : public Allocator {
public:
  /// The process's one instance.
  static std::shared_ptr<CachingAllocator> instance();

  void* allocate(std::size_t bytes, const Stream& stream) override;
  void deallocate(void* data, std::size_t bytes, const Stream& stream) noexcept override;

private:
  struct Block {
    void* data;
    std::size_t bytes;
  };

  CachingAllocator();
  void* take(std::size_t bytes);
  /// Frees the oldest blocks until at most `bytes` and `count` remain. The caller holds the lock.
  void shrink(std::size_t bytes, std::size_t count);

  std::size_t capacity_;
  std::size_t cached_bytes_ = 0;
  std::vector<Block> cached_; ///< Oldest first.
};

} // namespace serra::cpu
