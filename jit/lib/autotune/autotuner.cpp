// The modes, and the path from a key to its choice: memory, exports, disk, and then a search.

#include "jit/lib/autotune/exported_choices.h"
#include "jit/lib/autotune/record.h"
#include "jit/lib/autotune/search.h"
#include "jit/lib/cache/build_id.h"
#include "jit/lib/export/recorder.h"
#include "jit/lib/recorded_launch.h"
#include "jit/lib/settings.h"
#include "support/fail.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

namespace serra {
namespace {

/// The runtime alone could not compile a candidate, so it neither searches nor reads records.
constexpr bool has_compiler = SERRA_HAS_COMPILER;

constexpr std::array<std::string_view, 4> mode_names{"off", "cache-only", "tune", "retune"};

/// Each call of set_tuning_mode begins an era, in which records are looked for, or replaced, anew.
constinit std::atomic<std::uint32_t> era = 1;
constinit std::atomic<int> chosen_mode = -1;
/// Tunings take turns, as two at once would spoil each other's times.
[[maybe_unused]] constinit std::mutex searching;

TuningMode mode_from_environment() try {
  const char* text = std::getenv("SERRA_TUNE");
  return text && *text ? parse_tuning_mode(text) : TuningMode::cache_only;
} catch (const ArgumentError& error) {
  fail("SERRA_TUNE: {}", error.what());
}

/// The least power of 2^bits that is at least `size`, or the largest that there is.
i64 bucket(i64 size, int bits) {
  if (size <= 0)
    return 0;
  const int exponent = std::bit_width(static_cast<std::uint64_t>(size - 1));
  return i64{1} << std::min((exponent + bits - 1) / bits * bits, 62);
}

/// All that decides a choice within one process and one tuner.
struct Situation {
  Situation(Device device, const TuningKey& key, const TileConfig& first)
      : rows(bucket(key.rows, 2)), length(key.batch > 0 ? bucket(key.rows / key.batch, 1) : 0),
        bound(bucket(key.rows > 0 ? std::min(key.bound, key.rows) : key.bound, 2)), device(device),
        threads(device.is_cpu() ? cpu_threads() : 0), dtype(key.dtype), widths(key.widths),
        first(first), extra(key.extra) {}

  std::string describe(std::string_view name) const {
    std::string text = fmt::format("{} ({}{}", name, to_string(dtype), to_string(widths));
    for (const auto& [what, most] : {std::pair("rows", rows), {"length", length}, {"bound", bound}})
      if (most > 0)
        text += fmt::format(", {} to {}", what, most);
    return text + (extra.empty() ? "" : ", ") + extra + ")";
  }

  std::size_t hash() const {
    std::size_t sum = std::hash<std::string>()(extra);
    for (const i64 size : {rows, length, bound})
      sum = sum * 67 + std::bit_width(static_cast<std::uint64_t>(size));
    for (const i64 width : widths)
      sum = sum * 1031 + width;
    return sum;
  }
  friend bool operator==(const Situation&, const Situation&) = default;

  i64 rows, length, bound;
  Device device;
  int threads;
  DType dtype;
  Dims widths;
  TileConfig first;
  std::string extra;
};

struct Knowledge {
  std::optional<TileConfig> chosen;
  /// The eras in which its record was last looked for, and in which it was last tuned.
  std::uint32_t looked = 0, tuned = 0;
  /// How many choices exports had brought by then.
  std::uint32_t exported = 0;
};

[[maybe_unused]] bool may_tune(const Stream& stream) {
  const jit::LaunchState& state = jit::launch_state();
  return !state.precompiling && !state.recorded && !stream.is_capturing() && !jit::is_strict();
}

} // namespace

TuningMode parse_tuning_mode(std::string_view text) {
  const auto* found = std::ranges::find(mode_names, text);
  if (found == mode_names.end())
    fail("there is no tuning mode '{}'; there are {}", text, fmt::join(mode_names, ", "));
  return static_cast<TuningMode>(found - mode_names.begin());
}

void set_tuning_mode(TuningMode mode) {
  chosen_mode = static_cast<int>(mode);
  ++era;
}

TuningMode tuning_mode() {
  if (int unset = -1; chosen_mode == unset) [[unlikely]]
    chosen_mode.compare_exchange_strong(unset, static_cast<int>(mode_from_environment()));
  return static_cast<TuningMode>(chosen_mode.load());
}

std::string to_string(const TileConfig& config) {
  return fmt::format("tiles {}, {} warps, {} stages", to_string(config.tiles), config.warps,
                     config.stages);
}

class Autotuner::Impl {
public:
  Impl(std::string name, Variations variations, std::optional<TileConfig> first)
      : name_(std::move(name)), variations_(std::move(variations)), first_(first) {}

