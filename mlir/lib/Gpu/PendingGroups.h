// Follows the tokens of groups of copies, from their commits to their waits.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// The count that cp.async.wait_group takes: the fewest groups that are committed on any path to
/// `wait` from the commit of one of its tokens.
unsigned pendingGroups(AsyncWaitOp wait);

/// Whether every token within `root` goes straight from a commit to waits in the same block. Only
/// then can a pass replace all its commits and waits.
bool hasOnlyLocalTokens(Operation* root);

} // namespace mlir::tile
