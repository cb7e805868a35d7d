// The `serra` command: reads the options, and turns errors into exit statuses.

#include "support/fail.h"
#include "tools/serra/commands.h"
#include "tools/serra/models.h"
#include "tools/serra/options.h"

namespace serra::cli {
namespace {

void add_case_changes(CLI::App& command, CaseOptions& options) {
  add_named(command, "--dtype", options.dtype, float_types, "Convert the floating inputs");
  command.add_option("--set", options.settings, "Replace a scalar, as in allow_tf32=false")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

void add_case_options(CLI::App& command, CaseOptions& options) {
  command.add_option("case", options.path, "A safetensors file with an operator's arguments")
      ->required();
  add_case_changes(command, options);
}

void add_dimensions(CLI::App& command, ModelOptions& options) {
  command.add_option("--dim", options.dimensions, "Bound a symbolic axis of an ONNX model")
      ->type_name("NAME=MIN:MAX")
      ->allow_extra_args(false);
}

void add_model_options(CLI::App& command, ModelOptions& options) {
  static const std::map<std::string, graph::Strategy> strategies{{"max", graph::Strategy::max},
                                                                 {"min", graph::Strategy::min},
                                                                 {"hints", graph::Strategy::hints}};
  command.add_option("--weights", options.weights, "A model's constants, as safetensors");
  add_dimensions(command, options);
  command.add_flag("--no-optimize", options.as_written, "Run each op of a model as it is written");
  add_named(command, "--strategy", options.strategy, strategies,
            "The dynamic sizes that a model's kernels are chosen for; by default max");
  using enum graph::Quantization;
  static const std::map<std::string, graph::Quantization> quantizations{
      {"int8", int8}, {"f16", f16}, {"bf16", bf16}};
  add_named(command, "--quantize", options.quantize, quantizations,
            "Run a model's products in fewer bits, which changes its results");
  command.add_option("--padding-mask", options.padding_mask,
                     "A model's input: where it is 0, output rows are unwanted, and written as 0");
}

void add_run(CLI::App& app, DeviceOptions& device) {
  static RunOptions options;
  CLI::App& command = *app.add_subcommand("run", "Run an operator on a case, or a model");
  add_case_options(command, options.input);
  command.get_option("case")->description(
      "An operator's case, or a model in a .mlir or .onnx file");
  command.add_option("--inputs", options.model.inputs, "A model's inputs, as safetensors");
  add_model_options(command, options.model);
  device.add_all(command);
  command.add_option("-o,--output", options.output, "Write the results as safetensors");
  command.add_flag("--check", options.check, "Compare with the case's expected tensors");
  command.add_option("--repeat", options.repeat, "Time this many more calls")->check(at_least_one);
  command.add_option("--dump", options.dump, "Write each stage of compiling into this folder");
  command.add_flag("--json", options.json, "Print one JSON object");
  set_action(command, [&] {
    options.device = device.open();
    return run(options);
  });
}

void add_profile(CLI::App& app, DeviceOptions& device) {
  static ProfileOptions options;
  CLI::App& command = *app.add_subcommand("profile", "Count a case's work on a simulated GPU");
  add_case_options(command, options.input);
  device.add_arch(command);
  command.add_flag("--json", options.json, "Print one JSON object");
  set_action(command, [&] {
    device.name = "sim";
    options.device = device.open();
    return profile(options);
  });
}

void add_export(CLI::App& app) {
  static ExportOptions options;
  CLI::App& command = *app.add_subcommand("export", "Compile cases and models ahead of time");
  command
      .add_option("files", options.paths, "Operators' cases, and models in .mlir or .onnx files")
      ->required();
  command.add_option("-o,--output", options.output, "The file to write");
  command.add_option("--target", options.targets, "As in x86-64-v3,sm_80,sm_90a; by default cpu")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_case_changes(command, options.cases);
  add_model_options(command, options.models);
  CLI::Option* list = command.add_flag("--list", options.list, "Print what these exports hold");
  for (const char* name : {"-o", "--target", "--dtype", "--set", "--weights", "--dim"})
    list->excludes(name);
  set_action(command, [] { return run_export(options); });
}

void add_import(CLI::App& app) {
  static ImportOptions options;
  CLI::App& command = *app.add_subcommand("import", "Write an ONNX model as a graph and weights");
  command.add_option("model", options.path, "A .onnx file")->required();
  command.add_option("-o,--output", options.output, "The .mlir file to write")->required();
  command.add_option("--weights", options.model.weights, "The safetensors file to write")
      ->required();
  add_dimensions(command, options.model);
  set_action(command, [] { return run_import(options); });
}

ExitStatus dispatch(int argc, char** argv) {
  CLI::App app("Serra: tile kernels and jagged operators", "serra");
  app.set_version_flag("--version", SERRA_VERSION);
  app.require_subcommand(0, 1);
  DeviceOptions device;
  add_run(app, device);
  add_profile(app, device);
  add_export(app);
  add_import(app);
  add_bench_commands(app);
  add_index_commands(app);
  app.add_subcommand("ops", "List the operators' schemas")->callback([] {
    for (const Operator& op : operators())
      fmt::print("{}\n", op.schema.text());
  });
  add_cache_command(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::RuntimeError& status) {
    return static_cast<ExitStatus>(status.get_exit_code());
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : bad_input;
  }
  if (app.get_subcommands().empty())
    fail("a subcommand is needed\n\n{}", app.help());
  return success;
}

} // namespace
} // namespace serra::cli

int main(int argc, char** argv) try {
  const int status = serra::cli::dispatch(argc, argv);
  serra::cli::finish_trace(true);
  if (std::fflush(stdout) != 0 || std::ferror(stdout))
    serra::fail<serra::Error>("cannot write to standard output");
  return status;
} catch (const serra::ArgumentError& error) {
  serra::cli::finish_trace(false);
  fmt::print(stderr, "serra: {}\n", error.what());
  return serra::cli::bad_input;
} catch (const std::exception& error) {
  serra::cli::finish_trace(false);
  fmt::print(stderr, "serra: {}\n", error.what());
  return serra::cli::failure;
}
