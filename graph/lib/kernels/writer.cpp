#include "graph/lib/kernels/writer.h"

#include "graph/lib/kernels/functions.h"
#include "jit/lib/plan/report_error.h"
#include "ops/lib/core/tiling.h"
#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace serra::graph {
namespace {

Tile widened(const Tile& x) {
  return is_operator_float(x.dtype()) ? cast<f32>(x) : x;
}

Tile keep_nan(const Tile& x, const Tile& otherwise) {
  return select(x != x, x, otherwise); // NOLINT(misc-redundant-expression)
}

/// (1 + erf(x / √2)) / 2 within 1e-7, in half the operations of an `erf` that is as close near 0.
/// The polynomial is a minimax fit to the tail's logarithm, and keeps falling beyond the fit.
Tile normal_probability(const Tile& x) {
  const Tile a = abs(x), square = a * a;
  // Two short chains, as a CPU would wait for each step of one.
  const Tile low = ((a * -0.0525400139 - 0.45919727) * a - 1.15110608) * a - 1;
  const Tile high =
      (((a * -1.98282628e-06 + 3.04823617e-05) * a - 0.000149870446) * a - 0.000210916929) * a +
      0.00714299245;
  const Tile tail = exp2(square * square * high + low);
  return select(x < 0, tail, 1 - tail);
}

/// A cast rounds, so a product must not fuse with a sum across one that changes nothing.
Tile converted(const Tile& x, DType dtype) {
  if (dtype != DType::f32 || x.dtype() != dtype)
    return cast(x, dtype);
  return select(x != x, std::numeric_limits<f32>::quiet_NaN(),
                x); // NOLINT(misc-redundant-expression)
}

Tile apply(const Formula::Node& node, const Tile& a, const Tile& b, const Tile& c) {
  // clang-format off
  switch (node.function) {
  case Function::cast: return converted(a, node.dtype);
  case Function::select: return select(a, b, c);
  case Function::add: return a + b;
  case Function::sub: return a - b;
  case Function::mul: return a * b;
  case Function::div: return a / b;
  case Function::min: return least_or_nan(a, b);
  case Function::max: return greatest_or_nan(a, b);
  case Function::neg: return -a;
  case Function::abs: return abs(a);
  case Function::relu: return select(a < 0, 0, a);
  case Function::less: return a < b;
  case Function::less_equal: return a <= b;
  case Function::equal: return a == b;
  case Function::logical_and: return a & b;
  case Function::logical_or: return a | b;
  case Function::logical_not: return !a;
  case Function::exp: return exp(a);
  case Function::log: return log(a);
  case Function::sqrt: return sqrt(a);
  case Function::rsqrt: return rsqrt(a);
  case Function::sin: return sin(a);
  case Function::cos: return cos(a);
  case Function::tanh: return tanh(a);
  case Function::erf: return erf(a);
  case Function::sigmoid: return sigmoid(a);
  case Function::gelu: return a * normal_probability(a);
  case Function::swish: return a * sigmoid(a);
  case Function::pow: return power(a, b);
  case Function::fmod: return truncated_remainder(a, b);
  case Function::floor: return floor(a);
  case Function::ceil: return ceil(a);
  case Function::round: return rint(a);
  case Function::log1p: return log_of_one_plus(a);
  case Function::expm1: return exp_minus_one(a);
  case Function::atan: return arctangent(a);
  case Function::bit_and: return a & b;
  case Function::bit_or: return a | b;
  case Function::bit_xor: return a ^ b;
  case Function::shift_left: return a << b;
  case Function::shift_right: return a >> b;
  case Function::input: case Function::literal: break;
  }
  // clang-format on
  fail<InternalError>("a formula applies an input or a literal");
}

Tile combined(Size::Operation operation, const Tile& a, const Tile& b) {
  if (operation != Size::Operation::floor_div)
    return operation == Size::Operation::min ? minimum(a, b) : maximum(a, b);
  const Tile divisor = maximum(b, 1);
  return a / divisor - cast<i64>(a % divisor < 0);
}

} // namespace

Tile least_or_nan(const Tile& a, const Tile& b) {
  return is_floating(a.dtype()) ? keep_nan(b, select(b < a, b, a)) : minimum(a, b);
}

Tile greatest_or_nan(const Tile& a, const Tile& b) {
  return is_floating(a.dtype()) ? keep_nan(b, select(a < b, b, a)) : maximum(a, b);
}

