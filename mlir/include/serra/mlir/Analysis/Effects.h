// What an op does to memory, as its declared effects tell. Passes ask this, and not for op names.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// An access through one operand: a shared buffer or a global pointer.
struct MemoryAccess {
  enum Path { Threads, Started, Landed, Proxy };

  bool isShared() const { return isa<SharedType>(memory.getType()); }

  Value memory;
  bool writes;
  Path path;
  /// Whether it follows a barrier that is part of the op.
  bool isAfterBarrier;
};

/// Those of `op` itself, and not of the ops that it holds.
SmallVector<MemoryAccess, 2> accessesOf(Operation* op);

/// Whether all threads of the program meet in `op`. Its effects then have two stages.
bool synchronizes(Operation* op);

/// Whether `op` starts a copy, or groups the copies that have started.
bool startsCopies(Operation* op);

/// Whether `op` has an effect on memory that it does not name, as an exit or a call has.
bool isOpaque(Operation* op);

/// The pointers that `op` reads or writes global memory through. That of its data comes first.
SmallVector<Value, 2> accessedPointers(Operation* op);
/// The first of those, or null.
Value accessedPointer(Operation* op);

/// Whether `op` itself writes global memory.
bool writesGlobal(Operation* op);

} // namespace mlir::tile
