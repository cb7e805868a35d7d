// Lays out a kernel's on-chip buffers, so that those which are never live together share bytes.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

struct MemoryPlan {
  DenseMap<Operation*, int64_t> offsets; ///< Of each `tile.alloc`.
  int64_t bytes = 0;
};

MemoryPlan planMemory(Operation* kernel);

} // namespace mlir::tile
