#include "jit/lib/plan/stored.h"

#include "jit/lib/plan/checks.h"

namespace serra::plan {
namespace {

using jit::integer_in;
using jit::items;
using jit::Json;
using jit::position_among;

constexpr auto op_names = std::to_array<std::string_view>({"constant",
                                                           "number",
                                                           "given",
                                                           "wanted",
                                                           "dtype",
                                                           "rank",
                                                           "size",
                                                           "stride",
                                                           "misalignment",
                                                           "answer",
                                                           "tile",
                                                           "is_cpu",
                                                           "has_warpgroups",
                                                           "threads",
                                                           "capturing",
                                                           "specializes",
                                                           "select",
                                                           "add",
                                                           "sub",
                                                           "mul",
                                                           "div",
                                                           "ceil_div",
                                                           "mod",
                                                           "min",
                                                           "max",
                                                           "less",
                                                           "equal",
                                                           "same",
                                                           "has_bit",
                                                           "real_less",
                                                           "power_of_two",
                                                           "bit_width",
                                                           "to_real",
                                                           "to_integer",
                                                           "f32_bits",
                                                           "inverse_root"});
static_assert(op_names.size() == static_cast<std::size_t>(Op::inverse_root) + 1);
constexpr auto step_names =
    std::to_array<std::string_view>({"input", "require", "result", "check", "host", "launch"});

/// Evaluation recurses once for each level.
constexpr int max_depth = 256;

// clang-format off
auto members(Shape& x) { return std::tie(x.rank, x.sizes); }
auto members(Scratch& x) { return std::tie(x.dtype, x.shape); }
auto members(View::Layout& x) { return std::tie(x.dtype, x.shape, x.strides, x.offset); }
auto members(View& x) { return std::tie(x.slot, x.present, x.layout); }
auto members(Operand& x) { return std::tie(x.kind, x.nodes, x.views); }
auto members(Input& x) { return std::tie(x.slot, x.name); }
auto members(Require& x) { return std::tie(x.condition, x.message, x.operands, x.of_strides); }
auto members(Result& x) { return std::tie(x.slot, x.name, x.dtype, x.shape); }
auto members(Check::Series& x) { return std::tie(x.view, x.reading); }
auto members(Check& x) { return std::tie(x.kind, x.series, x.limits, x.messages, x.shown); }
auto members(Host& x) { return std::tie(x.kind, x.function, x.arguments); }
auto members(Tuning::Flag& x) { return std::tie(x.word, x.applies); }
auto members(Tuning& x) { return std::tie(x.dtype, x.rows, x.batch, x.bound, x.widths, x.tiles, x.flags); }
auto members(Launch& x) {
  return std::tie(x.kernel, x.grid, x.warps, x.stages, x.allow_tf32, x.arguments, x.tuning, x.checks, x.messages);
}
auto members(Step& x) { return std::tie(x.when, x.needed, x.action); }
auto members(Plan& x) { return std::tie(x.parameters, x.nodes, x.scratch, x.views, x.steps); }
// clang-format on

template <class T>
Json write(const T& value) {
  Json list = Json::array();
  if constexpr (std::is_same_v<T, Node>) {
    if (value.op == Op::constant)
      return value.value;
    list.push_back(op_names.at(static_cast<std::size_t>(value.op)));
    for (int at = 0; at < (value.op < Op::select ? 2 : arity(value.op)); ++at)
      list.push_back(value.operands.at(at));
  } else if constexpr (requires { members(const_cast<T&>(value)); }) {
    std::apply([&](const auto&... member) { (list.push_back(write(member)), ...); },
               members(const_cast<T&>(value)));
  } else if constexpr (requires { value.index(); }) {
    list.push_back(step_names.at(value.index()));
    std::visit([&](const auto& action) { list.push_back(write(action)); }, value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? write(*value) : Json();
  } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
    for (const auto& item : value)
      list.push_back(write(item));
  } else {
    return value;
  }
  return list;
}

class Reader {
public:
  explicit Reader(const Json& stored)
      : first_scratch_(items(stored.at(0)).size() + max_results),
        slots_(first_scratch_ + items(stored.at(2)).size()), steps_(items(stored.at(4)).size()) {
    read(stored, plan);
  }

  Plan plan;

private:
  template <class T>
  void read(const Json& in, T& record) {
    int position = 0;
    std::apply([&](auto&... member) { (read(in.at(position++), member), ...); }, members(record));
    if (!is_whole(record))
      fail("one of its plans has a record with the wrong number of parts");
  }

