// Decides which tiles get a buffer on the CPU. The others are computed, a vector at a time, inside
// the loop of the operation that reads them.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// Whether a transposition changes which elements are adjacent.
bool movesInnerAxis(TransposeOp op);

/// A reduction of `tile` alone that could run as soon as `tile` is defined, or null.
ReduceOp soleReduction(Value tile);

/// Whether `op` splits the last axis into pairs that only slices take apart.
bool splitsPairs(ReshapeOp op);

/// The concatenation whose two operands take turns along the last axis of `tile`, or null.
ConcatOp interleavingOf(Value tile);

class Fusion {
public:
  /// Whether `tile` is written to a buffer where it is defined.
  bool isStored(Value tile);

  /// A variable of a loop, or else an operand, whose buffer `tile` may overwrite as it is computed.
  /// Null if there is none.
  Value overwrites(Value tile);

private:
  using Followed = DenseSet<std::pair<Value, int>>;

  bool decideStored(Value tile);
  bool isReadOnce(Value tile);
  /// Whether all that read it are parts of one elementwise expression, which computes it once.
  bool isSharedWithinLoop(Value tile);
  Operation* readerOf(Operation* op);
  bool canDelayLoad(Operation* load);
  bool canDelayLoad(Operation* load, Operation* reader);
  /// Whether `tile` is a load whose every read can be made in the loop of one store of pairs.
  bool isReadInPairs(Value tile);
  Value dyingOperand(Value tile);
  bool isDeadAfter(Value tile, Operation* writer, bool samePosition, Followed& followed);
  unsigned stretchOf(Operation* op);

  DenseMap<Value, bool> stored;
  DenseMap<Operation*, unsigned> stretches;
};

} // namespace mlir::tile
