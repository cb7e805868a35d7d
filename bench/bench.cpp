// serra bench: Serra and its peers take turns on the same inputs, once each has been checked.

#include "bench/bench.h"

#include "bench/limits.h"
#include "bench/peers.h"
#include "support/fail.h"
#include "tools/serra/timing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <thread>

namespace serra::cli {
namespace {

/// A turn repeats a short call for about this long, so that its median is of warm calls.
constexpr double cpu_turn_ms = 100, gpu_turn_ms = 20;
constexpr int most_calls = 200;
/// Idle worker threads spin for a while, and would take cores from the next contestant.
constexpr auto pause_between_turns = std::chrono::milliseconds(30);
/// A form this many times slower than another of its family gets no second turn.
constexpr double hopeless_ratio = 3;
/// Nor does a peer whose call takes this long.
constexpr double slow_ms = 1000;
/// The checked call is cold, so it stands for a turn only if it is far slower than either.
constexpr double cold_ratio = 10;
/// Peers need several times as much again.
constexpr double cpu_gigabytes = 3, gpu_gigabytes = 20;
/// A larger copy than this many caches is no slower.
constexpr double most_copied_caches = 8;

bool is_chosen(const std::vector<std::string>& chosen, std::string_view name) {
  return chosen.empty() || std::ranges::find(chosen, name) != chosen.end();
}

void require_known(const BenchOptions& options) {
  std::vector<std::string_view> names;
  std::vector<std::string> workloads;
  for (const Benchmark& benchmark : benchmarks()) {
    names.push_back(benchmark.name);
    for (const std::string& name : benchmark.workloads())
      if (std::ranges::count(workloads, name) == 0)
        workloads.push_back(name);
  }
  for (const std::string& name : options.operators)
    if (!std::ranges::count(names, name) && !std::ranges::count(benchmarks(), name, &Benchmark::op))
      fail("there is no benchmark '{}'; there are {}", name, fmt::join(names, ", "));
  for (const std::string& name : options.workloads)
    if (!is_chosen(workloads, name))
      fail("there is no workload '{}'; there are {}", name, fmt::join(workloads, ", "));
}

void outgrow_cache(Job& job, Device device) {
  const double caches = useful_work(job, job.benchmark->make(job.workload)) / cache_bytes(device);
  job.workload = job.workload.repeated(
      static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(std::ceil(2 / caches)))));
}

void add_jobs(std::vector<Job>& jobs, const BenchOptions& options, const Benchmark& benchmark,
              const Workload& workload) {
  const auto dtypes = benchmark.only_dtype     ? std::vector{*benchmark.only_dtype}
                      : options.dtypes.empty() ? std::vector{DType::f32, DType::bf16}
                                               : options.dtypes;
  for (const DType dtype : dtypes)
    for (const Direction direction : {Direction::forward, Direction::backward}) {
      if (!is_chosen(options.directions, to_string(direction)) ||
          (direction == Direction::backward &&
           (benchmark.for_inference || !find_operator(benchmark.op).backward)))
        continue;
      jobs.push_back({&benchmark, workload, dtype, direction});
      if (options.beyond_cache)
        outgrow_cache(jobs.back(), options.device);
    }
}

std::vector<Job> plan(const BenchOptions& options) {
  require_known(options);
  const DeviceKind kind = options.device.kind();
  const Scale scale = options.small || kind == DeviceKind::sim ? Scale::small
                      : kind == DeviceKind::cpu                ? Scale::cpu
                                                               : Scale::gpu;
  if (options.beyond_cache && kind == DeviceKind::sim)
    fail("--beyond-cache needs a real device");
  std::vector<Job> jobs;
  for (const Benchmark& benchmark : benchmarks()) {
    const bool chosen =
        is_chosen(options.operators, benchmark.name) || is_chosen(options.operators, benchmark.op);
    if (!chosen || (options.beyond_cache && benchmark.bound != Bound::memory))
      continue;
    for (const std::string& name : benchmark.workloads())
      if (const auto workload =
              is_chosen(options.workloads, name) ? Workload::make(name, scale) : std::nullopt)
        add_jobs(jobs, options, benchmark, *workload);
  }
  if (jobs.empty())
    fail("none of these operators runs one of these workloads in this direction on {}",
         to_string(options.device));
  return jobs;
}

/// One job from its inputs to its measurement.
class Contest {
public:
  Contest(const Stream& stream, const Problem& problem, Peers* peers, Measurement& result)
      : stream_(stream), peers_(peers), trial_(stream, result.job, problem, result.allow_tf32),
        result_(result) {}

  /// Runs each contestant once, and tells whether Serra is right.
  bool check(const std::vector<std::string>& families) {
    result_.contestants = {{"Serra", trial_.check()}};
    result_.segments_checked = trial_.segments_checked();
    result_.rows_checked = trial_.rows_checked();
    result_.tolerance = trial_.tolerance();
    if (peers_)
      std::ranges::move(peers_->load(trial_.for_peers(), families),
                        std::back_inserter(result_.contestants));
    for (Contestant& contestant : result_.contestants) {
      if (contestant.error > trial_.tolerance())
        contestant.remark = "WRONG, so not timed";
      else if (contestant.check_ms >
               std::clamp(cold_ratio * quickest_check(contestant), slow_ms, cold_ratio * slow_ms))
        contestant.milliseconds = {contestant.check_ms};
    }
    return result_.contestants.front().remark.empty();
  }

