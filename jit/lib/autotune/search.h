// One tuning: compiles the candidates, checks each against the default, and ranks those that agree.
#pragma once

#include "serra/jit/autotune.h"

namespace serra::jit {

/// The first candidate is the default, and what it throws is thrown. The result is not `tuned` if
/// that launches nothing.
Tuning search(const Stream& stream, std::span<const TileConfig> candidates, TunedLauncher launcher,
              const TuningOptions& options, std::string subject);

} // namespace serra::jit
