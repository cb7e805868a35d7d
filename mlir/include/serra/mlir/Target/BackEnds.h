// LLVM's back ends for the host and for PTX.
#pragma once

namespace mlir::tile {

/// Registers both, once. LLVM's list of targets has no lock, so none may be added after its first
/// use.
void initializeBackEnds();

} // namespace mlir::tile
