// Turns the tokens of a wait for copies into the count that cp.async.wait_group takes.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// How many of the newest groups may still be pending after `wait`: the fewest that are committed
/// on any path to it from the commit of one of its tokens.
unsigned pendingGroups(AsyncWaitOp wait);

} // namespace mlir::tile
