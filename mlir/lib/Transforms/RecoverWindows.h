// Makes accesses by pointers and masks into windows, which both targets lower far better.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// `simplify` canonicalizes the kernel, between the steps and after them.
void recoverWindows(func::FuncOp kernel, function_ref<void()> simplify);

// The steps.

/// Makes the pointers and offsets that a loop moves by a fixed amount functions of its counter, and
/// has a loop that counts tiles count elements.
void closeInductions(func::FuncOp kernel);

/// Transposes each gather and scatter whose first axis is the contiguous one.
void gatherInMemoryOrder(func::FuncOp kernel);

/// Makes one contiguous window of two that take the even and the odd elements of it.
void pairWindows(func::FuncOp kernel);

} // namespace mlir::tile