  const TileConfig& first() const {
    if (!first_)
      fail("autotuner '{}' has no default of its own, so each call must give one", name_);
    return *first_;
  }

  Tuning choose(const Stream& stream, const TuningKey& key, const TileConfig& first,
                TunedLauncher launcher, const TuningOptions& options) {
    const TuningMode mode = tuning_mode();
    if (mode == TuningMode::off)
      return {first};
    const std::uint32_t now = era, exported = jit::exported_choice_count();
    const Situation situation(stream.device(), key, first);
    Knowledge known = recall(situation);
    if (!known.chosen && (known.looked != now || known.exported != exported)) [[unlikely]] {
      const std::optional<TileConfig> found = look_up(situation, launcher, options);
      known = learn(situation, [&](Knowledge& knowledge) {
        knowledge.chosen = knowledge.chosen ? knowledge.chosen : found;
        knowledge.looked = now;
        knowledge.exported = exported;
      });
    }
    // The choice holds for sizes like these, and the default will serve all others.
    if (jit::Recorder* recorder = jit::launch_state().recorder;
        recorder && known.chosen.value_or(first) != first) [[unlikely]] {
      recorder->add_choice(situation.describe(name_), *known.chosen);
      launcher(first);
    }

    const auto settled = [&] {
      return mode == TuningMode::retune ? known.tuned >= now
                                        : known.chosen || mode == TuningMode::cache_only;
    };
    if constexpr (has_compiler) {
      if (!settled() && !sealed && may_tune(stream)) [[unlikely]] {
        const std::lock_guard lock(searching);
        if (known = recall(situation); !settled())
          return tune(stream, situation, launcher, options, now);
      }
    }
    return {known.chosen.value_or(first), known.chosen.has_value()};
  }

  /// Makes the default this process's choice.
  void retract(const Situation& situation) {
    learn(situation, [&](Knowledge& knowledge) { knowledge.chosen = situation.first; });
  }

  /// If these are set, it knows no other choices.
  std::optional<std::vector<jit::ExportedChoice>> sealed;

private:
  Knowledge recall(const Situation& situation) {
    const std::shared_lock lock(mutex_);
    const auto found = known_.find(situation);
    return found == known_.end() ? Knowledge() : found->second;
  }

  Knowledge learn(const Situation& situation, const std::function<void(Knowledge&)>& change) {
    const std::lock_guard lock(mutex_);
    Knowledge& knowledge = known_[situation];
    change(knowledge);
    return knowledge;
  }

  std::vector<TileConfig> candidates_for(const Situation& situation) const {
    std::vector<TileConfig> candidates{situation.first};
    for (const TileConfig& config : variations_(situation.device, situation.first))
      if (std::ranges::count(candidates, config) == 0)
        candidates.push_back(config);
    return candidates;
  }

  std::optional<TileConfig> look_up(const Situation& situation, TunedLauncher launcher,
                                    const TuningOptions& options) {
    const std::vector<TileConfig> candidates = candidates_for(situation);
    const auto found =
        jit::find_choice(sealed ? *sealed : jit::exported_choices(), situation.describe(name_),
                         situation.device, has_compiler && !sealed, candidates);
    if constexpr (has_compiler)
      return found || sealed ? found : record(situation, launcher, options, candidates).load();
    else
      return found;
  }

