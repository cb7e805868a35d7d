// The pass driver, for layers above this one that have dialects of their own.
#pragma once

#include "mlir/IR/DialectRegistry.h"

namespace serra::jit {

/// Adds the tile dialect and its passes to `registry`, and runs `mlir-opt`.
int run_pass_driver(int argc, char** argv, mlir::DialectRegistry& registry);

} // namespace serra::jit
