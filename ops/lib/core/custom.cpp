// Users' operators, which write the same plans as the library's through a smaller interface.

#include "serra/ops/custom.h"

#include "jit/lib/kernel_state.h"
#include "ops/lib/core/operator.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace serra {

using ops::Array, ops::Expr, ops::Exprs;
using Kind = Parameter::Kind;

struct OperatorPlan::State {
  const Schema& schema;
  const std::vector<std::string>& differentiable;
  bool is_backward;
  ops::Planner planner;
  std::vector<Kernel> kernels = {};
  /// A bit for each result that a caller may do without, if this recording is for one who does not.
  unsigned wanted = 0;
  int outputs = 0;
  /// The same bits, for those that have been asked for.
  unsigned made = 0;
};

class detail::PlanAccess {
public:
  struct Described {
    Array array;
    /// A bit for each axis whose stride the pass has asked for.
    unsigned strides_read = 0;
  };

  static const Expr& of(const SymInt& number) { return *static_cast<Expr*>(number.state_.get()); }
  static Described& of(const SymTensor& tensor) {
    return *static_cast<Described*>(tensor.state_.get());
  }
  static SymInt wrap(const Expr& number) { return SymInt(std::make_shared<Expr>(number)); }
  static SymTensor wrap(const Array& array) {
    return SymTensor(std::make_shared<Described>(array));
  }

  /// The pass is recorded once for each choice of the results that a caller may do without.
  static std::pair<plan::Plan, std::vector<Kernel>> record(const CustomOperator& definition,
                                                           const Schema& schema, bool is_backward) {
    std::vector<std::string> names(schema.parameters().size());
    std::ranges::transform(schema.parameters(), names.begin(), &OperatorParameter::name);
    OperatorPlan::State state{schema, definition.differentiable, is_backward,
                              ops::Planner(is_backward ? ops::backward_parameters(names) : names)};
    ops::Planner& p = state.planner;
    const int first = is_backward ? 0 : schema.output_count();
    const int count = is_backward ? static_cast<int>(definition.differentiable.size())
                                  : definition.backward != nullptr;
    for (state.wanted = is_backward; state.wanted < 1U << count; ++state.wanted) {
      Expr chosen = true;
      for (int bit = 0; bit < count; ++bit)
        chosen = chosen && (state.wanted >> bit & 1 ? p.wants(first + bit) : !p.wants(first + bit));
      state.outputs = 0;
      state.made = 0;
      OperatorPlan recorder(state);
      p.when(chosen, [&] { (is_backward ? definition.backward : definition.forward)(recorder); });
      if (state.outputs != first)
        fail("a pass has {} outputs, but must have {}", state.outputs, first);
      if (const int missing = std::countr_one(state.made); is_backward && missing < count)
        fail("the backward pass has no gradient of {}", definition.differentiable[missing]);
    }
    return {std::move(p).finish(), state.kernels};
  }
};