  jit::TuningRecord record(const Situation& situation, TunedLauncher launcher,
                           const TuningOptions& options, std::span<const TileConfig> candidates) {
    // A choice was checked against kernels that another build may have changed.
    std::call_once(identified_, [&] {
      program_ = jit::build_id_of(reinterpret_cast<const void*>(launcher.call_));
    });
    std::function<void()> foreign;
    if (options.foreign_kernels)
      foreign = [&, launcher] { launcher(situation.first); };
    return {situation.describe(name_), situation.device, program_, foreign, candidates};
  }

  Tuning tune(const Stream& stream, const Situation& situation, TunedLauncher launcher,
              const TuningOptions& options, std::uint32_t now) {
    const std::vector<TileConfig> candidates = candidates_for(situation);
    Tuning result{situation.first};
    try {
      result = jit::search(stream, candidates, launcher, options, situation.describe(name_));
    } catch (const OutOfMemory&) {
      // There is no room for the copies, but the work itself may fit.
      learn(situation, [&](Knowledge& knowledge) { knowledge = {situation.first, now, now}; });
    }
    if (result.tuned) {
      jit::count({.tuned = 1});
      record(situation, launcher, options, candidates).store(result);
      learn(situation, [&](Knowledge& knowledge) { knowledge = {result.chosen, now, now}; });
    }
    return result;
  }

  struct Hash {
    std::size_t operator()(const Situation& situation) const { return situation.hash(); }
  };

  std::string name_;
  Variations variations_;
  std::optional<TileConfig> first_;
  std::once_flag identified_;
  jit::Key program_;
  std::shared_mutex mutex_;
  std::unordered_map<Situation, Knowledge, Hash> known_;
};

Autotuner::Autotuner(std::string name, std::vector<TileConfig> candidates) {
  if (candidates.empty())
    fail("autotuner '{}' has no candidates", name);
  const TileConfig first = candidates.front();
  auto all = [list = std::move(candidates)](Device, const TileConfig&) { return list; };
  impl_ = std::make_shared<Impl>(std::move(name), std::move(all), first);
}

Autotuner::Autotuner(std::string name, Variations variations) {
  if (!variations)
    fail("autotuner '{}' has no candidates", name);
  impl_ = std::make_shared<Impl>(std::move(name), std::move(variations), std::nullopt);
}

Autotuner jit::ExportedChoice::tuner(std::string name, Autotuner::Variations variations,
                                     std::vector<ExportedChoice> choices) {
  Autotuner made(std::move(name), std::move(variations));
  made.impl_->sealed = std::move(choices);
  return made;
}

Tuning Autotuner::choose(const Stream& stream, const TuningKey& key, TunedLauncher launcher,
                         const TuningOptions& options) const {
  return impl_->choose(stream, key, impl_->first(), launcher, options);
}

Tuning Autotuner::choose(const Stream& stream, const TuningKey& key, const TileConfig& first,
                         TunedLauncher launcher, const TuningOptions& options) const {
  return impl_->choose(stream, key, first, launcher, options);
}

void Autotuner::launch(const Stream& stream, const TuningKey& key, TunedLauncher launcher,
                       const TuningOptions& options) const {
  launch(stream, key, impl_->first(), launcher, options);
}

void Autotuner::launch(const Stream& stream, const TuningKey& key, const TileConfig& first,
                       TunedLauncher launcher, const TuningOptions& options) const {
  const TileConfig chosen = impl_->choose(stream, key, first, launcher, options).chosen;
  const std::uint64_t queued = jit::launch_state().queued;
  try {
    launcher(chosen);
  } catch (const CompileError&) {
    // Other strides or alignments share the key, and may need more room than those that were tried.
    if (chosen == first || jit::launch_state().queued != queued)
      throw;
    impl_->retract({stream.device(), key, first});
    launcher(first);
  }
}

} // namespace serra
