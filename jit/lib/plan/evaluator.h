// Evaluates a plan's expressions on demand, each at most once, in any kind of number: integers for
// a run, polynomials for a graph, or a framework's symbols.
#pragma once

#include "jit/lib/plan/plan.h"
#include "serra/jit/autotune.h"
#include "support/fail.h"

#include <algorithm>
#include <bit>

namespace serra::plan {

/// A node's value, if it is known.
template <class Number>
struct Cell : std::optional<Number> {
  using std::optional<Number>::optional;
};
/// One number stands for none. If a node really has it, that is only computed again.
template <>
struct Cell<i64> {
  static constexpr i64 none = INT64_MIN + 0x5e77a;
  explicit operator bool() const { return number != none; }
  i64 operator*() const { return number; }

  i64 number = none;
};

/// `pattern` with these in its braces.
std::string format_message(const std::string& pattern, const std::vector<std::string>& parts);

/// `Domain` derives from this, and has
///
///     Number leaf(const Node&);
///     Number combine(Op, const Number&, const Number&);
///     std::optional<i64> exactly(const Number&);       // If it has only one value.
///     Number either(condition, const Number&, const Number&);  // For a condition that has not.
template <class Domain, class Number>
class Evaluator {
public:
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  Number value(NodeId id) {
    Cell<Number>& cell = cells_[static_cast<std::size_t>(id)];
    if (!cell)
      cell = {compute(plan_[id])};
    return *cell;
  }

  /// False only if it certainly is.
  bool may_hold(NodeId id) { return domain().exactly(value(id)) != 0; }
  /// Of what has one value in every domain, such as a dtype or a rank.
  i64 integer(NodeId id) { return domain().exactly(value(id)).value_or(-1); }
  DType dtype(NodeId id) { return detail::info_of(static_cast<DType>(integer(id))).dtype; }

  std::span<const NodeId> axes(NodeId rank, std::span<const NodeId> sizes) {
    return sizes.first(std::clamp<i64>(integer(rank), 0, std::ssize(sizes)));
  }
  std::span<const NodeId> axes(const Shape& shape) { return axes(shape.rank, shape.sizes); }

  /// Of a failed requirement. The domain also has `text(Number)`, and `describe(View)`.
  std::string message(const Require& step) {
    std::vector<std::string> parts;
    parts.reserve(step.operands.size());
    for (const Operand& operand : step.operands)
      parts.push_back(text_of(operand));
    return format_message(step.message, parts);
  }

  TuningKey key_of(const Tuning& tuning) {
    TuningKey key{dtype(tuning.dtype), integers(tuning.widths), integer(tuning.rows),
                  integer(tuning.batch), integer(tuning.bound)};
    for (const auto& [word, applies] : tuning.flags)
      if (may_hold(applies))
        key.extra.append(key.extra.empty() ? "" : " ").append(word);
    return key;
  }

  TileConfig default_of(const Launch& launch) {
    return {launch.tuning ? integers(launch.tuning->tiles) : Dims(),
            static_cast<int>(integer(launch.warps)), static_cast<int>(integer(launch.stages))};
  }

protected:
  Dims integers(std::span<const NodeId> ids) {
    Dims dims;
    for (const NodeId id : ids)
      dims.push_back(integer(id));
    return dims;
  }

  /// Takes another configuration. The values of the nodes in `tuned` are forgotten.
  void configure(const TileConfig& config, std::span<const int> tuned) {
    tiles_ = config.tiles;
    for (const int at : tuned)
      cells_[at] = {};
  }

  const Plan& plan_;
  Cell<Number>* cells_ = nullptr;

private:
  friend Domain;
  explicit Evaluator(const Plan& plan) : plan_(plan), own_(plan.nodes.size()) {
    cells_ = own_.data();
  }
  /// For a domain that then sets `cells_` to its own.
  Evaluator(const Plan& plan, std::nullptr_t) : plan_(plan) {}

  Domain& domain() { return static_cast<Domain&>(*this); }

  [[gnu::noinline]] Number compute(const Node& node) {
    if (node.op == Op::constant)
      return Number(node.value);
    const auto operand = [&](int position) { return value(NodeId(node.operands[position])); };
    if (node.op == Op::tile)
      return Number(tiles_[node.operands[0]]);
    if (node.op < Op::select)
      return domain().leaf(node);
    const Number first = operand(0);
    if (node.op != Op::select)
      return domain().combine(node.op, first, arity(node.op) > 1 ? operand(1) : first);
    if (const std::optional<i64> condition = domain().exactly(first))
      return operand(*condition ? 1 : 2);
    return domain().either(first, operand(1), operand(2));
  }

  std::string text_of(const Operand& operand) {
    if (!operand.views.empty())
      return domain().describe(plan_[operand.views[0]]);
    const NodeId first = operand.nodes.at(0);
    if (operand.kind == Operand::Kind::real)
      return fmt::to_string(std::bit_cast<double>(integer(first)));
    if (operand.kind == Operand::Kind::dtype)
      return std::string(to_string(dtype(first)));
    if (operand.kind != Operand::Kind::sizes)
      return domain().text(value(first));
    std::vector<std::string> sizes;
    for (const NodeId size : axes(first, std::span(operand.nodes).subspan(1)))
      sizes.push_back(domain().text(value(size)));
    return fmt::format("[{}]", fmt::join(sizes, ", "));
  }

  std::vector<Cell<Number>> own_;
  Dims tiles_;
};

} // namespace serra::plan
