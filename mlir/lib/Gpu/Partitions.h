// How a block with a producer divides its warps, registers and memory.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// Two warpgroups consume, and a third produces.
constexpr unsigned kConsumerWarps = 8;
constexpr unsigned kProducerWarps = 4;

inline bool isOutbound(Value channel) {
  return llvm::any_of(channel.getUsers(), llvm::IsaPred<OfferOp, DrainOp>);
}

/// How many vectors travel with each of a channel's tiles.
inline unsigned passengersOf(Value channel) {
  return llvm::count_if(channel.getUsers(), llvm::IsaPred<SendAlongOp>);
}

/// Whether `op` reads such a vector.
inline bool isPassenger(Operation* op) {
  auto load = dyn_cast<SharedLoadOp>(op);
  return load && llvm::any_of(load.getBuffer().getUsers(), llvm::IsaPred<SendAlongOp>);
}

/// The producer warp that serves a channel, and how many earlier channels it serves.
struct Service {
  unsigned warp, rank;
};

/// Outbound channels keep a warp waiting for other programs, so they share none with inbound ones.
inline SmallVector<Service> servicesOf(PartitionsOp op) {
  unsigned outbound = llvm::count_if(op.getChannels(), isOutbound);
  unsigned warps = std::min<unsigned>(op.getChannels().size() - outbound,
                                      kProducerWarps - (outbound > 0 ? 1 : 0));
  unsigned sent = 0, drained = 0;
  return llvm::map_to_vector(op.getChannels(), [&](Value channel) -> Service {
    if (isOutbound(channel))
      return {warps, drained++};
    ++sent;
    return {(sent - 1) % warps, (sent - 1) / warps};
  });
}

/// For each thread. A producer needs more if it walks through tiles in a loop of the kernel's own,
/// and divides to find them. With many channels it can do with less, and does so where the
/// consumers also hold a tile to offer.
inline unsigned producerRegisters(PartitionsOp op) {
  auto dividesInLoop = [](arith::RemSIOp division) {
    bool isCostly = division->getParentOfType<scf::ForOp>() &&
                    !division.getRhs().getDefiningOp<arith::ConstantOp>();
    return isCostly ? WalkResult::interrupt() : WalkResult::advance();
  };
  bool isBusy =
      op.getChannels().size() > kProducerWarps && llvm::none_of(op.getChannels(), isOutbound);
  return isBusy || op.getProducer().walk(dividesInLoop).wasInterrupted() ? 72 : 56;
}

/// The consumers share the rest of what the three warpgroups start with.
inline unsigned consumerRegisters(PartitionsOp op) {
  constexpr unsigned kAtEntry = 168;
  return (3 * kAtEntry - producerRegisters(op)) / 2;
}

/// What each channel has in the control buffer. One more, for program numbers, follows the others.
constexpr unsigned kControlBytes = 512;
/// A channel has room there for the addresses of so many.
constexpr unsigned kMaxPassengers = 8;

} // namespace mlir::tile
