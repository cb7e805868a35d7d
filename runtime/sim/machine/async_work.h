// A warp's copies and `wgmma` operations that have been issued but not yet waited for.
//
// They do their work when they are issued, and then make it a fault to touch the memory and
// registers involved until the wait. No program that passes can tell this from finishing late.
#pragma once

#include "runtime/sim/machine/mbarriers.h"
#include "runtime/sim/machine/program.h"

#include <deque>
#include <functional>
#include <span>

namespace serra::sim {

/// Each thread commits and waits for its own groups of copies.
class AsyncCopies {
public:
  void reset();
  void add(unsigned lane, uint32_t address, uint32_t size);
  void commit(Mask mask);
  /// Finishes all but the latest `keep` groups.
  void wait(Warp& warp, Mask mask, uint32_t keep);
  /// Gives a thread's copies to an mbarrier, which will say when they have landed.
  std::vector<Mbarriers::Range> hand_over(unsigned lane);

private:
  struct Copy {
    uint32_t address;
    uint32_t size;
    uint32_t group;
  };
  Lanes<std::vector<Copy>> copies_;
  Lanes<uint32_t> committed_{};
};

/// What a bulk reduction makes of an element of global memory and one of shared memory.
struct Reduction {
  uint32_t element_bytes;
  std::function<uint64_t(uint64_t old, uint64_t value)> combine;
};

/// Bulk copies and reductions from shared to global memory, in groups as above. Global memory
/// changes only when a thread waits for the writes too, or the block ends.
class AsyncStores {
public:
  void reset();
  /// Of the 16 bytes at `address`, as many as `target` has room for. A copy has no `reduction`.
  void add(Warp& warp, unsigned lane, uint32_t address, std::span<std::byte> target,
           const Reduction* reduction);
  void commit(Mask mask);
  void wait(Warp& warp, Mask mask, uint32_t keep, bool only_reads);
  /// Faults if the block's shared memory is still being read.
  void finish(Warp& warp);

private:
  struct Store {
    void write() const;

    std::array<std::byte, 16> bytes;
    std::span<std::byte> target;
    const Reduction* reduction;
    uint32_t address, pc, lane, group;
    bool is_read = false;
  };
  std::vector<Store> stores_;
  Lanes<uint32_t> committed_{};
};

class AsyncProducts {
public:
  void reset(const Program& program);
  void fence() { ++fences_; }
  /// Checks and claims the registers of a `wgmma`, and the 16-byte chunks that it reads.
  void add(Warp& warp, std::span<const Slot> accumulators, std::span<const Slot> fragment,
           std::vector<uint32_t> chunks);
  void commit() { ++committed_; }
  void wait(Warp& warp, uint32_t keep);
  /// Checks the registers of any other instruction.
  void observe(const Warp& warp, Mask mask, const OpDetails& op);

private:
  struct Product {
    std::vector<uint32_t> chunks;
    uint32_t pc;
    uint32_t group;
  };
  /// Groups count from 1, so that 0 is one that has always finished.
  struct Register {
    uint32_t written_by_group = 0;
    uint32_t read_by_group = 0;
    uint32_t claimed_at = 0;
    /// The fences that must have run before a `wgmma` may use it.
    uint32_t fences_needed = 1;
  };

  std::deque<Product> products_;
  std::vector<Register> registers_;
  uint32_t fences_ = 0;
  uint32_t committed_ = 0;
  uint32_t finished_ = 0;
};

} // namespace serra::sim