namespace {

using Access = detail::PlanAccess;

Exprs unwrap(const std::vector<SymInt>& numbers) {
  Exprs all;
  for (const SymInt& number : numbers)
    all.push_back(Access::of(number));
  return all;
}

Exprs shape_of(const std::vector<SymInt>& sizes) {
  if (std::ssize(sizes) > max_rank)
    fail("a tensor has at most {} axes, got {}", max_rank, sizes.size());
  return unwrap(sizes);
}

int axis_of(const Array& array, int axis) {
  const auto rank = static_cast<int>(array.shape.sizes.size());
  if (axis < -rank || axis >= rank)
    fail("{} has no axis {} among {}", array.name, axis, rank);
  return axis < 0 ? axis + rank : axis;
}

/// A kernel that has only a tensor's address knows no strides but those that it is passed.
void require_packed(ops::Planner& p, const SymTensor& tensor) {
  const auto& [array, strides_read] = Access::of(tensor);
  Expr is_packed = true, next = 1;
  for (int axis = static_cast<int>(array.shape.sizes.size()); axis-- > 0;) {
    if (strides_read >> axis & 1)
      next = array.stride(axis);
    else
      is_packed = is_packed && (array.size(axis) == 1 || same(array.stride(axis), next));
    next = next * array.size(axis);
  }
  p.require(is_packed || !array.present || array.shape.count() == 0,
            array.name + " must be contiguous, but its strides are {}", {plan::strides_of(array)},
            /*of_strides=*/true);
}

/// Nothing if the parameter cannot take it.
std::optional<plan::Argument> argument_for(ops::Planner& p, const Parameter& parameter,
                                           const SymArgument& given) {
  const Kind kind = parameter.kind;
  if (const auto* tensor = std::get_if<SymTensor>(&given)) {
    const Array& array = Access::of(*tensor).array;
    // An optional tensor may be taken as an `OptionalPtr`.
    if (kind == Kind::pointer || kind == Kind::dense_list)
      require_packed(p, *tensor);
    if (kind == Kind::dense_list)
      return plan::list({array});
    return kind == Kind::dense || kind == Kind::pointer ? std::optional<plan::Argument>(array)
                                                        : std::nullopt;
  }
  if (std::holds_alternative<std::nullopt_t>(given) && kind == Kind::dense_list)
    return plan::list({});
  if (const auto* jagged = std::get_if<SymJagged>(&given); jagged && kind == Kind::jagged)
    return ops::JaggedArray{Access::of(jagged->values).array, Access::of(jagged->offsets).array};
  if (const auto* integer = std::get_if<SymInt>(&given);
      integer && (kind == Kind::scalar || kind == Kind::constant || kind == Kind::stride))
    return Access::of(*integer);
  if (kind != Kind::scalar && kind != Kind::constant)
    return std::nullopt;
  if (const auto* real = std::get_if<SymReal>(&given))
    return plan::as_real(Access::of(real->bits));
  const auto* number = std::get_if<double>(&given);
  return number ? std::optional(plan::as_real(Expr::real(*number))) : std::nullopt;
}

void check_definition(const CustomOperator& definition, const Schema& schema) {
  const std::vector<OperatorParameter>& parameters = schema.parameters();
  if (parameters.empty() || parameters[0].kind != OperatorParameter::Kind::tensor ||
      parameters[0].accepts_none || parameters.size() > 24 || schema.output_count() > 3)
    fail("its schema must start with a Tensor, and have at most 24 parameters and 3 outputs");
  if (!definition.forward || !definition.backward != definition.differentiable.empty())
    fail("it needs a forward pass, and a backward pass if and only if something is differentiable");
  if (!definition.backward)
    return;
  if (schema.output_count() > 1 || definition.differentiable.size() > 4)
    fail("a backward pass is for one output, and at most four arguments");
  for (const std::string& name : definition.differentiable)
    if (schema.parameter(name).kind != OperatorParameter::Kind::tensor)
      fail("{} is not a Tensor, so it has no gradient", name);
  for (const std::string& name : ops::backward_parameters({}))
    if (schema.find(name))
      fail("no parameter can be called {}, as the backward pass has one", name);
}

} // namespace

