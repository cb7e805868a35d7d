// serra run: one case through its operator, or a model on its inputs.

#include "runtime/lib/file.h"
#include "serra/jit/control.h"
#include "serra/runtime/profile.h"
#include "support/fail.h"
#include "tools/serra/call.h"
#include "tools/serra/commands.h"
#include "tools/serra/compare.h"
#include "tools/serra/files.h"
#include "tools/serra/json.h"
#include "tools/serra/models.h"
#include "tools/serra/timing.h"

namespace serra::cli {
namespace {

/// What has run once.
struct Finished {
  /// What is particular to a case, or to a model.
  Json report;
  NamedTensors results, expected;
  double tolerance;
  std::function<void()> again;
};

void require_checkable(const Case& input, const NamedTensors& results, const CaseOptions& options) {
  const std::string path = options.path.string();
  if (!input.unusable.empty())
    fail("--check {}", input.unusable);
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
  naming_file("dump into", directory, [&] { create_directories(directory); });
  set_dump_directory(directory);
}

Json describe_results(const Finished& run, bool check) {
  Json described = Json::object();
  for (const auto& [name, tensor] : run.results) {
    Json& entry = described[name];
    entry["dtype"] = to_string(tensor.dtype());
    entry["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
    if (!check || !run.expected.contains(name))
      continue;
    const Comparison comparison = compare(tensor, run.expected.at(name), run.tolerance);
    entry["passed"] = comparison.passed();
    entry["error"] = comparison.error;
    entry["tolerance"] = run.tolerance;
    if (!comparison.passed())
      fmt::print(stderr, "serra: {} does not match: {}\n", name, comparison.problem);
  }
  return described;
}

void print_text(const Json& report) {
  using std::string;
  fmt::print("{} on {}\n", report.front().get<string>(), report["device"].get<string>());
  for (const auto& [name, entry] : report["results"].items()) {
    fmt::print("  {}: {}[{}]", name, entry["dtype"].get<string>(),
               fmt::join(entry["shape"].get<std::vector<i64>>(), ", "));
    if (entry.contains("passed"))
      fmt::print(", {} (error {:.1e}, tolerance {:.0e})", entry["passed"] ? "matches" : "MISMATCH",
                 entry["error"].get<double>(), entry["tolerance"].get<double>());
    fmt::print("\n");
  }
  if (report.contains("launches"))
    fmt::print("  each run: {} launches, in an arena of {} bytes\n", report["launches"].get<i64>(),
               report["arena_bytes"].get<i64>());
  fmt::print("  kernels: {} compiled in {:.0f} ms, {} from the disk cache\n",
             report["compiled"].get<i64>(), report["compile_ms"].get<double>(),
             report["disk_hits"].get<i64>());
  if (report.contains("median_ms"))
    fmt::print("  median: {:.4g} ms{}\n", report["median_ms"].get<double>(),
               report["simulated"] ? " of simulating, which says nothing of a GPU" : "");
}

ExitStatus conclude(const RunOptions& options, const Stream& stream, const Finished& run) {
  const auto statistics = jit_statistics();
  Json report = run.report;
  report.update({{"device", to_string(options.device)},
                 {"simulated", options.device.kind() == DeviceKind::sim},
                 {"compiled", statistics.compiled},
                 {"compile_ms", statistics.compile_ms},
                 {"disk_hits", statistics.disk_hits},
                 {"results", describe_results(run, options.check)}});
  if (options.repeat > 0) {
    run.again();
    report["median_ms"] = median(time_calls(stream, options.repeat, run.again));
  }
  if (options.json)
    print_json(report);
  else
    print_text(report);

  const auto passed = [](const Json& entry) { return entry.value("passed", true); };
  return std::all_of(report["results"].begin(), report["results"].end(), passed) ? success
                                                                                 : mismatch;
}

ExitStatus run_case(const RunOptions& options, const Stream& stream) {
  if (const ModelOptions& model = options.model;
      !model.inputs.empty() || !model.weights.empty() || model.compiles())
    fail("--inputs, --weights, --no-optimize, --quantize, --padding-mask and --strategy are for a "
         "model, which is a .mlir or .onnx file");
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
  return conclude(options, stream,
                  {{{"op", input.op.schema.name()}}, results, input.expected, input.tolerance, [&] {
                     call.forward();
                   }});
}

/// Those of the tensors that the file has, as `prefix` + name or, with `bare`, just by name.
NamedTensors pick(const TensorFile& file, const std::filesystem::path& path,
                  const std::vector<graph::TensorSpec>& specs, const std::string& prefix,
                  bool bare) {
  NamedTensors picked;
  for (const graph::TensorSpec& spec : specs) {
    const Tensor* tensor = find_tensor(file, path, prefix + spec.name);
    if (!tensor && bare)
      tensor = find_tensor(file, path, spec.name);
    if (tensor)
      picked[spec.name] = *tensor;
  }
  return picked;
}

Json simulator_counts() {
  std::uint64_t instructions = 0, sectors = 0;
  for (const KernelProfile& kernel : simulator_profile()) {
    instructions += kernel.total.warp_instructions;
    sectors += kernel.total.global_sectors;
  }
  return {{"warp_instructions", instructions}, {"global_sectors", sectors}};
}

/// A fault of the model's text is the user's input, as a wrong tensor is.
graph::Model compile_model(const RunOptions& options, const TensorFile& inputs) try {
  std::optional<graph::Model> model;
  with_model(options.input.path, options.model, inputs, [&](auto& graph, auto& weights) {
    graph::CompileOptions compiling = options.model.compiling();
    compiling.dump = options.dump;
    compiling.share_weights = true;
    model = compile(graph, options.device, weights, compiling);
  });
  return std::move(model).value();
} catch (const CompileError& error) {
  throw ArgumentError(error.what());
}

ExitStatus run_model(const RunOptions& options, const Stream& stream) {
  if (options.input.dtype || !options.input.settings.empty())
    fail("--dtype and --set are for an operator's case, not for a model");
  const std::filesystem::path& source = options.model.inputs;
  const TensorFile given = source.empty() ? TensorFile() : load_safetensors(source);
  if (!options.dump.empty())
    dump_into(options.dump);
  const graph::Model model = compile_model(options, given);

  NamedTensors inputs = pick(given, source, model.inputs(), "in.", true);
  const NamedTensors expected =
      options.check ? pick(given, source, model.outputs(), "out.", false) : NamedTensors();
  if (options.check && expected.empty())
    fail("--check needs expected tensors, but --inputs has none called out.<output>");
  // The narrowest floats that go in or come out set the tolerance.
  double tolerance = tolerance_of(DType::f32, false);
  for (const auto& specs : {model.inputs(), model.outputs()})
    for (const graph::TensorSpec& spec : specs)
      tolerance = std::max(tolerance, tolerance_of(spec.dtype, false));
  for (auto& [name, tensor] : inputs)
    tensor = tensor.to(stream);

  graph::Context context(model, stream);
  context.validate(inputs);
  if (options.device.kind() == DeviceKind::sim)
    reset_simulator_profile();
  const NamedTensors results = context.run(inputs);
  stream.synchronize();
  if (!options.output.empty())
    save_safetensors(options.output, {results});
  Json items = Json::array();
  for (const graph::ExecutionItem& item : model.report().items)
    items.push_back({{"op", item.op},
                     {"key", item.key},
                     {"condition", item.condition},
                     {"algorithm", item.algorithm},
                     {"tuned", item.tuned},
                     {"workspace_bytes", item.workspace_bytes}});
  Json report{{"model", options.input.path.string()},
              {"launches", model.report().launches},
              {"arena_bytes", model.arena_bytes()},
              {"rewrites", model.report().rewrites},
              {"items", items}};
  if (options.device.kind() == DeviceKind::sim)
    report["counts"] = simulator_counts();
  return conclude(options, stream, {report, results, expected, tolerance, [&] {
                                      context.run_into(results, inputs);
                                    }});
}

} // namespace

ExitStatus run(const RunOptions& options) {
  check_model_options({&options.input.path, 1}, options.model);
  const Stream stream = Stream::create(options.device);
  return is_model(options.input.path) ? run_model(options, stream) : run_case(options, stream);
}

} // namespace serra::cli
