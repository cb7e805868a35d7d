// What autotuners had chosen where the loaded exports were made.
#pragma once

#include "jit/lib/export/target.h"
#include "serra/jit/autotune.h"

namespace serra::jit {

/// For the rest of the process. `subject` is a tuner's name and key.
void add_exported_choice(const ExportTarget& target, const std::string& subject,
                         const std::string& choice);

/// Rises with each new choice.
std::uint32_t exported_choice_count();

/// With `exact`, not one that was made for a lesser CPU.
std::optional<TileConfig> exported_choice(const std::string& subject, Device device, bool exact,
                                          std::span<const TileConfig> candidates);

} // namespace serra::jit
