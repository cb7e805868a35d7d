#include "tools/serra/models.h"

#include "serra/graph/onnx.h"
#include "support/fail.h"
#include "support/parse.h"
#include "tools/serra/files.h"
#include "tools/serra/progress.h"

namespace serra::cli {
namespace {

/// From NAME=MIN:MAX. The name may hold anything.
std::pair<std::string, graph::OnnxOptions::Bounds> parse_dimension(std::string_view text) {
  const std::size_t equals = text.rfind('='), colon = text.rfind(':');
  if (colon != text.npos && equals < colon) {
    const auto min = parse_number<i64>(text.substr(equals + 1, colon - equals - 1));
    if (const auto max = parse_number<i64>(text.substr(colon + 1)); min && max)
      return {std::string(text.substr(0, equals)), {*min, *max}};
  }
  fail("--dim takes NAME=MIN:MAX, got '{}'", text);
}

graph::ImportedModel import_model(const std::filesystem::path& path, const ModelOptions& options,
                                  const TensorFile& inputs) {
  graph::OnnxOptions onnx;
  for (const std::string& text : options.dimensions)
    if (!onnx.dimensions.insert(parse_dimension(text)).second)
      fail("--dim bounds '{}' twice", parse_dimension(text).first);
  constexpr std::string_view prefix = "in.";
  for (const auto& [name, tensor] : inputs.tensors) {
    onnx.input_shapes.emplace(name, tensor.shape());
    if (name.starts_with(prefix))
      onnx.input_shapes[name.substr(prefix.size())] = tensor.shape();
  }
  return graph::import_onnx(path, onnx);
}

} // namespace

void with_model(const std::filesystem::path& path, const ModelOptions& options,
                const TensorFile& inputs,
                const std::function<void(const graph::Graph&, const NamedTensors&)>& use) {
  const CompileProgress progress(path.filename());
  if (!is_onnx(path))
    return with_weights(options.weights, [&](const NamedTensors& weights) {
      use(graph::Graph::load(path), weights);
    });
  const graph::ImportedModel model = import_model(path, options, inputs);
  use(model.graph, model.weights);
}

void check_model_options(std::span<const std::filesystem::path> paths,
                         const ModelOptions& options) {
  if (!options.dimensions.empty() && std::ranges::none_of(paths, is_onnx))
    fail("--dim is for a model in a .onnx file");
  if (!options.weights.empty() && std::ranges::all_of(paths, is_onnx))
    fail("--weights is for a model in a .mlir file; a .onnx file has its own");
}

ExitStatus run_import(const ImportOptions& options) {
  const std::filesystem::path& weights = options.model.weights;
  const auto is_same = [](const std::filesystem::path& a, const std::filesystem::path& b) {
    std::error_code absent;
    return equivalent(a, b, absent) ||
           absolute(a).lexically_normal() == absolute(b).lexically_normal();
  };
  if (is_same(options.path, options.output) || is_same(options.path, weights) ||
      is_same(options.output, weights))
    fail("the model, its text and its weights must be three different files");
  const graph::ImportedModel model = import_model(options.path, options.model, {});
  save_safetensors(weights, {model.weights});
  model.graph.save(options.output);
  fmt::print("{}, with {} weights in {}\n", options.output.string(), model.weights.size(),
             weights.string());
  return success;
}

} // namespace serra::cli
