// PTX for NVIDIA GPUs.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace mlir::tile {

/// Optimises a module of the LLVM and NVVM dialects, and compiles it for a compute capability.
FailureOr<std::string> emitPtx(ModuleOp module, unsigned arch);

} // namespace mlir::tile
