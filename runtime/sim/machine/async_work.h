// A warp's `cp.async` and `wgmma` operations that have been issued but not yet waited for.
//
// Both do their work when they are issued, and then make it a fault to touch the memory and
// registers involved until the wait. No program that passes can tell this from finishing late.
#pragma once

#include "runtime/sim/machine/program.h"

#include <deque>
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

private:
  struct Copy {
    uint32_t address;
    uint32_t size;
    uint32_t group;
  };
  Lanes<std::vector<Copy>> copies_;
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
