// Compiles a graph for each target of an export, and stores its plans as stored_plan.h describes.

#include "graph/lib/compile/lowering.h"
#include "graph/lib/run/prepare.h"
#include "graph/lib/run/stored_plan.h"
#include "jit/lib/compiler/collection.h"
#include "serra/graph/export.h"

#include <algorithm>

namespace serra::graph {
namespace {

using jit::Json;
constexpr auto owner = jit::ExportedKernel::Owner::model;

/// Of a label, which is "path:line: op". An export tells nothing of the machine that made it. An
/// origin in place of the line, such as the name of an ONNX node, stays whole.
std::string without_folder(const std::string& label) {
  const std::size_t colon = label.find_last_not_of("0123456789", label.rfind(": ") - 1);
  const bool has_line = colon != label.npos && label[colon] == ':';
  return has_line ? label.substr(label.rfind('/', colon) + 1) : label;
}

class Writer {
public:
  explicit Writer(jit::Collection& collection) : collection_(collection) {}

  Json operator()(const Plan& plan) const {
    const Report& report = plan.report;
    return {{"arena_bytes", plan.arena_bytes},
            {"dimensions", each(plan.dimensions)},
            {"inputs", each(plan.inputs)},
            {"outputs", each(plan.outputs)},
            {"sources", each(plan.sources)},
            {"constants", each(plan.constants)},
            {"storages", each(plan.storages)},
            {"steps", each(plan.steps)},
            {"report",
             {{"launches", report.launches},
              {"rewrites", report.rewrites},
              {"items", each(report.items)}}}};
  }

private:
  Json each(const auto& all) const {
    Json list = Json::array();
    for (const auto& one : all)
      list.push_back(of(one));
    return list;
  }

  static Json of(const Dimension& in) { return Json::array({in.name, in.min, in.max, in.hints}); }
  static Json of(const Source& in) { return Json::array({in.input, in.axis}); }

  static Json of(const Size& in) {
    if (in.is_static())
      return in.constant();
    Json sum = Json::array({in.constant()});
    for (const auto& [names, factor] : in.terms()) {
      Json& term = sum.emplace_back(Json::array({factor}));
      for (const std::string& name : names)
        if (const Size::Derived* derived = in.derived(name))
          term.push_back(Json::array({size_operations.at(std::size_t(derived->operation)),
                                      of(derived->a), of(derived->b)}));
        else
          term.push_back(name);
    }
    return sum;
  }

  Json of(const Port& in) const {
    Json port = Json::array({in.name, to_string(in.type.dtype), each(in.type.shape)});
    if (in.divides)
      port.push_back(of(*in.divides));
    return port;
  }

  Json of(const Tensor& in) const {
    return Json::array({to_string(in.dtype()), std::vector(in.shape().begin(), in.shape().end()),
                        collection_.position_of(in)});
  }

  static Json of(const Storage& in) {
    return Json::array({storage_names.at(static_cast<std::size_t>(in.kind)), in.place, in.bytes});
  }

  Json of(const Array& in) const {
    return Json::array({in.storage, to_string(in.dtype), each(in.layout.shape),
                        each(in.layout.strides), of(in.layout.offset)});
  }

  static Json of(const Launch::Address& in) {
    return Json::array({in.storage, to_string(in.dtype), in.byte_offset});
  }

  static Json of(const Condition::Term& in) {
    return Json::array({in.name, of(in.size), in.range.low, in.range.high});
  }

  static Json of(const TileConfig& in) {
    return Json::array({std::vector(in.tiles.begin(), in.tiles.end()), in.warps, in.stages});
  }
  static Json of(const plan::TunedChoice& in) {
    return Json::array({in.step, of(in.first), of(in.chosen)});
  }

  Json of(const PlanCall::Argument& in) const {
    if (const auto* array = std::get_if<Array>(&in))
      return {{"array", of(*array)}};
    if (const auto* address = std::get_if<Launch::Address>(&in))
      return {{"address", of(*address)}};
    return in.index() == 0 ? Json() : of(std::get<Size>(in));
  }

  Json of(const Choice& in) const {
    return {{"condition", each(in.condition.terms)},
            {"plan", collection_.position_of(*in.call.executable)},
            {"arguments", each(in.call.arguments)},
            {"outputs", each(in.call.outputs)},
            {"tuned", each(in.call.prepared.choices.value_or(std::vector<plan::TunedChoice>()))}};
  }

  Json of(const Step& in) const {
    Json step{{"label", without_folder(in.label)}, {"choices", each(in.choices)}};
    if (in.workspace)
      step["workspace"] = *in.workspace;
    return step;
  }

  static Json of(const ExecutionItem& in) {
    return Json::array(
        {without_folder(in.op), in.key, in.condition, in.algorithm, in.workspace_bytes, in.tuned});
  }

  jit::Collection& collection_;
};

} // namespace

void add_model(Exporter& exporter, const std::string& name, const Graph& graph,
               const NamedTensors& weights, const CompileOptions& options) {
  jit::Collection& collection = jit::Collection::of(exporter);
  std::vector<jit::ExportedModel>& models = collection.contents.models;
  jit::check_name("model", name);
  if (std::ranges::count(models, name, &jit::ExportedModel::name) > 0)
    fail("the export already has a model called '{}'", name);

  std::vector<jit::ExportedModel> added;
  for (const jit::ExportTarget* target : collection.contents.targets) {
    Plan plan = make_plan(graph, target->stand_in(), weights, options, Coverage::whole);
    for (const auto* ports : {&plan.inputs, &plan.outputs})
      for (const Port& port : *ports)
        jit::check_name("model's input or output", port.name);
    collection.record(*target, owner, [&] { prepare(plan, Coverage::whole); });
    added.push_back({target, name, Writer(collection)(plan)});
  }
  std::ranges::move(added, std::back_inserter(models));
}

} // namespace serra::graph
