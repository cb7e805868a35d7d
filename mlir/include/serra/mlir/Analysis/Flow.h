// Follows values through structured control flow, and pointers back to the kernel's arguments.
#pragma once

#include "serra/mlir/Analysis/Effects.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::tile {

/// The values that an `scf` op passes to `value`, one of its results or carried block arguments.
/// Empty for any other value.
SmallVector<Value, 2> incomingValues(Value value);

/// The results and block arguments that an operand of an `scf` op or terminator is passed to.
SmallVector<Value, 2> outgoingValues(OpOperand& use);

/// Calls `visit` on each block argument and result under `root`, definitions before their uses.
void forEachValue(Operation* root, function_ref<void(Value)> visit);

/// Whether each trip of the `scf.for` around `store` writes a different part of one array.
bool movesPastItself(StoreOp store);

/// The arguments of the kernel, and the results of `tile.int_to_ptr`, that `pointer` may derive
/// from.
SetVector<Value> argumentsBehind(Value pointer);

/// The sizes and then the strides that come with a pointer argument; none if it has no view.
ValueRange layoutOfArgument(BlockArgument pointer);

/// Whether two pointers may derive from one argument of the kernel, or from two that overlap.
bool mayAlias(Value a, Value b);

/// Whether `op` itself may access the memory of the argument that `pointer` derives from.
bool mayReach(Operation* op, Value pointer);

/// Whether anything in `scope` may write the memory of the argument that `pointer` derives from.
bool isWrittenIn(Operation* scope, Value pointer);

} // namespace mlir::tile
