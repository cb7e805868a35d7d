// The pass driver for kernels.
#pragma once

#include "serra/runtime/export.h"

namespace serra {

/// Runs MLIR's `mlir-opt` with the tile dialect and its passes, and gives its exit status.
/// Call it at most once in a process.
SERRA_API int opt_main(int argc, char** argv);

} // namespace serra
