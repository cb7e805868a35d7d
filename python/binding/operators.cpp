#include "python/binding/operators.h"

#include "jit/lib/plan/routine.h"
#include "python/binding/framework.h"

#include <algorithm>

namespace serra::python {
namespace {

using Kind = OperatorParameter::Kind;
using Mode = plan::Call::Mode;

Tensor tensor_of(PyObject* object) {
  if (!PyTuple_Check(object))
    return from_python<Tensor>(object);
  const auto [dtype, shape] = from_python<std::tuple<DType, std::vector<i64>>>(object);
  return Tensor::placeholder(Device::cpu(), dtype, shape);
}

/// An operator with its arguments as a plan takes them, after some others.
class Bound {
public:
  Bound(i64 number, PyObject* objects, plan::Values first = {}) : op(operator_at(number)) {
    const auto& parameters = op.schema.parameters();
    tensors_.reserve(parameters.size());
    values_.reserve(first.size() + parameters.size());
    values_.assign(first.begin(), first.end());
    for (std::size_t at = 0; const OperatorParameter& parameter : parameters) {
      try {
        values_.push_back(at < tuple_size(objects)
                              ? value_of(parameter, PyTuple_GetItem(objects, at++))
                              : default_of(parameter));
      } catch (const ArgumentError& error) {
        fail("{}: {}: {}", op.schema.name(), parameter.name, error.what());
      }
    }
  }

  /// Every schema begins with a tensor, and the operator refuses others that are not beside it.
  const Tensor& first() const { return tensors_.at(0); }
  Stream stream() const { return current_stream(first().device()); }

  plan::Call call(const Stream& stream, plan::Values given, std::span<Tensor> made = {},
                  Mode mode = Mode::run) const {
    return {op.schema.name(), stream, plan::Values(values_), given, made, mode};
  }

  const Operator& op;

private:
  plan::Value value_of(const OperatorParameter& parameter, PyObject* object) {
    if (object == Py_None && !parameter.accepts_none)
      fail("it cannot be None");
    if (object == Py_None)
      return {};
    if (parameter.kind == Kind::tensor)
      return tensors_.emplace_back(tensor_of(object));
    if (parameter.kind == Kind::real)
      return from_python<double>(object);
    return parameter.kind == Kind::boolean ? from_python<bool>(object) : from_python<i64>(object);
  }

  static plan::Value default_of(const OperatorParameter& parameter) {
    if (!parameter.default_value)
      fail("it is missing");
    return plan::value_of(*parameter.default_value);
  }

  plan::Arena<8192> memory_;
  std::pmr::vector<Tensor> tensors_{&memory_};
  std::pmr::vector<plan::Value> values_{&memory_};
};

/// The parameters whose elements a plan may read.
Names elements_read(const plan::Plan& plan) {
  Names names;
  const auto add = [&](plan::ViewId view) {
    if (const auto slot = static_cast<std::size_t>(plan[view].slot); slot < plan.parameters.size())
      names.push_back(plan.parameters[slot]);
  };
  for (const plan::Step& step : plan.steps)
    std::visit(
        [&](const auto& action) {
          if constexpr (requires { action.arguments; })
            for (const plan::Operand& operand : action.arguments)
              std::ranges::for_each(operand.views, add);
          else if constexpr (requires { action.series; })
            std::ranges::for_each(action.series, add, &plan::Check::Series::view);
        },
        step.action);
  return names;
}

} // namespace

const Operator& operator_at(i64 number) {
  const std::span own = operators();
  return number < std::ssize(own) ? own[number] : *custom_operators().at(number - own.size());
}

std::vector<std::tuple<std::string, Names, bool, i64, Names>> list_operators() {
  decltype(list_operators()) listed;
  for (i64 count = std::ssize(operators()) + std::ssize(custom_operators());
       std::ssize(listed) < count;) {
    const Operator& op = operator_at(std::ssize(listed));
    listed.emplace_back(op.schema.text(), op.differentiable, op.measure != nullptr, op.autocast,
                        op.backward_plan ? elements_read(*op.backward_plan->own()->plan) : Names());
  }
  return listed;
}

void check(i64 number, PyObject* values) {
  const Bound bound(number, values);
  std::array<Tensor, plan::max_results> made;
  bound.op.forward_plan->run(bound.call({}, {}, made, Mode::infer));
}

std::vector<Object> forward(i64 number, PyObject* values, bool saving, PyObject* empty,
                            PyObject* alike) {
  const Bound bound(number, values);
  const plan::Routine& pass = *bound.op.forward_plan;
  const Stream stream = bound.stream();
  std::array<Tensor, 4> room;
  const std::span results = std::span(room).first(bound.op.schema.output_count() + saving);
  pass.run(bound.call(stream, {}, results, Mode::infer));
  // Measuring waits for a GPU, which a caller who has given the size is spared.
  if (bound.op.measure && results[0].size(0) == 0)
    without_gil([&] { pass.run(bound.call(stream, {}, results, Mode::validate)); });

  std::vector<Object> objects;
  std::array<plan::Value, room.size()> given;
  for (Tensor& result : results) {
    if (!result.defined())
      break;
    const Object shape = to_python(std::span(result.shape().begin(), result.shape().end()));
    const Object strides = to_python(std::span(result.strides().begin(), result.strides().end()));
    const bool is_alike = result.dtype() == bound.first().dtype();
    const Object dtype =
        is_alike ? Object(nullptr, Py_DecRef) : to_python(to_string(result.dtype()));
    objects.push_back(
        own(PyObject_CallFunctionObjArgs(is_alike ? alike : empty, PyTuple_GetItem(values, 0),
                                         shape.get(), strides.get(), dtype.get(), nullptr)));
    given.at(objects.size() - 1) = result = from_python<Tensor>(objects.back().get());
  }
  without_gil([&] { pass.run(bound.call(stream, plan::Values(given))); });
  return objects;
}

void backward(i64 number, PyObject* values, const std::vector<Tensor>& results,
              const Tensor& output_gradient, const std::vector<Tensor>& gradients) {
  const Operator& op = operator_at(number);
  const auto result = [&](std::size_t at) {
    return at < results.size() ? plan::Value(results[at]) : plan::Value();
  };
  const Bound bound(number, values, {output_gradient, result(0), result(op.schema.output_count())});
  if (!op.backward_plan)
    fail("{} has no gradient", op.schema.name());
  const std::vector<plan::Value> given(gradients.begin(), gradients.end());
  const Stream stream = bound.stream();
  without_gil([&] { op.backward_plan->run(bound.call(stream, plan::Values(given))); });
}

} // namespace serra::python
