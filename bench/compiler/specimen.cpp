#include "bench/compiler/specimen.h"

#include "runtime/cuda/function.h"
#include "support/fail.h"
#include "support/gpus.h"

#include <algorithm>

namespace serra::cli {
namespace {

Workload first_segments(const std::string& name, int count) {
  Workload workload = Workload::make(name, Scale::cpu).value();
  workload.offsets.resize(std::min<i64>(count, workload.segments()) + 1);
  return workload;
}

std::string target_of(Device device) {
  return device.is_cpu() ? "cpu" : gpu_name(device.compute_capability());
}

/// The last of those with the most warps.
jit::RecordedLaunch main_launch(const std::vector<jit::RecordedLaunch>& all) {
  return *std::ranges::max_element(all.rbegin(), all.rend(), {},
                                   [](const auto& each) { return each.options.warps; });
}

} // namespace

Specimen::Specimen(Device device, const Benchmark& benchmark, const std::string& workload,
                   DType dtype, int segments, Direction direction)
    : stream(Stream::create(device)),
      job{&benchmark, first_segments(workload, segments), dtype, direction},
      problem(benchmark.make(job.workload)),
      trial(stream, job, problem, dtype == DType::f32 && !device.is_cpu()),
      launch(main_launch(jit::record_launches(stream, [&] { trial.run(); }))) {
  // They are its last three constants.
  for (std::size_t at = 0; at < launch.parameters.size(); ++at)
    if (launch.parameters[at].kind == Parameter::Kind::constant)
      tiles.push_back(std::get<Literal>(launch.arguments[at]).integer());
  tiles.erase(tiles.begin(), tiles.end() - 3);
}

Json Specimen::compile_peer(Peers& peers, std::string_view family) const {
  return peers.ask({{"do", "compile"},
                    {"path", peers.share(trial.for_peers()).string()},
                    {"family", family},
                    {"capability", stream.device().compute_capability()},
                    {"tiles", tiles},
                    {"warps", launch.options.warps},
                    {"stages", launch.options.stages}});
}

Json Specimen::describe() const {
  return {{"op", job.benchmark->name},
          {"direction", to_string(job.direction)},
          {"target", target_of(stream.device())},
          {"workload", job.workload.name},
          {"dtype", to_string(job.dtype)},
          {"width", job.workload.width},
          {"tiles", tiles},
          {"warps", launch.options.warps},
          {"stages", launch.options.stages}};
}

std::string Specimen::title() const {
  return fmt::format("{} {}, {}, {}, width {}", job.benchmark->name, to_string(job.direction),
                     target_of(stream.device()), to_string(job.dtype), job.workload.width);
}

void launch_triton(const Stream& stream, const std::string& entry, const Json& kernel, int threads,
                   jit::GridSize grid, std::vector<u64> words) {
  // Triton's kernels end in two pointers to scratch that these do not use.
  words.resize(words.size() + 2 + cuda::grid_parameter_count);
  std::vector<void*> parameters;
  parameters.reserve(words.size());
  for (u64& word : words)
    parameters.push_back(&word);
  const cuda::Function function(stream.device(), kernel.at("ptx"), entry, threads,
                                kernel.at("shared_bytes"));
  function.launch(stream, grid, parameters);
  stream.synchronize();
}

std::vector<Device> simulated_gpus(const CompilerBenchOptions& options) {
  std::vector<Device> devices;
  for (const std::string& name : choose(options.architectures, {"sm_80", "sm_90a"}, "architecture"))
    devices.push_back(Device::sim(name));
  return devices;
}

std::vector<std::string> choose(const std::vector<std::string>& chosen,
                                const std::vector<std::string>& offered, std::string_view what) {
  for (const std::string& name : chosen)
    if (std::ranges::count(offered, name) == 0)
      fail("this command has no {} '{}'; it has {}", what, name, fmt::join(offered, ", "));
  return chosen.empty() ? offered : chosen;
}

} // namespace serra::cli
