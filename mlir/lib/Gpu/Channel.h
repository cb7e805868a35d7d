// One thread's end of a channel: its barriers in shared memory, and its place in the rotation.
#pragma once

#include "mlir/lib/Gpu/Partitions.h"
#include "mlir/lib/Gpu/ThreadLowering.h"

namespace mlir::tile {

/// An i32 that starts at 0, and changes as a thread runs. It lasts from one program to the next.
class Variable {
public:
  explicit Variable(Emitter& b);
  /// A variable in some of its bits. A producer has too few registers to give each its own.
  Variable field(unsigned first, unsigned count) const;
  Value get() const;
  void set(Value value) const;

private:
  Emitter& b;
  Value cell;
  unsigned shift = 0, mask = ~0U;
};

/// Each stage has two mbarriers. A phase of `full` ends when its tile has landed, and one of
/// `empty` when each reading warp has released it.
class Channel {
public:
  /// `control` is the channel's part of the control buffer.
  Channel(Emitter& b, Value control, unsigned stages) : b(b), control(control), stages(stages) {}

  /// Takes the numbers of arrivals that fill a stage, and that empty it.
  void initialize(unsigned writers, unsigned readers) const;
  /// A position counts through the stages twice, once for each parity of their phases. These wait
  /// for its stage, and give that. The sender asks for the other parity, and so starts at once.
  Value acquire(Value position) const { return await(position, kEmpty, 1); }
  Value receive(Value position) const { return await(position, kFull, 0); }
  /// The stage of the position before.
  Value lastStage(Value position) const;
  /// Gives the position, and moves it on.
  Value step(const Variable& position) const;
  /// One lane of each warp arrives: the one for which `leads` holds.
  void commit(Value stage, Value leads) const { arrive(full(stage), leads); }
  void release(Value stage, Value leads) const { arrive(barrier(kEmpty, stage), leads); }

  /// As an i32 in shared memory.
  Value full(Value stage) const { return barrier(kFull, stage); }
  /// The 384 bytes at its start, which are the sender's.
  Value message(Value offset) const { return b.advance(control, b.getI8Type(), offset); }

private:
  static constexpr unsigned kFull = 384, kEmpty = 448;

  Value barrier(unsigned first, Value stage) const;
  Value await(Value position, unsigned first, int flip) const;
  void arrive(Value address, Value leads) const;

  Emitter& b;
  Value control;
  unsigned stages;
};

/// What the lowering of a `tile.partitions` keeps.
struct ThreadLowering::Partitions {
  /// The channels of one rank have different warps, and so share one of these.
  struct Sender {
    explicit Sender(const Variable& all)
        : position(all.field(0, 8)), map(all.field(8, 8)), fits(all.field(16, 1)) {}

    Variable position;
    /// Twice the number of the channel's current tensor map, plus one if a tile was sent by it.
    Variable map;
    /// Whether the current matrix is one that a tensor map can describe.
    Variable fits;
  };

  unsigned numberOf(Value channel) const { return llvm::find(buffers, channel) - buffers.begin(); }
  const Sender& senderOf(unsigned number) const { return senders[services[number].rank]; }

  Values buffers;
  SmallVector<Service> services;
  SmallVector<Channel> channels;
  /// For each channel, where its tensor maps start in the block's scratch.
  SmallVector<int64_t> mapOffsets;
  SmallVector<Variable> receivers;
  SmallVector<Sender> senders;
  Value scratch, isFirstLane, producerWarp;
  /// How many producer warps serve channels, and the one whose own code is being written.
  unsigned warps = 0, warp = 0;
  /// The program's three numbers, and its `tile.ticket`.
  Values programIds;
  /// Where in its channel's message a passenger's array is described, for those whose is.
  DenseMap<Operation*, unsigned> parked = DenseMap<Operation*, unsigned>();
};

constexpr unsigned kTensorMapBytes = 128;

/// An address in shared memory as instructions take it.
Value sharedAddress(Emitter& b, Value pointer);
/// Orders the shared accesses of a warp's lanes.
void synchronizeWarp(Emitter& b);

} // namespace mlir::tile
