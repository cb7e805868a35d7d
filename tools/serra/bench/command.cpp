#include "tools/serra/bench/command.h"

#include "tools/serra/bench/bench.h"
#include "tools/serra/options.h"

namespace serra::cli {
namespace {

void add_options(CLI::App& command, BenchOptions& options, DeviceOptions& device) {
  device.add_all(command);
  command.add_option("--op", options.operators, "attention, softmax or matmul")->delimiter(',');
  command.add_option("--workload", options.workloads, "short, uniform, skewed, long or square")
      ->delimiter(',');
  const auto set_dtypes = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names)
      options.dtypes.push_back(float_types.at(name));
  };
  command
      .add_option_function<std::vector<std::string>>("--dtype", set_dtypes, "By default f32,bf16")
      ->delimiter(',')
      ->check(CLI::IsMember(float_types));
  command.add_flag("--small", options.small, "Shrink the workloads, as the simulator always does");
  command.add_option("--rounds", options.rounds, "How many turns each contestant takes")
      ->check(at_least_one)
      ->capture_default_str();
  command.add_option("--peers", options.python, "A Python with PyTorch, to run the peers")
      ->type_name("PYTHON");
  command.add_flag("--json", options.json, "Print one JSON object a line");
}

} // namespace

std::function<ExitStatus()> add_bench(CLI::App& command) {
  const auto state = std::make_shared<std::pair<BenchOptions, DeviceOptions>>();
  add_options(command, state->first, state->second);
  return [state] {
    state->first.device = state->second.open();
    return bench(state->first);
  };
}

} // namespace serra::cli
