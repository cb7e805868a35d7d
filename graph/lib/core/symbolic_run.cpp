#include "graph/lib/core/symbolic_run.h"

#include "support/gpus.h"

#include <algorithm>

namespace serra::graph {
namespace {

using plan::Op;

constexpr i64 most_threads = 4096;
constexpr Interval truth{0, 1}, anything{0, size_limit};

} // namespace

SymbolicRun::SymbolicRun(const plan::Plan& plan, std::vector<SymbolicValue> values, int results,
                         Ranges ranges, std::optional<Device> device)
    : Evaluator(plan), values_(std::move(values)), results_(results), ranges_(std::move(ranges)),
      device_(device) {
  for (SymbolicValue& value : values_) {
    if (auto* number = std::get_if<Size>(&value))
      *number = settled(*number);
    if (auto* tensor = std::get_if<SymbolicTensor>(&value)) {
      auto& [shape, strides, offset] = tensor->layout;
      offset = settled(offset);
      for (Sizes* sizes : {&shape, &strides})
        std::ranges::transform(*sizes, sizes->begin(), [&](const Size& s) { return settled(s); });
    }
  }
}

Size SymbolicRun::settled(const Size& size) const {
  return substitute(size, [&](const std::string& name) {
    const auto [low, high] = ranges_.of(Size::named(name));
    return low == high ? Size(low) : Size::named(name);
  });
}

Size SymbolicRun::unknown(Interval range, const Sizes& from) {
  if (range.low >= range.high)
    return range.low;
  // No dimension has such a name.
  const std::string name = fmt::format("?{}", unknowns_.size());
  std::vector<std::string> behind;
  for (const Size& size : from)
    for (const std::string& dimension : dimensions_of(size))
      collect_names(Size::named(dimension), behind);
  unknowns_.emplace(name, std::move(behind));
  ranges_.add(name, {0, std::min(plan::apply(Op::sub, range.high, range.low), size_limit)});
  return Size::named(name) + range.low;
}

std::vector<std::string> SymbolicRun::dimensions_of(const Size& size) const {
  std::vector<std::string> names, dimensions;
  collect_names(size, names);
  for (const std::string& name : names)
    for (const std::string& each :
         unknowns_.contains(name) ? unknowns_.at(name) : std::vector{name})
      collect_names(Size::named(each), dimensions);
  return dimensions;
}

Size SymbolicRun::combine(Op op, const Size& a, const Size& b) {
  if (a.is_static() && b.is_static())
    return plan::apply(op, a.constant(), b.constant());
  const Interval x = ranges_.of(a), y = ranges_.of(b), gap = ranges_.of(b - a);
  switch (op) {
  case Op::add:
    return a + b;
  case Op::sub:
    return a - b;
  case Op::mul:
    return a * b;
  case Op::same:
    return a == b;
  case Op::equal:
    return a == b ? 1 : gap.low > 0 || gap.high < 0 ? 0 : unknown(truth, {a, b});
  case Op::less:
    return gap.low > 0 ? 1 : gap.high <= 0 ? 0 : unknown(truth, {a, b});
  case Op::min:
  case Op::max:
    if (gap.low >= 0 || gap.high <= 0)
      return (gap.low >= 0) == (op == Op::min) ? a : b;
    break;
  case Op::div:
  case Op::ceil_div:
  case Op::mod:
    if (b.is_static() && y.low > 0 && is_multiple(a, y.low))
      return op == Op::mod ? 0 : Size::floor_div(a, y.low);
    if (op == Op::mod)
      return unknown({std::min<i64>(x.low, 0), std::max<i64>(y.high - 1, 0)}, {a, b});
    break;
  case Op::power_of_two:
  case Op::bit_width:
    break;
  default:
    return unknown(anything, {a, b});
  }
  // These rise or fall with each operand, but for a divisor below 1.
  Interval hull{INT64_MAX, INT64_MIN};
  for (const i64 left : {x.low, x.high})
    for (const i64 right : {y.low, std::clamp<i64>(1, y.low, y.high), y.high})
      hull = {std::min(hull.low, plan::apply(op, left, right)),
              std::max(hull.high, plan::apply(op, left, right))};
  return unknown(hull, {a, b});
}

Size SymbolicRun::either(const Size& condition, const Size& a, const Size& b) {
  const Interval x = ranges_.of(a), y = ranges_.of(b);
  return a == b ? a
                : unknown({std::min(x.low, y.low), std::max(x.high, y.high)}, {condition, a, b});
}

const SymbolicValue& SymbolicRun::in(plan::Slot slot) const {
  static const SymbolicValue none;
  const auto at = static_cast<std::size_t>(slot);
  return at < values_.size() ? values_[at] : none;
}

Sizes SymbolicRun::sizes(std::span<const plan::NodeId> ids) {
  Sizes all(ids.size());
  std::ranges::transform(ids, all.begin(), [&](plan::NodeId id) { return value(id); });
  return all;
}

SymbolicTensor SymbolicRun::tensor(plan::Slot slot) {
  if (slot < plan_.first_scratch()) {
    const auto* given = std::get_if<SymbolicTensor>(&in(slot));
    return given ? *given : SymbolicTensor{DType::f32};
  }
  const auto& [type, shape] =
      plan_.scratch[static_cast<int>(slot) - static_cast<int>(plan_.first_scratch())];
  SymbolicTensor made{dtype(type), Layout::row_major(sizes(axes(shape)))};
  scratch_bytes[slot] = ranges_.most(product(made.layout.shape) * size_of(made.dtype));
  return made;
}

SymbolicTensor SymbolicRun::tensor(const plan::View& view) {
  SymbolicTensor base = tensor(view.slot);
  if (!view.layout)
    return base;
  const auto& [type, shape, strides, offset] = *view.layout;
  const Size start =
      combine(Op::div, base.layout.offset * size_of(base.dtype), size_of(dtype(type)));
  return {dtype(type), {sizes(shape), sizes(strides), start + value(offset)}};
}

Size SymbolicRun::leaf(const plan::Node& node) {
  const auto slot = plan::Slot(node.operands[0]);
  const int axis = node.operands[1];
  switch (node.op) {
  case Op::number:
    return std::holds_alternative<Size>(in(slot)) ? std::get<Size>(in(slot)) : 0;
  case Op::given:
    return in(slot).index() != 0;
  case Op::wanted:
    return slot < plan_.result(results_);
  case Op::answer: {
    const auto* host = std::get_if<plan::Host>(&plan_.steps[node.operands[0]].action);
    if (!host || host->kind != plan::Host::Kind::measure)
      return unknown(anything);
    is_measured = true;
    return measure.value_or(0);
  }
  case Op::is_cpu:
    return device_ ? device_->is_cpu() : unknown(truth);
  case Op::has_warpgroups:
    return device_ ? gpu_like(device_->compute_capability()).has_warpgroups : unknown(truth);
  case Op::threads:
    return unknown({1, most_threads});
  case Op::capturing:
  case Op::specializes:
    return unknown(truth);
  default:
    break;
  }
  const auto [type, layout] = tensor(slot);
  if (node.op == Op::size || node.op == Op::stride)
    return axis >= layout.rank() ? node.op == Op::size
                                 : (node.op == Op::size ? layout.shape : layout.strides)[axis];
  if (node.op == Op::misalignment)
    return combine(Op::mod, layout.offset * size_of(type), 16);
  return node.op == Op::rank ? layout.rank() : static_cast<int>(type);
}

std::string SymbolicRun::describe(const plan::View& view) {
  const auto [type, layout] = tensor(view.slot);
  return std::string(to_string(type)) + to_string(layout.shape);
}

void SymbolicRun::check(const plan::Step& step, std::string_view name) {
  const auto* require = std::get_if<plan::Require>(&step.action);
  if (require && !require->of_strides && value(step.when) == 1 && value(step.needed) == 1 &&
      !may_hold(require->condition))
    fail("{}: {}", name, message(*require));
}

} // namespace serra::graph
