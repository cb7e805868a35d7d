#include "jit/lib/autotune/search.h"

#include "jit/lib/autotune/difference.h"
#include "jit/lib/autotune/sandbox.h"
#include "jit/lib/settings.h"
#include "runtime/lib/layout.h"
#include "serra/jit/estimate.h"

#include "support/fail.h"

#include <algorithm>
#include <atomic>
#include <fmt/core.h>
#include <future>

namespace serra::jit {
namespace {

using Verdict = TuningTrial::Verdict;

/// Rounds go on past the least while they have taken under this long in all.
constexpr int least_rounds = 5, most_rounds = 31;
constexpr double enough_ms = 300;
/// From the second round on, a candidate whose best is this many times the leader's is let go.
constexpr double hopeless_ratio = 1.6;
/// A smaller gain is noise, and the default is the better tested.
constexpr double least_gain = 1.03;

/// Tells the observer of autotune.h how far one tuning has come.
class Progress {
public:
  explicit Progress(std::string subject) : subject_(std::move(subject)) {}

  void begin(std::string_view stage, std::size_t total) {
    stage_ = stage;
    done_ = 0;
    total_ = static_cast<int>(total);
  }

  /// Any thread may call it.
  void step() {
    constexpr double seconds_between_lines = 2;
    const std::lock_guard lock(mutex_);
    const TuningProgress now{subject_, stage_, ++done_, total_, milliseconds_since(start_) / 1e3};
    if (const auto observer = settings().tuning_observer) {
      observer(now);
    } else if (now.seconds - last_line_ >= seconds_between_lines) {
      last_line_ = now.seconds;
      const std::string line = fmt::format("serra: tuning {}: {} {} of {}, after {:.0f} s\n",
                                           subject_, stage_, done_, total_, now.seconds);
      std::fputs(line.c_str(), stderr);
    }
  }

private:
  std::string subject_;
  std::string_view stage_;
  int done_ = 0, total_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double last_line_ = 0;
  std::mutex mutex_;
};

struct Candidate {
  bool in_race() const { return trial.verdict == Verdict::measured; }
  void drop(Verdict verdict, std::string reason) {
    trial.verdict = verdict;
    trial.reason = std::move(reason);
    launches.clear();
  }

