// The entry point of `serra-opt`.
#pragma once

#include "serra/runtime/export.h"

namespace serra::graph {

/// As `serra::opt_main`, with the graph dialect and its passes too. Call one of the two at most
/// once in a process.
SERRA_API int opt_main(int argc, char** argv);

} // namespace serra::graph
