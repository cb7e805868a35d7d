// Evaluates the shapes of a plan's results in a framework's own symbols.

#include "jit/lib/plan/routine.h"
#include "python/binding/operators.h"
#include "serra/ops/registry.h"

namespace serra::python {
namespace {

using plan::Op;

/// A Python int, or a symbol that has its arithmetic.
struct Symbol {
  Symbol(i64 number = 0) : Symbol(to_python(number)) {}
  Symbol(Object object) : object(std::move(object)) {}
  static Symbol borrowed(PyObject* object) { return own(Py_NewRef(object)); }

  std::shared_ptr<PyObject> object;
};

class Outliner : public plan::Evaluator<Outliner, Symbol> {
public:
  Outliner(const Operator& op, PyObject* values, PyObject* unknown)
      : Evaluator(*op.forward_plan->own()->plan), values_(values), unknown_(unknown) {}

  Object results() {
    std::vector<Object> outlines;
    for (const plan::Step& step : plan_.steps) {
      const auto* result = std::get_if<plan::Result>(&step.action);
      if (!result || !may_hold(step.when))
        continue;
      std::vector<PyObject*> shape;
      std::vector<Symbol> kept;
      for (const plan::NodeId size : axes(result->shape))
        shape.push_back(kept.emplace_back(value(size)).object.get());
      outlines.push_back(to_python(std::tuple(to_string(dtype(result->dtype)), shape)));
    }
    return to_python(outlines);
  }

  Symbol leaf(const plan::Node& node) {
    if (node.op == Op::answer)
      return own(PyObject_CallNoArgs(unknown_));
    if (node.op == Op::wanted)
      return 1;
    if (node.op > Op::size)
      fail<InternalError>("the shape of a result depends on strides or on the device");
    const auto [slot, axis, unused] = node.operands;
    PyObject* argument =
        std::cmp_less(slot, tuple_size(values_)) ? PyTuple_GetItem(values_, slot) : Py_None;
    if (node.op == Op::given || argument == Py_None)
      return argument != Py_None;
    if (node.op == Op::number)
      return PyFloat_Check(argument) ? Symbol(std::bit_cast<i64>(from_python<double>(argument)))
                                     : Symbol::borrowed(argument);
    const auto [type, shape] = from_python<std::tuple<DType, std::vector<PyObject*>>>(argument);
    if (node.op == Op::size)
      return axis < std::ssize(shape) ? Symbol::borrowed(shape[axis]) : 1;
    return node.op == Op::rank ? std::ssize(shape) : static_cast<i64>(type);
  }

  /// Beyond arithmetic it asks for the symbols' values, which makes a framework guard on them.
  static Symbol combine(Op op, const Symbol& a, const Symbol& b) {
    PyObject *x = a.object.get(), *y = b.object.get();
    if (!PyLong_Check(x) || !PyLong_Check(y)) {
      if (const auto arithmetic = op == Op::add   ? PyNumber_Add
                                  : op == Op::sub ? PyNumber_Subtract
                                  : op == Op::mul ? PyNumber_Multiply
                                  : op == Op::div ? PyNumber_FloorDivide
                                  : op == Op::mod ? PyNumber_Remainder
                                                  : nullptr)
        return own(arithmetic(x, y));
      if (op == Op::less || op == Op::equal || op == Op::same)
        return from_python<bool>(
            own(PyObject_RichCompare(x, y, op == Op::less ? Py_LT : Py_EQ)).get());
    }
    return plan::apply(op, from_python<i64>(x), from_python<i64>(y));
  }
  static std::optional<i64> exactly(const Symbol& number) {
    return from_python<i64>(number.object.get());
  }
  static Symbol either(const Symbol&, const Symbol& a, const Symbol&) { return a; }

private:
  PyObject *values_, *unknown_;
};

} // namespace

Object outline(i64 number, PyObject* values, PyObject* unknown) {
  return Outliner(operator_at(number), values, unknown).results();
}

} // namespace serra::python
