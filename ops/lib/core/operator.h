// Adds an operator to the registry. Its two plans are all that is written of it: the typed
// functions, `serra run`, graphs, exports and PyTorch all run them.
#pragma once

#include "ops/lib/core/planner.h"
#include "serra/ops/conventions.h"
#include "serra/ops/registry.h"

namespace serra::ops {

struct OperatorDefinition {
  std::string schema;
  /// Its parameters are the schema's. Its results are the outputs, and then what it saves.
  std::function<void(Planner&)> forward;
  std::vector<std::string> differentiable = {};
  /// Its parameters are `backward_parameters`. Its results are in the order of `differentiable`.
  std::function<void(Planner&)> backward = nullptr;
  // As in Operator.
  int autocast = 0;
  bool exact = false;
  /// Whether the rows of its output may lie in the elements of offsets.
  bool measured = false;
};

/// "grad", "output" and "saved", and then those of the forward pass.
std::vector<std::string> backward_parameters(const std::vector<std::string>& forward);

/// For the typed functions, which pass their own names, and None for what they do without.
struct Passes {
  using Name = std::string_view;
  using Values = plan::Values;

  Tensor operator()(Name name, const Stream& stream, Values arguments) const {
    return (*forward_plan)(name, stream, arguments);
  }
  void into(Name name, const Stream& stream, Values outputs, Values arguments) const {
    forward_plan->into(name, stream, outputs, arguments);
  }
  /// `y` is undefined if only one argument has a gradient.
  BinaryGradients backward(Name name, const Stream& stream, Values arguments) const;
  void backward_into(Name name, const Stream& stream, Values gradients, Values arguments) const {
    backward_plan->into(name, stream, gradients, arguments);
  }

  const Routine *forward_plan, *backward_plan;
};

/// Makes the routine of a pass from its name and its parameters.
using RoutineMaker = std::function<const Routine&(std::string, std::vector<std::string>)>;
/// Adds a user's operator, of whose definition only the plans are left out.
const Operator& define_custom(const OperatorDefinition& definition, const RoutineMaker& forward,
                              const RoutineMaker& backward);

/// For a global of the family's file.
Passes define_operator(const OperatorDefinition& definition);

/// Arguments as a plan takes them, after some others. It refers to the caller's tensors.
class ArgumentValues {
public:
  ArgumentValues(plan::Values first, std::span<const Argument> arguments);
  void add(const plan::Value& value) { values_.at(count_++) = value; }
  operator plan::Values() const { return {values_.data(), count_}; }

private:
  std::array<plan::Value, 34> values_;
  std::size_t count_ = 0;
};

} // namespace serra::ops
