// PTX for NVIDIA GPUs.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace mlir::tile {

/// CUDA passes at most 4 KB of parameters to a kernel for sm_80. A kernel with more arguments than
/// this takes one more parameter instead of the rest: the address of a table with a word for each.
constexpr unsigned kMaxGpuParameters = 480;

/// Optimises a module of the LLVM and NVVM dialects, and compiles it for a compute capability.
FailureOr<std::string> emitPtx(ModuleOp module, unsigned arch);

} // namespace mlir::tile
