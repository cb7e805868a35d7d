// What of a kernel's traffic a producer can take over.
#pragma once

#include "mlir/lib/Gpu/ScalarSlice.h"

namespace mlir::tile {

/// A copy, and the span of its block over which its buffer is read.
struct Transfer {
  explicit Transfer(AsyncCopyOp op);

  void addReader(Operation* reader);

  AsyncCopyOp copy;
  /// Loads of short vectors that follow the copy, and travel with it.
  SmallVector<LoadOp> passengers;
  SmallVector<Operation*> readers;
  Operation *first = nullptr, *last = nullptr;
  /// The loop whose trips it feeds. It is null for a tile that stays while an inner loop runs.
  LoopLikeOpInterface loop;
};

struct Transfers {
  /// Fails unless TMA can make every copy. The other accesses are taken where they qualify.
  static FailureOr<Transfers> find(func::FuncOp kernel, bool takesAdditions);

  SmallVector<Transfer> inbound;
  SmallVector<OrderedAddOp> outbound;
  /// Its roots are all of those, and the exits that can precede them.
  ScalarSlice slice;
};

/// What the tensor map of a window holds.
inline Values matrixOf(WindowOpInterface window) {
  return {window.getBase(), window.getShape()[0], window.getShape()[1], window.getStrides()[0]};
}

template <class Op>
SmallVector<Op> collect(Operation* root) {
  SmallVector<Op> found;
  root->walk([&](Op op) { found.push_back(op); });
  return found;
}

} // namespace mlir::tile
