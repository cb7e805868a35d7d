#pragma once

#include "tools/serra/options.h"

namespace serra::cli {

/// `serra bench dlrm`. TorchRec is Python, so both sides run in a script.
void add_dlrm_benchmark(CLI::App& bench);

} // namespace serra::cli