  void play_round() {
    for (Contestant& contestant : result_.contestants)
      if (contestant.remark.empty() && deserves_turn(contestant))
        take_turn(contestant);
    measure_limit();
    if (on_cpu())
      result_.core_shares.push_back(measure_core_share());
  }

private:
  bool on_cpu() const { return stream_.device().is_cpu(); }
  bool is_serra(const Contestant& contestant) const {
    return &contestant == &result_.contestants.front();
  }

  static bool are_rivals(const Contestant& a, const Contestant& b) {
    return a.name.starts_with("FBGEMM") == b.name.starts_with("FBGEMM");
  }

  double quickest_check(const Contestant& contestant) const {
    double quickest = contestant.check_ms;
    for (const Contestant& other : std::span(result_.contestants).subspan(1))
      if (other.remark.empty() && are_rivals(other, contestant))
        quickest = std::min(quickest, other.check_ms);
    return quickest;
  }

  bool deserves_turn(const Contestant& contestant) const {
    if (is_serra(contestant) || contestant.milliseconds.empty())
      return true;
    double bar = slow_ms;
    for (const Contestant& other : std::span(result_.contestants).subspan(1))
      if (!other.milliseconds.empty() && are_rivals(other, contestant))
        bar = std::min(bar, hopeless_ratio * median(other.milliseconds));
    return median(contestant.milliseconds) <= bar;
  }

  std::optional<double> time(const Contestant& contestant, int calls) const {
    return is_serra(contestant) ? median(time_calls(stream_, calls, [&] { trial_.run(); }))
                                : peers_->time(contestant.name, calls);
  }

  void pause() const {
    if (on_cpu())
      std::this_thread::sleep_for(pause_between_turns);
  }

  void take_turn(Contestant& contestant) const {
    pause();
    std::optional<double> taken = time(contestant, 1);
    const double turn_ms = on_cpu() ? cpu_turn_ms : gpu_turn_ms;
    if (taken && *taken <= turn_ms)
      taken = time(contestant, static_cast<int>(std::min<double>(turn_ms / *taken, most_calls)));
    if (taken)
      return contestant.milliseconds.push_back(*taken);
    contestant.remark = Peers::crashed;
    contestant.milliseconds.clear();
  }

  void measure_limit() {
    pause();
    const auto record = [&](const char* name, double rate) {
      result_.limit_name = name;
      result_.limit = std::max(result_.limit, rate);
    };
    const double copied =
        std::min(result_.work, most_copied_caches * cache_bytes(stream_.device()));
    if (result_.job.benchmark->bound == Bound::memory)
      record("copy bandwidth", measure_copy_bandwidth(stream_, static_cast<std::size_t>(copied)));
    else if (on_cpu())
      record("f32 FMA peak", measure_fma_peak());
    else if (peers_)
      record("cuBLAS rate", peers_->ask({{"do", "matmul_rate"}}));
  }

  Stream stream_;
  Peers* peers_;
  Trial trial_;
  Measurement& result_;
};

/// Tells whether Serra was right, or not run.
bool play(const Stream& stream, const Job& job, const BenchOptions& options, Peers* peers,
          Report& report) {
  const Device device = stream.device();
  const Problem problem = job.benchmark->make(job.workload);
  const double work = useful_work(job, problem);
  Measurement result{.job = job,
                     // As PyTorch users run f32 on a GPU, and as FBGEMM does by default.
                     .allow_tf32 = job.dtype == DType::f32 && !device.is_cpu() &&
                                   find_operator(job.benchmark->op).schema.find("allow_tf32"),
                     .work = work,
                     .beyond_cache = work > cache_bytes(device)};

  const double gigabytes = footprint(job, problem) / 1e9;
  const double most = options.most_gigabytes > 0 ? options.most_gigabytes
                      : device.is_cpu()          ? cpu_gigabytes
                                                 : gpu_gigabytes;
  bool right = true;
  if (gigabytes > most) {
    result.contestants = {
        {.name = "Serra",
         .remark = fmt::format("Not run: its tensors take {:.3g} GB, and --memory is {:g}.",
                               gigabytes, most)}};
  } else {
    Contest contest(stream, problem, peers, result);
    right = contest.check(options.families);
    if (right && device.kind() != DeviceKind::sim)
      for (int round = 0; round < options.rounds; ++round)
        contest.play_round();
  }
  report.add(result.record());
  return right;
}

} // namespace

ExitStatus bench(const BenchOptions& options) {
  const std::vector<Job> jobs = plan(options);
  Report report(options.report);
  const Stream stream = Stream::create(options.device);
  const auto peers =
      options.python.empty() ? nullptr : std::make_unique<Peers>(options.python, options.device);

  report.start(options.device, peers ? peers->versions() : "");
  ExitStatus status = success;
  for (const Job& job : jobs)
    if (!play(stream, job, options, peers.get(), report))
      status = mismatch;
  report.finish();
  return status;
}

} // namespace serra::cli
