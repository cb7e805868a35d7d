#include "jit/lib/autotune/exported_choices.h"

#include <atomic>
#include <mutex>

namespace serra::jit {
namespace {

constinit std::mutex mutex;
constinit std::atomic<std::uint32_t> count = 0;

/// Never destroyed, as kernels may run during exit.
auto& choices() {
  static auto& all = *new std::vector<ExportedChoice>;
  return all;
}

} // namespace

void add_exported_choice(const ExportedChoice& choice) {
  const std::scoped_lock lock(mutex);
  for (const ExportedChoice& known : choices())
    if (known.target == choice.target && known.subject == choice.subject)
      return;
  choices().push_back(choice);
  ++count;
}

std::vector<ExportedChoice> exported_choices() {
  const std::scoped_lock lock(mutex);
  return choices();
}

std::uint32_t exported_choice_count() {
  return count;
}

std::optional<TileConfig> find_choice(std::span<const ExportedChoice> choices,
                                      const std::string& subject, Device device, bool exact,
                                      std::span<const TileConfig> candidates) {
  std::optional<TileConfig> best;
  int best_level = -1;
  for (const auto& [target, about, choice] : choices)
    for (const TileConfig& candidate : about == subject ? candidates : candidates.first(0))
      if (to_string(candidate) == choice && target->level() > best_level &&
          (exact || target->is_gpu() ? target->suits(device) : target->runs_on(device)))
        std::tie(best, best_level) = std::pair(candidate, target->level());
  return best;
}

} // namespace serra::jit