SymInt SymInt::constant(i64 value) {
  return Access::wrap(Expr(value));
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SERRA_SYMBOLIC(symbol)                                                                     \
  SymInt operator symbol(const SymInt& a, const SymInt& b) {                                       \
    return Access::wrap(Access::of(a) symbol Access::of(b));                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)
SERRA_SYMBOLIC(+)
SERRA_SYMBOLIC(-)
SERRA_SYMBOLIC(*)
SERRA_SYMBOLIC(/)
SERRA_SYMBOLIC(%)
SERRA_SYMBOLIC(<)
SERRA_SYMBOLIC(<=)
SERRA_SYMBOLIC(>)
SERRA_SYMBOLIC(>=)
SERRA_SYMBOLIC(&&)
SERRA_SYMBOLIC(||)
SERRA_SYMBOLIC(==)
SERRA_SYMBOLIC(!=)
#undef SERRA_SYMBOLIC

SymInt ceil_div(const SymInt& a, const SymInt& b) {
  return Access::wrap(plan::ceil_div(Access::of(a), Access::of(b)));
}

SymInt minimum(const SymInt& a, const SymInt& b) {
  return Access::wrap(plan::min(Access::of(a), Access::of(b)));
}

SymInt maximum(const SymInt& a, const SymInt& b) {
  return Access::wrap(plan::max(Access::of(a), Access::of(b)));
}

SymInt select(const SymInt& condition, const SymInt& a, const SymInt& b) {
  return Access::wrap(plan::select(Access::of(condition), Access::of(a), Access::of(b)));
}

SymInt next_power_of_2(const SymInt& size) {
  return Access::wrap(plan::tile_size(Access::of(size), 1, i64{1} << 62));
}

SymInt SymTensor::dtype() const {
  return Access::wrap(Access::of(*this).array.dtype);
}

SymInt SymTensor::size(int axis) const {
  const Array& array = Access::of(*this).array;
  return Access::wrap(array.size(axis_of(array, axis)));
}

SymInt SymTensor::stride(int axis) const {
  auto& [array, strides_read] = Access::of(*this);
  strides_read |= 1U << axis_of(array, axis);
  return Access::wrap(array.stride(axis_of(array, axis)));
}

SymInt SymTensor::present() const {
  return Access::wrap(Access::of(*this).array.present);
}

SymTensor OperatorPlan::tensor(std::string_view name, int rank) {
  ops::Planner& p = state_.planner;
  const bool is_extra =
      state_.is_backward && std::ranges::count(ops::backward_parameters({}), name) > 0;
  if (!is_extra && state_.schema.parameter(name).kind != OperatorParameter::Kind::tensor)
    fail("{} is not a Tensor", name);
  if (rank < 0 || rank > max_rank)
    fail("a tensor has 0 to {} axes, got {}", max_rank, rank);
  const Array given = p[name];
  p.when(is_extra || !state_.schema.parameter(name).accepts_none ? Expr(true) : given.present, [&] {
    p.add_input(given);
    p.require(given.shape.rank == rank, fmt::format("{} must have rank {}, got {{}}", name, rank),
              {given});
  });
  return Access::wrap(given.of_rank(rank));
}

SymJagged OperatorPlan::jagged(std::string_view values, std::string_view offsets, int rank) {
  const SymTensor rows = tensor(values, rank), checked = tensor(offsets, 1);
  return {rows, Access::wrap(
                    state_.planner.offsets(Access::of(checked).array, Access::of(rows.size(0))))};
}

SymInt OperatorPlan::integer(std::string_view name) const {
  const SymArgument number = scalar(name);
  if (!std::holds_alternative<SymInt>(number))
    fail("{} is not an int or a bool", name);
  return std::get<SymInt>(number);
}

SymArgument OperatorPlan::scalar(std::string_view name) const {
  const OperatorParameter::Kind kind = state_.schema.parameter(name).kind;
  if (kind == OperatorParameter::Kind::tensor)
    fail("{} is a Tensor, not a number", name);
  const SymInt number = Access::wrap(state_.planner.number(name));
  return kind == OperatorParameter::Kind::real ? SymArgument(SymReal{number}) : number;
}

SymInt OperatorPlan::is_cpu() const { // NOLINT(readability-convert-member-functions-to-static)
  return Access::wrap(plan::is_cpu());
}

void OperatorPlan::require(const SymInt& condition, std::string_view message) {
  // A plan's messages are formats.
  std::string text;
  for (const char letter : message)
    text.append(letter == '{' || letter == '}' ? 2 : 1, letter);
  state_.planner.require(Access::of(condition), text);
}

SymTensor OperatorPlan::output(const SymInt& dtype, const std::vector<SymInt>& shape) {
  if (state_.is_backward || state_.outputs == state_.schema.output_count())
    fail("a pass has more outputs than it may");
  const int position = state_.outputs++;
  return Access::wrap(state_.planner.add_result(position, fmt::format("output {}", position),
                                                Access::of(dtype), shape_of(shape)));
}

SymTensor OperatorPlan::saved(const SymInt& dtype, const std::vector<SymInt>& shape) {
  if (state_.is_backward || std::exchange(state_.made, 1) != 0 || state_.outputs == 0)
    fail("only the forward pass may save a tensor, once, and after its output");
  if (state_.wanted == 0)
    return scratch(dtype, shape);
  return Access::wrap(state_.planner.add_result(state_.schema.output_count(), "the saved tensor",
                                                Access::of(dtype), shape_of(shape)));
}

SymTensor OperatorPlan::gradient(const SymTensor& argument) {
  const Array& of = Access::of(argument).array;
  const auto found = std::ranges::find(state_.differentiable, of.name);
  const auto position = static_cast<int>(found - state_.differentiable.begin());
  if (!state_.is_backward || found == state_.differentiable.end() || state_.made >> position & 1)
    fail("only a backward pass has the gradient of {}, once, and if it is differentiable", of.name);
  state_.made |= 1U << position;
  ops::Planner& p = state_.planner;
  if (state_.wanted >> position & 1)
    return Access::wrap(p.add_result(position, "the gradient of " + of.name, of.dtype, of.shape));
  return Access::wrap(p.scratch(of.dtype, of.shape.sizes).only_if(of.present));
}

SymTensor OperatorPlan::scratch(const SymInt& dtype, const std::vector<SymInt>& shape) {
  return Access::wrap(state_.planner.scratch(Access::of(dtype), shape_of(shape)));
}

void OperatorPlan::launch(const Kernel& kernel, const std::vector<SymInt>& grid,
                          const std::vector<SymArgument>& arguments, const LaunchOptions& options) {
  const jit::KernelState& own = jit::KernelState::of(kernel);
  const std::vector<Parameter>& parameters = own.signature.parameters;
  const auto known = std::ranges::find(state_.kernels, kernel.name(), &Kernel::name);
  if (known == state_.kernels.end())
    state_.kernels.push_back(kernel);
  else if (&jit::KernelState::of(*known) != &own)
    fail("two different kernels are called '{}'", kernel.name());
  if (grid.empty() || grid.size() > 3 || arguments.size() != parameters.size())
    fail("kernel '{}' takes a grid of 1 to 3 sizes and {} arguments, got {} and {}", kernel.name(),
         parameters.size(), grid.size(), arguments.size());
  plan::Arguments passed;
  for (const SymArgument& given : arguments) {
    const auto argument = argument_for(state_.planner, parameters[passed.size()], given);
    if (!argument)
      fail("kernel '{}', argument {}: its parameter takes another kind", kernel.name(),
           passed.size());
    passed.push_back(*argument);
  }
  state_.planner.launch(kernel.name(), unwrap(grid), passed,
                        {options.warps, options.stages, options.allow_tf32});
}

void OperatorPlan::when(const SymInt& condition, const std::function<void()>& body) {
  const std::pair results(state_.outputs, state_.made);
  state_.planner.when(Access::of(condition), body);
  if (results != std::pair(state_.outputs, state_.made))
    fail("a result cannot depend on a condition; select its dtype or its sizes instead");
}

const Operator& register_operator(const CustomOperator& definition) {
  const Schema schema(definition.schema);
  // Both are recorded before either is registered, so that a failure leaves nothing behind.
  const auto maker = [&](bool is_backward) -> ops::RoutineMaker {
    return [recorded = Access::record(definition, schema, is_backward)](
               std::string name, const std::vector<std::string>&) -> const plan::Routine& {
      return plan::Routine::define(
          std::move(name), [made = recorded.first] { return made; }, recorded.second);
    };
  };
  try {
    check_definition(definition, schema);
    const ops::RoutineMaker forward = maker(false);
    return ops::define_custom(
        {.schema = definition.schema, .differentiable = definition.differentiable}, forward,
        definition.backward ? maker(true) : nullptr);
  } catch (const ArgumentError& error) {
    fail("cannot register {}: {}", schema.name(), error.what());
  }
}

} // namespace serra
