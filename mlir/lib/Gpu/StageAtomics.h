// What a GPU's atomics need of shared memory and barriers.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// Makes an atomic with a layout act for all of a program's threads: they share its order, and its
/// old values.
void stageAtomic(AtomicOp op);

} // namespace mlir::tile
