// serra run: one case through its operator.

#include "runtime/lib/fail.h"
#include "serra/jit/control.h"
#include "tools/serra/call.h"
#include "tools/serra/commands.h"
#include "tools/serra/compare.h"
#include "tools/serra/json.h"
#include "tools/serra/timing.h"

namespace serra::cli {
namespace {

void require_checkable(const Case& input, const NamedTensors& results, const CaseOptions& options) {
  const std::string path = options.path.string();
  if (input.expected.empty())
    fail("--check needs expected tensors, but {} has no out.0", path);
  if (input.rounded)
    fail("--check needs inputs that convert exactly, but {} rounds those of {}",
         to_string(*options.dtype), path);
  for (const auto& [name, tensor] : input.expected)
    if (!results.contains(name))
      fail("{} expects {}, which {} does not give", path, name, input.op.schema.name());
}

void dump_into(const std::filesystem::path& directory) {
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error)
    fail("cannot dump into {}: {}", directory.string(), error.message());
  set_dump_directory(directory);
}

Json describe_results(const Case& input, const NamedTensors& results, bool check) {
  Json described = Json::object();
  for (const auto& [name, tensor] : results) {
    Json& entry = described[name];
    entry["dtype"] = to_string(tensor.dtype());
    entry["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
    if (!check || !input.expected.contains(name))
      continue;
    const Comparison comparison = compare(tensor, input.expected.at(name), input.tolerance);
    entry["passed"] = comparison.passed();
    entry["error"] = comparison.error;
    entry["tolerance"] = input.tolerance;
    if (!comparison.passed())
      fmt::print(stderr, "serra: {} does not match: {}\n", name, comparison.problem);
  }
  return described;
}

void print_text(const Json& report) {
  using std::string;
  fmt::print("{} on {}\n", report["op"].get<string>(), report["device"].get<string>());
  for (const auto& [name, entry] : report["results"].items()) {
    fmt::print("  {}: {}[{}]", name, entry["dtype"].get<string>(),
               fmt::join(entry["shape"].get<std::vector<i64>>(), ", "));
    if (entry.contains("passed"))
      fmt::print(", {} (error {:.1e}, tolerance {:.0e})", entry["passed"] ? "matches" : "MISMATCH",
                 entry["error"].get<double>(), entry["tolerance"].get<double>());
    fmt::print("\n");
  }
  fmt::print("  kernels: {} compiled in {:.0f} ms, {} from the disk cache\n",
             report["compiled"].get<i64>(), report["compile_ms"].get<double>(),
             report["disk_hits"].get<i64>());
  if (report.contains("median_ms"))
    fmt::print("  median: {:.4g} ms{}\n", report["median_ms"].get<double>(),
               report["simulated"] ? " of simulating, which says nothing of a GPU" : "");
}

} // namespace

ExitStatus run(const RunOptions& options) {
  const Stream stream = Stream::create(options.device);
  const Case input = Case::load(stream, options.input);
  const Call call(stream, input);
  const NamedTensors results = call.results();
  if (options.check)
    require_checkable(input, results, options.input);
  if (!options.dump.empty())
    dump_into(options.dump);

  call.forward_and_backward();
  stream.synchronize();
  if (!options.output.empty())
    save_safetensors(options.output, {results, {{"op", input.op.schema.name()}}});

  const auto statistics = jit_statistics();
  Json report{{"op", input.op.schema.name()},
              {"device", to_string(options.device)},
              {"simulated", options.device.kind() == DeviceKind::sim},
              {"compiled", statistics.compiled},
              {"compile_ms", statistics.compile_ms},
              {"disk_hits", statistics.disk_hits},
              {"results", describe_results(input, results, options.check)}};
  if (options.repeat > 0) {
    call.forward();
    report["median_ms"] = median(time_calls(stream, options.repeat, [&] { call.forward(); }));
  }
  if (options.json)
    print_json(report);
  else
    print_text(report);

  const auto passed = [](const Json& entry) { return entry.value("passed", true); };
  return std::all_of(report["results"].begin(), report["results"].end(), passed) ? success
                                                                                 : mismatch;
}

} // namespace serra::cli
