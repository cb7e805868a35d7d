#include "python/binding/operators.h"

#include "python/binding/attention_forms.h"
#include "python/binding/framework.h"
#include "serra/runtime/error.h"

#include <fmt/format.h>

#include <algorithm>

namespace serra::python {
namespace {

const std::vector<Operator>& table() {
  static const auto& all = *new std::vector([] {
    std::vector<Operator> entries(operators().begin(), operators().end());
    std::ranges::move(attention_forms(), std::back_inserter(entries));
    return entries;
  }());
  return all;
}

Argument argument_of(PyObject* object) {
  if (PyBool_Check(object))
    return object == Py_True;
  if (PyLong_Check(object))
    return from_python<i64>(object);
  if (PyFloat_Check(object))
    return from_python<double>(object);
  if (!PyTuple_Check(object))
    return from_python<Tensor>(object);
  const auto [dtype, shape] = from_python<std::tuple<DType, std::vector<i64>>>(object);
  return Tensor::placeholder(Device::cpu(), dtype, shape);
}

/// An operator with its arguments.
struct Bound {
  Bound(i64 number, PyObject* values) : op(table().at(number)), in(op.schema, named(values)) {}

  std::map<std::string, Argument> named(PyObject* values) const {
    std::map<std::string, Argument> given;
    for (std::size_t at = 0; at < tuple_size(values); ++at) {
      const std::string& name = op.schema.parameters().at(at).name;
      try {
        given.emplace(name, argument_of(PyTuple_GetItem(values, at)));
      } catch (const ArgumentError& error) {
        throw ArgumentError(fmt::format("{}: {}: {}", op.schema.name(), name, error.what()));
      }
    }
    return given;
  }

  /// Every schema begins with a tensor, and the operator refuses others that are not beside it.
  Stream stream() const { return current_stream(std::get<Tensor>(in.values()[0]).device()); }

  Results split(const std::vector<Tensor>& results) const {
    const auto saved = results.begin() + std::min<i64>(op.schema.output_count(), results.size());
    return {{results.begin(), saved}, {saved, results.end()}};
  }

  const Operator& op;
  Arguments in;
};

} // namespace

std::vector<std::tuple<std::string, std::vector<std::string>, bool>> list_operators() {
  decltype(list_operators()) listed;
  for (const Operator& op : table())
    listed.emplace_back(op.schema.text(), op.differentiable, op.measure != nullptr);
  return listed;
}

void check(i64 number, PyObject* values) {
  const Bound call(number, values);
  call.op.infer(call.in);
}

std::vector<Outline> outline(i64 number, PyObject* values, bool saving) {
  const Bound call(number, values);
  Results results = call.op.infer(call.in);
  // Measuring waits for a GPU, which a caller who has given the size is spared.
  if (call.op.measure && results.outputs[0].size(0) == 0) {
    const Stream stream = call.stream();
    without_gil([&] { results = call.op.measure(stream, call.in); });
  }
  if (saving)
    std::ranges::move(results.saved, std::back_inserter(results.outputs));
  std::vector<Outline> outlines;
  outlines.reserve(results.outputs.size());
  for (const Tensor& result : results.outputs)
    outlines.emplace_back(to_string(result.dtype()),
                          std::vector(result.shape().begin(), result.shape().end()));
  return outlines;
}

void forward(i64 number, PyObject* values, const std::vector<Tensor>& results) {
  const Bound call(number, values);
  const Stream stream = call.stream();
  without_gil([&] { call.op.forward(stream, call.in, call.split(results)); });
}

void backward(i64 number, PyObject* values, const std::vector<Tensor>& results,
              const Tensor& output_gradient, const std::vector<Tensor>& gradients) {
  const Bound call(number, values);
  const Schema& schema = call.op.schema;
  Gradients wanted;
  for (std::size_t at = 0; at < gradients.size(); ++at) {
    if (!gradients[at].defined())
      continue;
    const std::string& name = schema.parameters().at(at).name;
    if (std::ranges::count(call.op.differentiable, name) == 0)
      throw ArgumentError(fmt::format("{}: {} has no gradient", schema.name(), name));
    wanted.emplace(name, gradients[at]);
  }
  if (wanted.empty())
    return;
  const Stream stream = call.stream();
  without_gil(
      [&] { call.op.backward(stream, call.in, call.split(results), output_gradient, wanted); });
}

} // namespace serra::python
