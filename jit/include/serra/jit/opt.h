// The entry point of `serra-opt`.
#pragma once

#include "serra/runtime/export.h"

namespace serra {

/// Runs MLIR's `mlir-opt` with Serra's dialects, passes and pipelines, and gives its exit status.
/// Call it at most once in a process.
SERRA_API int opt_main(int argc, char** argv);

} // namespace serra
