// Rows whose numbers a loop reads from a list, as an embedding's lookup does.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// If `op` loads one row whose number its loop has read from a list, the read of that number.
GatherOp listEntryOf(Operation* op);

} // namespace mlir::tile