namespace {

/// Gives the literal at a node as a scalar: an f32, or an integer or bool of this dtype.
using Literals = std::function<Tile(int node, DType dtype)>;

std::vector<Tile> evaluate_with(const Literals& literal, const Formula& formula,
                                std::span<const DType> types, std::span<const Tile> inputs) {
  const std::vector<DType> node_types = formula.node_types(types);
  std::vector<Tile> values;
  for (const Formula::Node& node : formula.nodes()) {
    if (node.function == Function::input) {
      values.push_back(inputs[node.position()]);
      continue;
    }
    if (node.function == Function::literal) {
      values.push_back(literal(static_cast<int>(values.size()), DType::f32));
      continue;
    }
    // A literal takes the dtype of the other operands, not counting a condition.
    DType dtype = DType::f32;
    for (const int operand : std::span(node.operands).subspan(node.function == Function::select))
      if (operand >= 0 && formula[operand].function != Function::literal)
        dtype = node_types[operand];
    auto operand = [&](int position) -> Tile {
      const int from = node.operands.at(position);
      if (from >= 0 && formula[from].function == Function::literal && !is_floating(dtype))
        return literal(from, dtype);
      if (from < 0)
        return Tile();
      // A comparison, or a cast to an integer, would turn a skipped rounding into another answer.
      const bool decides =
          is_floating(dtype) && (jumps(node.function) || !is_floating(node_types[values.size()]));
      return widened(decides ? cast(values[from], dtype) : values[from]);
    };
    values.push_back(apply(node, operand(0), operand(1), operand(2)));
  }
  std::vector<Tile> results;
  for (const int result : formula.results())
    results.push_back(values[result]);
  return results;
}

i64 bits_of(double real) {
  return std::bit_cast<std::uint32_t>(static_cast<f32>(real));
}

/// The text of a formula with its literals numbered, whose values it adds to `numbers`.
std::string form_of(const Formula& formula, std::vector<i64>& numbers) {
  Formula::Builder builder;
  for (Formula::Node node : formula.nodes()) {
    if (node.function == Function::literal) {
      const bool is_whole = std::abs(node.number) <= 0x1p53;
      numbers.insert(numbers.end(), {bits_of(node.number), is_whole ? i64(node.number) : 0});
      node.number = static_cast<double>(numbers.size());
    }
    builder.add(node);
  }
  return to_string(builder.finish(formula.results()));
}

} // namespace

std::vector<Tile> evaluate(const Formula& formula, std::span<const DType> types,
                           std::span<const Tile> inputs) {
  const auto literal = [&](int node, DType dtype) {
    const double number = formula[node].number;
    return dtype == DType::f32 ? scalar<f32>(number) : full({}, static_cast<i64>(number), dtype);
  };
  return evaluate_with(literal, formula, types, inputs);
}

std::vector<Tile> Frame::evaluate(const Formula& formula, std::span<const DType> types,
                                  std::span<const Tile> inputs) const {
  has_evaluated_ = true;
  const auto literal = [&](int node, DType dtype) {
    const auto earlier = std::ranges::count(std::span(formula.nodes()).first(node),
                                            Function::literal, &Formula::Node::function);
    const int position = layout_.reals + 2 * static_cast<int>(earlier);
    return dtype == DType::f32 ? real(position) : cast(number(position + 1), dtype);
  };
  return evaluate_with(literal, formula, types, inputs);
}

Tile Frame::number(int position) const {
  if (position >= std::ssize(layout_.numbers))
    fail<InternalError>("a kernel uses a number that its sketch lacks");
  return layout_.passes_numbers
             ? std::get<Tile>(traced_[arrays_.size() + layout_.dimensions.size() + position])
             : scalar<i64>(layout_.numbers[position]);
}

Tile Frame::real(int position) const {
  return bitcast<f32>(cast<i32>(number(position)));
}

Tile Frame::value(const Size& size) const {
  Tile total = scalar<i64>(size.constant());
  for (const Size::Term& term : size.terms()) {
    Tile part = scalar<i64>(term.factor);
    for (const std::string& name : term.names) {
      const auto position =
          std::ranges::find(layout_.dimensions, name) - layout_.dimensions.begin();
      const Size::Derived* derived = size.derived(name);
      part *= derived ? combined(derived->operation, value(derived->a), value(derived->b))
                      : std::get<Tile>(traced_[arrays_.size() + position]);
    }
    total += part;
  }
  return total;
}

Pointer Frame::data(int array) const {
  const auto& base = std::get<Pointer>(traced_[array]);
  const Size& offset = arrays_[array].layout.offset;
  return offset == 0 ? base : base + value(offset);
}

View Frame::view(int array) const {
  const Layout& layout = arrays_[array].layout;
  Index sizes, strides;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    sizes.emplace_back(value(layout.shape[axis]));
    strides.emplace_back(value(layout.strides[axis]));
  }
  return {data(array), sizes, strides};
}

Tile Frame::live_rows() const {
  return cast<i64>(load(view(static_cast<int>(arrays_.size()) - 1), {0}));
}

View Frame::matrix(int array, const Tile& position) const {
  return matrix_at(view(array), position);
}

View matrix_at(const View& view, const Tile& position) {
  // The position exists, so unlike `View::select` this leaves the sizes as constants.
  Pointer data = view.data();
  Tile rest = position;
  for (int axis = view.rank() - 3; axis >= 0; --axis) {
    data += (axis == 0 ? rest : rest % view.size(axis)) * view.stride(axis);
    rest /= view.size(axis);
  }
  return {data, {view.size(-2), view.size(-1)}, {view.stride(-2), view.stride(-1)}};
}