  TuningTrial trial;
  std::vector<RecordedLaunch> launches = {};
  /// One for each tensor of the launches, in order: whether the launcher did not allocate it.
  std::vector<bool> callers = {};
  std::vector<Use> uses = {};
  int spill_bytes = 0;
  std::vector<double> times = {};
};

std::vector<Tensor> tensors_of(std::vector<RecordedLaunch>& launches) {
  std::vector<Tensor> tensors;
  for (RecordedLaunch& launch : launches)
    launch.for_each_tensor([&](const Tensor& tensor, bool) { tensors.push_back(tensor); });
  return tensors;
}

bool same_view(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

class Search {
public:
  Search(const Stream& stream, const TuningOptions& options, std::string subject)
      : stream_(stream), options_(options), progress_(std::move(subject)) {}

  Tuning run(std::span<const TileConfig> configs, TunedLauncher launcher) {
    for (const TileConfig& config : configs)
      candidates_.push_back({{config}});
    for (Candidate& candidate : candidates_)
      attempt(candidate, [&] { record(candidate, launcher); });
    if (candidates_.front().launches.empty())
      return {configs.front()};
    compile_all();
    isolate();
    check_all();
    if (!simulated())
      time_all();

    Tuning result{winner().trial.config, true};
    for (const Candidate& candidate : candidates_)
      result.trials.push_back(candidate.trial);
    return result;
  }

private:
  bool simulated() const { return stream_.device().kind() == DeviceKind::sim; }

  void attempt(Candidate& candidate, const std::function<void()>& step) const {
    try {
      if (candidate.in_race())
        step();
    } catch (const Error& error) {
      if (&candidate == &candidates_.front())
        throw;
      // A fault on a GPU has ruined its context, which this reports.
      stream_.synchronize();
      candidate.drop(Verdict::does_not_fit, error.what());
    }
  }

  /// What the launcher allocates differs between two calls whose launches are both alive.
  void record(Candidate& candidate, TunedLauncher launcher) {
    const auto work = [&] { launcher(candidate.trial.config); };
    candidate.launches = record_launches(stream_, work);
    std::vector<RecordedLaunch> again = record_launches(stream_, work);
    const std::vector<Tensor> repeated = tensors_of(again);
    for (const Tensor& tensor : tensors_of(candidate.launches)) {
      const std::size_t position = candidate.callers.size();
      candidate.callers.push_back(position < repeated.size() &&
                                  same_view(tensor, repeated[position]));
      originals_.push_back(tensor);
    }
  }

  static void compile(Candidate& candidate) {
    for (RecordedLaunch& launch : candidate.launches) {
      const VariantFacts facts = launch.compile(launch);
      candidate.spill_bytes += facts.assembly->resources().value_or(Resources()).spill_store_bytes;
      auto access = facts.accesses.begin();
      launch.for_each_tensor([&](Tensor& tensor, bool is_pointer) {
        candidate.uses.push_back({&tensor, *access++, is_pointer});
      });
    }
  }

  void compile_all() {
    progress_.begin("compiling", candidates_.size());
    std::atomic<std::size_t> next = 0;
    const auto work = [&] {
      for (std::size_t index = 0; (index = next++) < candidates_.size(); progress_.step())
        attempt(candidates_[index], [&] { compile(candidates_[index]); });
    };
    std::vector<std::future<void>> helpers;
    while (helpers.size() + 1 < std::min<std::size_t>(cpu_threads(), candidates_.size()))
      helpers.push_back(std::async(std::launch::async, work));
    work();
    for (std::future<void>& helper : helpers)
      helper.get();
  }

  /// Moves the launches into the sandbox, and finds the outputs and their tolerance.
  void isolate() {
    std::vector<Use> uses;
    std::vector<const Tensor*> outputs;
    double tolerance = 1e-4;
    for (const Candidate& candidate : candidates_) {
      if (!candidate.in_race())
        continue;
      if (std::ranges::any_of(candidate.launches, [](auto& l) { return l.options.allow_tf32; }))
        tolerance = std::max(tolerance, 5e-3);
      for (std::size_t position = 0; position < candidate.uses.size(); ++position) {
        const Use& use = uses.emplace_back(candidate.uses[position]);
        const Tensor& tensor = *use.tensor;
        if (use.access.may_hold_addresses)
          fail("a kernel that writes through pointer_at cannot be tuned, as its trials would "
               "change the caller's memory");
        const DType dtype = tensor.dtype();
        tolerance = std::max(tolerance, dtype == DType::bf16  ? 4e-2
                                        : dtype == DType::f16 ? 5e-3
                                                              : 0);
        if (use.access.writes && candidate.callers[position] &&
            std::ranges::none_of(options_.scratch, [&](auto& s) { return overlaps(s, tensor); }) &&
            std::ranges::none_of(outputs, [&](auto* known) { return same_view(*known, tensor); }))
          outputs.push_back(&tensor);
      }
    }
    tolerance_ = options_.tolerance < 0 ? tolerance : options_.tolerance;
    sandbox_.emplace(stream_, uses);
    for (const Tensor* output : outputs)
      outputs_.push_back(*output);
  }

  void replay(const Candidate& candidate) const {
    for (const RecordedLaunch& launch : candidate.launches)
      launch.replay(stream_);
  }

  void check(Candidate& candidate, std::vector<Tensor>& expected) const {
    sandbox_->poison();
    stream_.synchronize();
    if (simulated())
      for (const TimeEstimate& launch : estimate_times([&] { replay(candidate); }))
        candidate.trial.estimated_us += launch.microseconds;
    else
      replay(candidate);
    stream_.synchronize();
    if (outputs_.empty() && &candidate != &candidates_.front())
      return candidate.drop(
          Verdict::differs,
          "it writes no tensor that outlives the launcher, so it cannot be checked");
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      const Tensor found = host_copy(stream_, outputs_[index]);
      if (&candidate == &candidates_.front())
        expected.push_back(found);
      else if (std::string why = find_difference(found, expected[index], tolerance_); !why.empty())
        return candidate.drop(Verdict::differs, std::move(why));
    }
  }

  void check_all() {
    progress_.begin("checking", candidates_.size());
    std::vector<Tensor> expected;
    for (Candidate& candidate : candidates_) {
      attempt(candidate, [&] { check(candidate, expected); });
      progress_.step();
    }
  }

  /// Candidates take turns, so that a change in the machine's load falls on all of them.
  void time_all() {
    progress_.begin("timing", least_rounds);
    double spent = 0, leader = std::numeric_limits<double>::infinity();
    for (int round = 0; round < least_rounds || (round < most_rounds && spent < enough_ms);
         ++round) {
      for (Candidate& candidate : candidates_) {
        if (!candidate.in_race() || (round >= 2 && candidate.times[0] > hopeless_ratio * leader))
          continue;
        sandbox_->restore();
        const Event start = stream_.record();
        replay(candidate);
        const double time = stream_.record().milliseconds_since(start);
        std::vector<double>& times = candidate.times;
        times.insert(std::ranges::upper_bound(times, time), time);
        candidate.trial.milliseconds = times[(times.size() - 1) / 2];
        leader = std::min(leader, time);
        spent += time;
      }
      if (round < least_rounds)
        progress_.step();
    }
  }

  const Candidate& winner() const {
    // The simulator runs PTX, so an estimate sees spills only in a main loop.
    const auto cost = [&](const Candidate& candidate) {
      const bool is_default = &candidate == &candidates_.front();
      const double figure =
          simulated() ? candidate.trial.estimated_us : candidate.trial.milliseconds;
      return std::tuple(!candidate.in_race(), simulated() && candidate.spill_bytes > 0,
                        is_default ? figure / least_gain : figure);
    };
    return *std::ranges::min_element(candidates_, {}, cost);
  }

  const Stream& stream_;
  const TuningOptions& options_;
  Progress progress_;
  std::vector<Candidate> candidates_;
  /// Keeps alive what the sandbox copies from.
  std::vector<Tensor> originals_;
  std::optional<Sandbox> sandbox_;
  /// In the sandbox.
  std::vector<Tensor> outputs_;
  double tolerance_ = 0;
};

} // namespace

Tuning search(const Stream& stream, std::span<const TileConfig> candidates, TunedLauncher launcher,
              const TuningOptions& options, std::string subject) {
  return Search(stream, options, std::move(subject)).run(candidates, launcher);
}

} // namespace serra::jit
