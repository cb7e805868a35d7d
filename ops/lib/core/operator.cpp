// The registry, each of whose entries only passes named arguments on to two plans.

#include "ops/lib/core/operator.h"

#include <algorithm>
#include <mutex>

namespace serra {
namespace ops {
namespace {

using Mode = plan::Call::Mode;

/// In the order of their names. It is filled while the library is loaded, and never destroyed.
std::vector<Operator>& registry() {
  static auto& all = *new std::vector<Operator>;
  return all;
}

constinit std::mutex custom_mutex;

/// None is ever moved or destroyed.
std::vector<const Operator*>& custom_registry() {
  static auto& all = *new std::vector<const Operator*>;
  return all;
}

Results outline(const Routine& pass, Mode mode, const Stream& stream, const Arguments& in) {
  std::array<Tensor, 4> made;
  pass.run({in.schema().name(), stream, ArgumentValues({}, in.values()), {}, made, mode});
  const auto saved = made.begin() + in.schema().output_count();
  return {{made.begin(), saved},
          {saved, std::find_if_not(saved, made.end(), std::mem_fn(&Tensor::defined))}};
}

void run_forward(const Routine& pass, const Stream& stream, const Arguments& in,
                 const Results& results) {
  ArgumentValues given({}, {});
  for (const auto* tensors : {&results.outputs, &results.saved})
    for (const Tensor& tensor : *tensors)
      given.add(tensor);
  pass.into(in.schema().name(), stream, given, ArgumentValues({}, in.values()));
}

plan::Value first_of(const std::vector<Tensor>& tensors) {
  return tensors.empty() ? plan::Value() : plan::Value(tensors[0]);
}

Operator make_operator(const OperatorDefinition& definition, const RoutineMaker& forward,
                       const RoutineMaker& backward) {
  Operator op{.schema = Schema(definition.schema),
              .differentiable = definition.differentiable,
              .exact = definition.exact,
              .autocast = definition.autocast};
  const std::string name = op.schema.name();
  std::vector<std::string> names(op.schema.parameters().size());
  std::ranges::transform(op.schema.parameters(), names.begin(), &OperatorParameter::name);

  const Routine* pass = op.forward_plan = &forward(name, names);
  op.infer = [pass](const Arguments& in) { return outline(*pass, Mode::infer, {}, in); };
  op.validate = [pass](const Stream& stream, const Arguments& in) {
    outline(*pass, Mode::validate, stream, in);
  };
  if (definition.measured)
    op.measure = std::bind_front(outline, std::cref(*pass), Mode::validate);
  op.forward = std::bind_front(run_forward, std::cref(*pass));

  if (!definition.differentiable.empty()) {
    pass = op.backward_plan = &backward(name + ".backward", backward_parameters(names));
    op.backward = [pass, order = op.differentiable](const Stream& stream, const Arguments& in,
                                                    const Results& results, const Tensor& grad,
                                                    const Gradients& gradients) {
      ArgumentValues given({}, {});
      for (const std::string& of : order)
        given.add(gradients.contains(of) ? plan::Value(gradients.at(of)) : plan::Value());
      pass->into(
          in.schema().name(), stream, given,
          ArgumentValues({grad, first_of(results.outputs), first_of(results.saved)}, in.values()));
    };
  }
  return op;
}

} // namespace

ArgumentValues::ArgumentValues(plan::Values first, std::span<const Argument> arguments) {
  for (const plan::Value& value : first)
    add(value);
  for (const Argument& argument : arguments)
    add(plan::value_of(argument));
}

std::vector<std::string> backward_parameters(const std::vector<std::string>& forward) {
  std::vector<std::string> names{"grad", "output", "saved"};
  names.insert(names.end(), forward.begin(), forward.end());
  return names;
}

BinaryGradients Passes::backward(Name name, const Stream& stream, Values arguments) const {
  std::array<Tensor, 2> made;
  backward_plan->run({name, stream, arguments, {}, made});
  return {std::move(made[0]), std::move(made[1])};
}

const Operator& define_custom(const OperatorDefinition& definition, const RoutineMaker& forward,
                              const RoutineMaker& backward) {
  const std::scoped_lock lock(custom_mutex);
  if (const std::string name = Schema(definition.schema).name(); Routine::find(name))
    fail("there is already an operator called {}", name);
  return *custom_registry().emplace_back(
      new Operator(make_operator(definition, forward, backward)));
}

Passes define_operator(const OperatorDefinition& definition) {
  const auto maker = [](const std::function<void(Planner&)>& body) -> RoutineMaker {
    return [&](std::string name, std::vector<std::string> parameters) -> const Routine& {
      return define_routine(std::move(name), std::move(parameters), body);
    };
  };
  Operator op = make_operator(definition, maker(definition.forward), maker(definition.backward));
  const std::string name = op.schema.name();
  const Passes passes{op.forward_plan, op.backward_plan};
  const auto place = std::ranges::lower_bound(
      registry(), name, {}, [](const Operator& each) { return each.schema.name(); });
  registry().insert(place, std::move(op));
  return passes;
}

} // namespace ops

std::span<const Operator> operators() {
  return ops::registry();
}

std::vector<const Operator*> custom_operators() {
  const std::scoped_lock lock(ops::custom_mutex);
  return ops::custom_registry();
}

const Operator& find_operator(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Operator& entry : operators()) {
    if (entry.schema.name() == name)
      return entry;
    names.push_back(entry.schema.name());
  }
  for (const Operator* entry : custom_operators()) {
    if (entry->schema.name() == name)
      return *entry;
    names.push_back(entry->schema.name());
  }
  fail("there is no operator '{}'; there are {}", name, fmt::join(names, ", "));
}

} // namespace serra
