// How a block with a producer divides its warps, registers and memory.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// Two warpgroups consume, and a third produces.
constexpr unsigned kConsumerWarps = 8;
constexpr unsigned kProducerWarps = 4;

/// For each thread. A producer needs more once a warp serves two channels, or it walks through
/// tiles in a loop of the kernel's own, and divides to find them.
inline unsigned producerRegisters(PartitionsOp op) {
  auto dividesInLoop = [](arith::RemSIOp division) {
    bool isCostly = division->getParentOfType<scf::ForOp>() &&
                    !division.getRhs().getDefiningOp<arith::ConstantOp>();
    return isCostly ? WalkResult::interrupt() : WalkResult::advance();
  };
  bool needsMore = op.getChannels().size() > kProducerWarps ||
                   op.getProducer().walk(dividesInLoop).wasInterrupted();
  return needsMore ? 72 : 56;
}

/// The consumers share the rest of what the three warpgroups start with.
inline unsigned consumerRegisters(PartitionsOp op) {
  constexpr unsigned kAtEntry = 168;
  return (3 * kAtEntry - producerRegisters(op)) / 2;
}

/// What each channel has in the control buffer. One more, for program numbers, follows the others.
constexpr unsigned kControlBytes = 384;

} // namespace mlir::tile
