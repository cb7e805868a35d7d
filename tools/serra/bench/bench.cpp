// serra bench: Serra and its peers take turns on the same inputs, once each has been checked.

#include "tools/serra/bench/bench.h"

#include "runtime/lib/fail.h"
#include "tools/serra/bench/limits.h"
#include "tools/serra/bench/peers.h"
#include "tools/serra/bench/problem.h"
#include "tools/serra/call.h"
#include "tools/serra/compare.h"
#include "tools/serra/timing.h"

#include <algorithm>
#include <limits>
#include <thread>

namespace serra::cli {
namespace {

/// A turn repeats a short call for about this long, so that its median is of warm calls.
constexpr double turn_ms = 100;
constexpr int most_calls = 200;
/// Idle worker threads spin for a while, and would take cores from the next contestant.
constexpr auto pause_between_turns = std::chrono::milliseconds(30);
/// A peer this many times slower than another cannot be the fastest, and gets no second turn.
constexpr double hopeless_ratio = 3;

struct Job {
  const Benchmark& benchmark;
  Workload workload;
  DType dtype;
};

bool is_chosen(const std::vector<std::string>& chosen, std::string_view name) {
  return chosen.empty() || std::ranges::find(chosen, name) != chosen.end();
}

void require_known(const std::vector<std::string>& chosen, const std::vector<std::string>& known,
                   std::string_view what) {
  for (const std::string& name : chosen)
    if (!is_chosen(known, name))
      fail("there is no {} '{}'; there are {}", what, name, fmt::join(known, ", "));
}

std::vector<Job> plan(const BenchOptions& options) {
  const DeviceKind kind = options.device.kind();
  const Scale scale = options.small || kind == DeviceKind::sim ? Scale::small
                      : kind == DeviceKind::cpu                ? Scale::cpu
                                                               : Scale::gpu;
  const auto dtypes =
      options.dtypes.empty() ? std::vector{DType::f32, DType::bf16} : options.dtypes;
  std::vector<std::string> operators;
  std::vector<std::string> workloads;
  std::vector<Job> jobs;
  for (const Benchmark& benchmark : benchmarks()) {
    operators.emplace_back(benchmark.name);
    for (const std::string& name : benchmark.workloads()) {
      if (std::ranges::find(workloads, name) == workloads.end())
        workloads.push_back(name);
      if (!is_chosen(options.operators, benchmark.name) || !is_chosen(options.workloads, name))
        continue;
      if (const auto workload = Workload::make(name, scale))
        for (const DType dtype : dtypes)
          jobs.push_back({benchmark, *workload, dtype});
    }
  }
  require_known(options.operators, operators, "benchmark");
  require_known(options.workloads, workloads, "workload");
  if (jobs.empty())
    fail("none of these operators runs one of these workloads on {}", to_string(options.device));
  return jobs;
}

/// One job from its inputs to its measurement.
class Contest {
public:
  Contest(const Stream& stream, const Job& job, Peers* peers)
      : stream_(stream), job_(job), peers_(peers),
        // As PyTorch users run f32 on a GPU, and as FBGEMM does by default.
        allow_tf32_(job.dtype == DType::f32 && !stream.device().is_cpu() &&
                    !job.benchmark.memory_bound),
        problem_(job.benchmark.make(job.workload, job.dtype, allow_tf32_)),
        input_(Case::of(stream, find_operator(problem_.file.metadata.at("op")), problem_.file)),
        call_(stream, input_), rows_(rows_to_check(job.workload)),
        result_{.benchmark = std::string(job.benchmark.name),
                .workload = job.workload.name,
                .dtype = job.dtype,
                .allow_tf32 = allow_tf32_,
                .segments = job.workload.segments(),
                .rows = job.workload.rows(),
                .width = job.workload.width,
                .rows_checked = rows_.size(),
                .tolerance = input_.tolerance,
                .memory_bound = job.benchmark.memory_bound,
                .work = problem_.work} {}

  const Measurement& result() const { return result_; }

