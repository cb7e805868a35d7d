// serra bench estimate: the simulator runs a part of a GPU's workload, and its counts are scaled
// up.

#include "bench/compiler/specimen.h"
#include "jit/lib/estimate/model.h"
#include "support/fail.h"
#include "support/gpus.h"
#include "tools/serra/table.h"
#include "tools/serra/timing.h"

#include <algorithm>

namespace serra::cli {
namespace {

/// Enough segments of one head for their lengths to be typical, or a row of tiles of a dense one.
Workload sample_of(const Benchmark& benchmark, Workload workload) {
  constexpr i64 enough_scores = 1 << 23, most_segments = 512, dense_rows = 128;
  if (benchmark.workloads == Workload::dense_names)
    workload.offsets.back() = dense_rows;
  if (benchmark.workloads != Workload::jagged_names)
    return workload;
  i64 count = 0;
  for (i64 scores = 0; scores < enough_scores && count < most_segments; ++count)
    scores += workload.length(count) * workload.length(count);
  workload.offsets.resize(count + 1);
  workload.heads = 1;
  return workload;
}

Json describe(const jit::ModelledLaunch& launch) {
  const TimeEstimate estimate = jit::estimate(launch);
  const jit::TripCycles& trip = launch.residency.trip;
  return {{"name", launch.kernel},
          {"estimated_us", estimate.microseconds},
          {"bound", estimate.bound},
          {"trip_cycles",
           {{"replayed", trip.replayed},
            {"tensor", trip.tensor},
            {"special", trip.special},
            {"issue", trip.issue},
            {"shared", trip.shared}}}};
}

Json estimate(const Job& job, Device device) {
  Job part = job;
  part.workload = sample_of(*job.benchmark, job.workload);
  const Problem whole = job.benchmark->make(job.workload);
  const Problem sample = job.benchmark->make(part.workload);
  const double work = useful_work(job, whole), more = work / useful_work(part, sample);
  const double rows =
      static_cast<double>(job.workload.rows()) / static_cast<double>(part.workload.rows());
  const Trial trial(Stream::create(device), part, sample, job.dtype == DType::f32);

  Json kernels = Json::array();
  double microseconds = 0, multiply_adds = 0;
  for (jit::ModelledLaunch launch : jit::model_launches([&] { trial.run(); })) {
    jit::LaunchWork& all = launch.work;
    for (double* count :
         {&all.multiply_adds, &all.warp_instructions, &all.bank_conflicts, &all.moved_bytes})
      *count *= more;
    all.programs *= rows;
    all.longest_share /= more;
    all.memory_bytes = std::min(all.memory_bytes * rows, footprint(job, whole));
    kernels.push_back(describe(launch));
    microseconds += kernels.back()["estimated_us"].get<double>();
    multiply_adds += all.multiply_adds;
  }
  Json record{{"op", job.benchmark->name},
              {"workload", job.workload.name},
              {"direction", to_string(job.direction)},
              {"target", gpu_name(device.compute_capability())},
              {"kernels", kernels},
              {"estimated_us", microseconds}};
  if (job.benchmark->bound == Bound::memory) {
    record["bytes"] = work;
    return record;
  }
  // Published rates count the backward pass of attention as five products.
  const bool is_attention = whole.inputs.size() >= 3;
  const double flop = work * (is_attention && job.direction == Direction::backward ? 1.25 : 1);
  record["flop"] = flop;
  if (multiply_adds > 0)
    record["useful_share"] = flop / 2 / multiply_adds;
  return record;
}

double measure(const Job& job) {
  constexpr int calls = 10;
  const Stream stream = Stream::create(Device::cuda());
  const Problem problem = job.benchmark->make(job.workload);
  const Trial trial(stream, job, problem, job.dtype == DType::f32);
  trial.forward();
  trial.run();
  return 1e3 * median(time_calls(stream, calls, [&] { trial.run(); }));
}

Row row_of(const Json& record) {
  const auto rate = [&](const char* time) -> std::string {
    if (!record.contains(time))
      return "not measured";
    const double microseconds = record[time];
    return record.contains("flop")
               ? fmt::format("{:.0f} µs, {:.0f} TFLOP/s", microseconds,
                             record["flop"].get<double>() / microseconds / 1e6)
               : fmt::format("{:.0f} µs, {:.0f} GB/s", microseconds,
                             record["bytes"].get<double>() / microseconds / 1e3);
  };
  const Json& longest = *std::ranges::max_element(
      record["kernels"].get_ref<const Json::array_t&>(), {},
      [](const Json& kernel) { return kernel["estimated_us"].get<double>(); });
  const auto text = [&](const char* field) { return record[field].get<std::string>(); };
  return {
      fmt::format("{} {}, {}, {}", text("op"), text("direction"), text("workload"), text("target")),
      rate("estimated_us"), rate("measured_us"),
      record.contains("useful_share")
          ? fmt::format("{:.0f}%", 100 * record["useful_share"].get<double>())
          : "",
      longest["bound"]};
}

std::vector<Job> jobs_of(const CompilerBenchOptions& options) {
  std::vector<std::string> names;
  for (const Benchmark& benchmark : benchmarks())
    names.emplace_back(benchmark.name);
  const std::vector<std::string> usual{"jagged_attention", "hstu", "matmul", "decode"};
  const auto lengths =
      choose(options.workloads.empty() ? std::vector<std::string>{"long"} : options.workloads,
             Workload::jagged_names(), "workload");
  const auto directions = choose(options.directions, {"forward", "backward"}, "direction");
  std::vector<Job> jobs;
  for (const std::string& name :
       choose(options.operators.empty() ? usual : options.operators, names, "op")) {
    const Benchmark& benchmark = find_benchmark(name);
    const bool has_gradient = !benchmark.for_inference && find_operator(benchmark.op).backward;
    for (const std::string& workload :
         benchmark.workloads == Workload::jagged_names ? lengths : benchmark.workloads())
      for (const Direction direction : {Direction::forward, Direction::backward})
        if (std::ranges::count(directions, to_string(direction)) > 0 &&
            (direction == Direction::forward || has_gradient))
          jobs.push_back({&benchmark, Workload::make(workload, Scale::gpu).value(),
                          benchmark.only_dtype.value_or(options.dtype), direction});
  }
  return jobs;
}

} // namespace

ExitStatus bench_estimate(const CompilerBenchOptions& options) {
  const std::vector<Device> devices =
      options.architectures.empty() ? std::vector{Device::sim("sm_90a")} : simulated_gpus(options);
  std::vector<Row> rows{{"", "estimate", "measurement", "useful products"}};
  for (const Job& job : jobs_of(options))
    for (const Device device : devices) {
      Json record = estimate(job, device);
      if (options.measure)
        record["measured_us"] = measure(job);
      rows.push_back(row_of(record));
      if (options.json)
        print_json(record);
    }
  if (!options.json)
    print_table(rows);
  return success;
}

} // namespace serra::cli