Tile Frame::read(int array, const View& matrix, const Tile& row, const Tile& column,
                 const Shape& tile) const {
  const Sizes& strides = arrays_[array].layout.strides;
  const bool one_row = strides.end()[-2] == 0, one_column = strides.back() == 0;
  return load(matrix, {one_row ? Operand(0) : row, one_column ? Operand(0) : column},
              {one_row ? 1 : tile[0], one_column ? 1 : tile[1]});
}

void Frame::report(const Tile& culprit, const Tile& limit) const {
  const View word(std::get<Pointer>(traced_.end()[-2]), {int{cuda::ErrorWord::size}}, {1});
  const Tile none = scalar<i64>(0);
  plan::report_error(word, std::get<Tile>(traced_.back()), none, {culprit, limit, none, none});
}

Launch KernelWriter::write(KernelSketch sketch) {
  std::vector<Launch::Address> pointers;
  std::vector<Parameter> parameters;
  std::vector<std::string> names;
  for (Array& array : sketch.arrays) {
    // An offset that the pointer can carry lets more arrays share the kernel.
    Layout& layout = array.layout;
    const bool carried = layout.offset.is_static() && !plan_.storages[array.storage].is_external();
    const i64 offset = carried ? std::exchange(layout.offset, 0).constant() : 0;
    pointers.push_back({array.storage, array.dtype, offset * size_of(array.dtype)});
    parameters.push_back({Parameter::Kind::pointer, array.dtype});
    collect_names(layout, names);
  }
  for (const Size& size : sketch.sizes)
    collect_names(size, names);
  std::vector<int> dimensions;
  for (const std::string& name : names) {
    dimensions.push_back(ranges_.find(name).value());
    parameters.push_back({Parameter::Kind::scalar, DType::i64});
  }

  KernelLayout layout{std::move(sketch.arrays), std::move(names)};
  std::ranges::transform(sketch.reals, std::back_inserter(layout.numbers), bits_of);
  layout.reals = static_cast<int>(sketch.reals.size());
  const std::string form = form_of(sketch.formula, layout.numbers);
  // Well within what a launch can pass, which a large concat takes all of.
  constexpr std::size_t most_parameters = 128;
  layout.passes_numbers = parameters.size() + layout.numbers.size() <= most_parameters;
  const std::vector<i64> none, passed = layout.passes_numbers ? layout.numbers : none;
  parameters.insert(parameters.end(), passed.size(), {Parameter::Kind::scalar, DType::i64});
  if (!sketch.error.empty())
    parameters.insert(parameters.end(), {{Parameter::Kind::pointer, DType::i64},
                                         {Parameter::Kind::scalar, DType::i64}});

  const std::string key =
      fmt::format("{} {} {} {} {} {}", sketch.name, sketch.details, describe(layout.arrays),
                  to_string(sketch.sizes), form, layout.passes_numbers ? none : layout.numbers);
  auto body = [layout = std::move(layout),
               trace = std::move(sketch.body)](const std::vector<TracedArgument>& traced) {
    const Frame frame(layout, traced);
    trace(frame);
    if (!frame.has_evaluated_ && std::ssize(layout.numbers) > layout.reals)
      fail<InternalError>("a kernel does not take its formula's numbers from its frame");
  };
  const auto [entry, added] = kernels_.try_emplace(key, sketch.name, parameters, std::move(body));
  return {entry->second,         sketch.options, sketch.grid, std::move(pointers),
          std::move(dimensions), passed,         sketch.error};
}

std::string describe(std::span<const Array> arrays) {
  std::string text;
  for (const auto& [storage, dtype, layout] : arrays)
    text += fmt::format("{}{}{}+{};", to_string(dtype), to_string(layout.shape),
                        to_string(layout.strides), to_string(layout.offset));
  return text;
}

/// Strides along an axis of size 1 mean nothing.
bool same_place(const Array& a, const Array& b) {
  bool same = a.storage == b.storage && a.layout.offset == b.layout.offset;
  for (int axis = 0; same && axis < a.layout.rank(); ++axis)
    same = a.layout.shape[axis] == 1 || a.layout.strides[axis] == b.layout.strides[axis];
  return same;
}

void collapse(std::span<Array> arrays, int first, int last) {
  std::vector<Layout*> layouts;
  for (Array& array : arrays)
    layouts.push_back(&array.layout);
  collapse(layouts, first, last);
}

Extent matrices(const Array& array) {
  return {product(std::span(array.layout.shape).first(array.layout.rank() - 2))};
}

Shape streaming_tile(bool on_cpu, i64 rows, i64 columns) {
  const int elements = on_cpu ? 8192 : 1024;
  const int width = ops::tile_size(columns, 1, elements);
  return {ops::tile_size(rows, 1, elements / width), width};
}

} // namespace serra::graph
