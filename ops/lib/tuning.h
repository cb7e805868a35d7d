// What the operators' autotuners try.
#pragma once

#include "serra/jit/autotune.h"

namespace serra::ops {

/// Candidates a step from the default: each of its first `free_sizes` tile sizes halved and
/// doubled, the first two together, and on a GPU other warps and stages.
Autotuner::Variations neighbours(int free_sizes);

/// The words that apply, for `TuningKey::extra`.
std::string flags(std::initializer_list<std::pair<std::string_view, bool>> words);

} // namespace serra::ops
