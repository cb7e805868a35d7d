// serra export: compiles cases and models ahead of time, and lists what a file holds.

#include "serra/graph/export.h"
#include "support/fail.h"
#include "tools/serra/files.h"
#include "tools/serra/models.h"
#include "tools/serra/table.h"

#include <algorithm>

namespace serra::cli {
namespace {

void add_case(Exporter& exporter, const Case& input) {
  const Results training = input.op.shapes(Device::cpu(), input.arguments);
  Gradients gradients;
  for (const std::string& name : input.op.differentiable)
    if (const Tensor argument = input.arguments.tensor(name); argument.defined())
      gradients[name] = Tensor::placeholder(Device::cpu(), argument.dtype(), argument.shape());
  exporter.add([&](const Stream& stream) {
    input.op.forward(stream, input.arguments, {training.outputs});
    if (!input.output_gradient.defined())
      return;
    input.op.forward(stream, input.arguments, training);
    input.op.backward(stream, input.arguments, training, input.output_gradient, gradients);
  });
}

void list(const std::filesystem::path& path) {
  const Export file = Export::load(path);
  fmt::print("{}, for {}\n", path.string(), fmt::join(file.targets(), ", "));
  constexpr std::array kinds{"kernel", "operator's kernel", "model"};
  std::vector<Row> rows{{"name", "kind", "variants"}};
  for (const auto& [kind, name, variants] : file.entries())
    rows.push_back({name, kinds.at(static_cast<std::size_t>(kind)), std::to_string(variants)});
  print_table(rows);
}

} // namespace

ExitStatus run_export(const ExportOptions& options) {
  if (options.list) {
    std::ranges::for_each(options.paths, list);
    return success;
  }
  if (options.output.empty())
    fail("export needs the file to write, as in -o model.serra");
  const std::filesystem::path& weights_file = options.models.weights;
  check_model_options(options.paths, options.models);
  if (std::ranges::none_of(options.paths, is_model) &&
      (!weights_file.empty() || options.models.compiles()))
    fail("--weights, --no-optimize, --quantize, --padding-mask and --strategy are for a model, "
         "which is a .mlir or .onnx file");
  if (std::ranges::all_of(options.paths, is_model) &&
      (options.cases.dtype || !options.cases.settings.empty()))
    fail("--dtype and --set are for an operator's case, and not for a model");
  std::vector<std::filesystem::path> sources = options.paths;
  sources.push_back(weights_file);
  for (const std::filesystem::path& source : sources)
    if (std::error_code absent; equivalent(source, options.output, absent))
      fail("the export would replace {}, which it is made from", source.string());

  Exporter exporter(options.targets.empty() ? std::vector<std::string>{"cpu"} : options.targets);
  for (const std::filesystem::path& path : options.paths)
    if (is_model(path))
      with_model(path, options.models, {}, [&](auto& graph, auto& weights) {
        graph::add_model(exporter, path.stem(), graph, weights, options.models.compiling());
      });
    else
      add_case(exporter,
               Case::load(Device::cpu(), {path, options.cases.dtype, options.cases.settings}));
  exporter.save(options.output);
  list(options.output);
  return success;
}

} // namespace serra::cli