  template <class T>
  void read(const Json& in, std::vector<T>& list) {
    for (const Json& item : items(in)) {
      T next{};
      read(item, next);
      list.push_back(std::move(next));
    }
  }

  template <class T>
  void read(const Json& in, std::optional<T>& maybe) {
    if (!in.is_null())
      read(in, maybe.emplace());
  }

  template <class... Actions>
  void read(const Json& in, std::variant<Actions...>& action) {
    const std::array<std::variant<Actions...>, sizeof...(Actions)> kinds{Actions{}...};
    action = kinds.at(jit::named<std::size_t>(step_names, in.at(0)));
    std::visit([&](auto& chosen) { read(in.at(1), chosen); }, action);
  }

  void read(const Json& in, std::array<NodeId, 3>& grid) {
    for (std::size_t axis = 0; axis < grid.size(); ++axis)
      read(in.at(axis), grid[axis]);
  }

  void read(const Json& in, Node& node) {
    int depth = 0;
    if (!in.is_array()) {
      node = {Op::constant, {}, integer_in(in, INT64_MIN, INT64_MAX)};
    } else if (node.op = jit::named<Op>(op_names, in.at(0)); node.op < Op::select) {
      // Scratch is made from expressions, which so cannot ask about it.
      node.operands = {position_among(in.at(1), node.op == Op::answer ? steps_
                                                : node.op == Op::tile ? max_rank
                                                                      : first_scratch_),
                       position_among(in.at(2), max_rank)};
    }
    for (int at = 0; at < arity(node.op); ++at) {
      node.operands.at(at) = position_among(in.at(at + 1), plan.nodes.size());
      depth = std::max(depth, depths_[node.operands.at(at)] + 1);
    }
    if (depths_.push_back(depth); depth > max_depth || depths_.size() > max_nodes)
      fail("a plan may have at most {} expressions, {} deep", max_nodes, max_depth);
  }

  template <class Enum>
  static void up_to(Enum last, const Json& in, Enum& value) {
    value = static_cast<Enum>(integer_in(in, 0, static_cast<i64>(last)));
  }
  // clang-format off
  void read(const Json& in, NodeId& id) { id = NodeId(position_among(in, plan.nodes.size())); }
  void read(const Json& in, ViewId& id) { id = ViewId(position_among(in, plan.views.size())); }
  void read(const Json& in, Slot& slot) { slot = Slot(position_among(in, slots_)); }
  void read(const Json& in, Operand::Kind& kind) { up_to(Operand::Kind::sizes, in, kind); }
  void read(const Json& in, Check::Kind& kind) { up_to(Check::Kind::within, in, kind); }
  void read(const Json& in, Check::Reading& reading) { up_to(Check::Reading::gaps, in, reading); }
  void read(const Json& in, Host::Kind& kind) { up_to(Host::Kind::work, in, kind); }
  void read(const Json& in, std::string& text) { text = jit::text(in); }
  void read(const Json& in, bool& truth) { truth = in.get<bool>(); }
  // clang-format on

  static bool is_whole(const auto&) { return true; }
  static bool is_whole(const View::Layout& layout) {
    return layout.shape.size() == layout.strides.size();
  }
  bool is_whole(const Result& result) const {
    return result.slot >= plan.result(0) && result.slot < plan.first_scratch();
  }
  static bool is_whole(const Check& check) {
    const auto [series, limits, messages] = check_forms.at(static_cast<std::size_t>(check.kind));
    return check.series.size() == series && check.limits.size() == limits &&
           check.messages.size() == messages;
  }
  static bool is_whole(const Require& step) {
    return std::ranges::none_of(step.operands, [](const Operand& operand) {
      return operand.nodes.empty() && operand.views.empty();
    });
  }
  static bool is_whole(const Operand& operand) {
    using enum Operand::Kind;
    if (operand.kind == tensor || operand.kind == jagged || operand.kind == given_list ||
        operand.kind == given_numbers)
      return operand.views.size() == (operand.kind == jagged ? 2 : 1);
    return operand.kind == list || operand.kind == error_word || !operand.nodes.empty();
  }

  std::size_t first_scratch_, slots_, steps_;
  std::vector<int> depths_;
};

} // namespace

Json write_plan(const Plan& plan) {
  return write(plan);
}

Plan read_plan(const Json& stored) {
  return Reader(stored).plan;
}

} // namespace serra::plan
