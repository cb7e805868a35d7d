// The command line of `serra bench`.

#include "bench/bench.h"
#include "bench/compiler/commands.h"
#include "bench/dlrm.h"
#include "bench/embedding/benchmarks.h"
#include "bench/sentences/bench.h"
#include "tools/serra/options.h"

namespace serra::cli {
namespace {

void add_output_options(CLI::App& command, ReportOptions& options) {
  command.add_flag("--json", options.json, "Print one JSON object a line");
  command.add_option("--chart", options.chart, "Draw the summary as SVG")->type_name("FILE");
}

void add_options(CLI::App& command, BenchOptions& options) {
  const auto add_list = [&](const char* name, std::vector<std::string>& list, const char* help) {
    return command.add_option(name, list, help)->delimiter(',');
  };
  std::string names;
  for (const Benchmark& benchmark : benchmarks())
    names.append(benchmark.name).append(", ");
  add_list("--op", options.operators, (names + "or a name in the registry").c_str());
  add_list("--workload", options.workloads, "short, uniform, skewed, long or square");
  add_list("--direction", options.directions, "By default both; forward for --op with --json")
      ->check(CLI::IsMember({"forward", "backward"}));
  const auto set_dtypes = [&](const std::vector<std::string>& dtypes) {
    for (const std::string& name : dtypes)
      options.dtypes.push_back(float_types.at(name));
  };
  command
      .add_option_function<std::vector<std::string>>("--dtype", set_dtypes, "By default f32,bf16")
      ->delimiter(',')
      ->check(CLI::IsMember(float_types));
  command.add_flag("--small", options.small, "Shrink the workloads, as the simulator always does");
  command.add_flag("--beyond-cache", options.beyond_cache,
                   "Run the memory-bound operators, on batches that outgrow the cache");
  command.add_option("--rounds", options.rounds, "How many turns each contestant takes")
      ->check(at_least_one)
      ->capture_default_str();
  command.add_option("--memory", options.most_gigabytes, "Skip a job whose tensors take more")
      ->type_name("GB")
      ->check(CLI::PositiveNumber);
  CLI::Option* peers =
      command.add_option("--peers", options.python, "A Python with PyTorch, to run the peers")
          ->type_name("PYTHON");
  add_list("--against", options.families, "Run only these peers")
      ->check(CLI::IsMember({"FBGEMM", "PyTorch", "Triton"}, CLI::ignore_case))
      ->needs(peers);
  add_output_options(command, options.report);
  command.get_option("--chart")->needs(peers);
  command.add_option("--save", options.report.save, "Append the JSON lines to a file too")
      ->type_name("FILE");
}

void add_compiler_benchmarks(CLI::App& parent, const BenchOptions& outer) {
  static CompilerBenchOptions options;
  const auto add = [&](const char* name, const char* help, auto run) {
    CLI::App* command = parent.add_subcommand(name, help);
    add_named(*command, "--dtype", options.dtype, float_types, "By default bf16");
    command->add_flag("--json", options.json, "Print one JSON object a line");
    set_action(*command, [&outer, run] {
      // As in `./dev bench`, the peers may be named before the subcommand.
      if (options.python.empty())
        options.python = outer.python;
      return run(options);
    });
    return command;
  };
  CLI::App* compile =
      add("compile", "Time cold compiles and hits in the disk cache", bench_compile);
  CLI::App* launch = add("launch", "Time the host's side of a warm launch", bench_launch);
  CLI::App* counts = add("counts", "Count GPU kernels' work beside Triton's", bench_counts);
  CLI::App* estimate = add("estimate", "Estimate times on an H100 by a model", bench_estimate);
  CLI::App* gallery = add("gallery", "Count the gallery's work beside Triton's", bench_gallery);
  CLI::App* ports = add("ports", "Time pointer-style kernels and atomics on a CPU", bench_ports);
  for (CLI::App* command : {compile, counts, gallery}) {
    command->add_option("--arch", options.architectures, "sm_80, sm_90a, or to compile, cpu")
        ->delimiter(',');
    command->add_option("--peers", options.python, "A Python with PyTorch and Triton")
        ->type_name("PYTHON");
  }
  for (CLI::App* command : {compile, counts})
    command->add_option("--workload", options.workloads, "short or uniform")->delimiter(',');
  for (CLI::App* command : {gallery, ports})
    command->add_option("--op", options.operators, "The kernels, by default all")->delimiter(',');
  for (CLI::App* command : {compile, launch, ports})
    command->add_option("--rounds", options.rounds)->check(at_least_one)->capture_default_str();
  compile->add_option("--direction", options.directions, "forward or backward")->delimiter(',');
  counts->add_option("--op", options.operators, "attention, or one of the four *_bmm")
      ->delimiter(',');
  counts->add_option("--segments", options.segments, "How many of the workload's to run")
      ->check(at_least_one)
      ->capture_default_str();
  for (const auto& [name, list] : {std::pair("--op", &options.operators),
                                   {"--workload", &options.workloads},
                                   {"--direction", &options.directions},
                                   {"--arch", &options.architectures}})
    estimate->add_option(name, *list)->delimiter(',');
  estimate->add_flag("--measure", options.measure, "Also time each job on the first GPU");
}

} // namespace

void add_bench_commands(CLI::App& app) {
  static DeviceOptions device;
  static BenchOptions options;
  static std::vector<std::filesystem::path> saved;
  CLI::App& command = *app.add_subcommand("bench", "Check and time operators beside peers");
  command.require_subcommand(0, 1);
  device.add_all(command);
  add_options(command, options);
  set_action(command, [] {
    // A script that names its operators finds one record for each workload and dtype.
    if (options.report.json && !options.operators.empty() && options.directions.empty())
      options.directions = {"forward"};
    options.device = device.open();
    return bench(options);
  });

  CLI::App& summary = *command.add_subcommand("summary", "Sum up the runs that --save kept");
  summary.add_option("files", saved, "JSON lines")->required();
  add_output_options(summary, options.report);
  summary.callback([] {
    Report report(options.report);
    report.load(saved);
    report.finish();
  });
  add_compiler_benchmarks(command, options);
  add_embedding_benchmarks(command);
  add_sentence_benchmark(command);
  add_dlrm_benchmark(command);
}

} // namespace serra::cli