  /// Runs each contestant once, and tells whether Serra is right.
  bool check() {
    call_.forward();
    const Tensor output = call_.results().at("out.0");
    std::vector<double> actual;
    std::vector<double> expected;
    const auto append = [](std::vector<double>& list, const std::vector<double>& row) {
      list.insert(list.end(), row.begin(), row.end());
    };
    for (const std::int64_t row : rows_) {
      append(actual, output.select(0, row).to_doubles());
      append(expected, job_.benchmark.reference(job_.workload, problem_.file, row));
    }
    const Dims shape{std::ssize(rows_), job_.workload.width};
    result_.contestants = {{"Serra", compare(actual, expected, shape, input_.tolerance).error}};

    if (peers_) {
      TensorFile file = problem_.file;
      file.tensors["rows"] = Tensor::from_vector(Device::cpu(), rows_);
      file.tensors["expected"] = Tensor::from_doubles(Device::cpu(), DType::f32, shape, expected);
      std::ranges::move(peers_->load(file), std::back_inserter(result_.contestants));
    }
    for (Contestant& contestant : result_.contestants)
      if (contestant.error > input_.tolerance)
        contestant.remark = "WRONG, so not timed";
    return result_.contestants.front().remark.empty();
  }

  void play_round() {
    double best_peer = std::numeric_limits<double>::infinity();
    for (const Contestant& peer : std::span(result_.contestants).subspan(1))
      if (!peer.milliseconds.empty())
        best_peer = std::min(best_peer, median(peer.milliseconds));
    for (Contestant& contestant : result_.contestants) {
      const bool hopeless = !is_serra(contestant) && !contestant.milliseconds.empty() &&
                            median(contestant.milliseconds) > hopeless_ratio * best_peer;
      if (contestant.remark.empty() && !hopeless)
        take_turn(contestant);
    }
    measure_limit();
    if (stream_.device().is_cpu())
      result_.core_shares.push_back(measure_core_share());
  }

private:
  bool is_serra(const Contestant& contestant) const {
    return &contestant == &result_.contestants.front();
  }

  double time(const Contestant& contestant, int calls) const {
    return is_serra(contestant) ? median(time_calls(stream_, calls, [&] { call_.forward(); }))
                                : peers_->time(contestant.name, calls);
  }

  void take_turn(Contestant& contestant) const {
    std::this_thread::sleep_for(pause_between_turns);
    const double first = time(contestant, 1);
    const int calls = static_cast<int>(std::min<double>(turn_ms / first, most_calls));
    contestant.milliseconds.push_back(calls == 0 ? first : time(contestant, calls));
  }

  void measure_limit() {
    std::this_thread::sleep_for(pause_between_turns);
    const auto record = [&](const char* name, double rate) {
      result_.limit_name = name;
      result_.limit = std::max(result_.limit, rate);
    };
    if (result_.memory_bound)
      record("copy bandwidth", measure_copy_bandwidth(stream_, result_.work));
    else if (stream_.device().is_cpu())
      record("f32 FMA peak", measure_fma_peak());
    else if (peers_)
      record("cuBLAS rate", peers_->measure_matmul_rate());
  }

  Stream stream_;
  const Job& job_;
  Peers* peers_;
  bool allow_tf32_;
  Problem problem_;
  Case input_;
  Call call_;
  std::vector<std::int64_t> rows_;
  Measurement result_;
};

} // namespace

ExitStatus bench(const BenchOptions& options) {
  const std::vector<Job> jobs = plan(options);
  const Stream stream = Stream::create(options.device);
  const auto peers =
      options.python.empty() ? nullptr : std::make_unique<Peers>(options.python, options.device);
  const int rounds = options.device.kind() == DeviceKind::sim ? 0 : options.rounds;

  const Report report(options.device, peers ? peers->versions() : "", options.json);
  ExitStatus status = success;
  for (const Job& job : jobs) {
    Contest contest(stream, job, peers.get());
    if (contest.check())
      for (int round = 0; round < rounds; ++round)
        contest.play_round();
    else
      status = mismatch;
    report.add(contest.result());
  }
  report.finish();
  return status;
}

} // namespace serra::cli
