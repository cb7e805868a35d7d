#include "graph/lib/core/formula.h"

#include "serra/dsl/literal.h"
#include "support/fail.h"
#include "support/parse.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>
#include <map>
#include <optional>

namespace serra::graph {
namespace {

using Node = Formula::Node;

enum class Takes : std::uint8_t { anything, numbers, floats, bools, integers };

struct Signature {
  std::string_view name;
  int arity;
  Takes takes = Takes::floats;
  bool gives_bool = false;
};

/// In the order of Function.
constexpr auto signatures = std::to_array<Signature>({
    {"", 0},
    {"", 0},
    {"", 1, Takes::anything},
    {"select", 3, Takes::anything},
    {"add", 2, Takes::numbers},
    {"sub", 2, Takes::numbers},
    {"mul", 2, Takes::numbers},
    {"div", 2, Takes::numbers},
    {"min", 2, Takes::numbers},
    {"max", 2, Takes::numbers},
    {"neg", 1, Takes::numbers},
    {"abs", 1, Takes::numbers},
    {"relu", 1, Takes::numbers},
    {"less", 2, Takes::numbers, true},
    {"less_equal", 2, Takes::numbers, true},
    {"equal", 2, Takes::anything, true},
    {"and", 2, Takes::bools},
    {"or", 2, Takes::bools},
    {"not", 1, Takes::bools},
    {"exp", 1},
    {"log", 1},
    {"sqrt", 1},
    {"rsqrt", 1},
    {"sin", 1},
    {"cos", 1},
    {"tanh", 1},
    {"erf", 1},
    {"sigmoid", 1},
    {"gelu", 1},
    {"swish", 1},
    {"pow", 2, Takes::numbers},
    {"fmod", 2, Takes::numbers},
    {"floor", 1},
    {"ceil", 1},
    {"round", 1},
    {"log1p", 1},
    {"expm1", 1},
    {"atan", 1},
    {"bit_and", 2, Takes::integers},
    {"bit_or", 2, Takes::integers},
    {"bit_xor", 2, Takes::integers},
    {"shift_left", 2, Takes::integers},
    {"shift_right", 2, Takes::integers},
});

const Signature& signature_of(const Node& node) {
  return signatures.at(static_cast<std::size_t>(node.function));
}

std::string_view name_of(const Node& node) {
  return node.function == Function::cast ? to_string(node.dtype) : signature_of(node).name;
}

std::span<const int> operands_of(const Node& node) {
  return std::span(node.operands).first(signature_of(node).arity);
}

void check_literal(const Node& user, double value, DType dtype) {
  const bool whole = value == std::trunc(value) && std::abs(value) <= 0x1p53;
  if (!is_floating(dtype) && !(whole && Literal(static_cast<i64>(value)).fits(dtype)))
    fail("{} cannot take {} as {}", name_of(user), value, to_string(dtype));
}

DType type_of(const Formula& formula, const Node& node, const std::vector<DType>& types) {
  std::span<const int> operands = operands_of(node);
  if (node.function == Function::select) {
    if (types[operands[0]] != DType::boolean)
      fail("select needs a bool condition, got {}", to_string(types[operands[0]]));
    operands = operands.subspan(1);
  }
  auto is_literal = [&](int operand) { return formula[operand].function == Function::literal; };
  const auto typed = std::ranges::find_if_not(operands, is_literal);
  const DType dtype = typed == operands.end() ? DType::f32 : types[*typed];
  for (const int operand : operands)
    if (is_literal(operand))
      check_literal(node, formula[operand].number, dtype);
    else if (types[operand] != dtype)
      fail("{} needs operands of one dtype, got {} and {}", name_of(node), to_string(dtype),
           to_string(types[operand]));

  const Signature& signature = signature_of(node);
  const std::array<std::pair<bool, std::string_view>, 5> demands{
      {{true, ""},
       {dtype != DType::boolean, "numbers"},
       {is_floating(dtype), "floats"},
       {dtype == DType::boolean, "bools"},
       {is_integer(dtype), "integers"}}};
  if (const auto& [met, wanted] = demands.at(static_cast<std::size_t>(signature.takes)); !met)
    fail("{} takes {}, got {}", name_of(node), wanted, to_string(dtype));
  if (node.function == Function::cast && !is_operator_dtype(node.dtype))
    fail("a formula cannot compute in {}", to_string(node.dtype));
  if (node.function == Function::cast)
    return node.dtype;
  return signature.gives_bool ? DType::boolean : dtype;
}

class Parser {
public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Formula parse() {
    std::vector<int> results;
    do {
      const std::string_view first = word();
      if (accept('='))
        names_[first] = expression(word());
      else
        results.push_back(expression(first));
    } while (accept(','));
    if (!rest_.empty() || results.empty())
      refuse(results.empty() ? "a result" : "a comma");
    return builder_.finish(results);
  }

private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    fail("the formula needs {} before '{}'", wanted, rest_.substr(0, 20));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  bool accept(char mark) {
    skip_spaces();
    const bool found = rest_.starts_with(mark);
    rest_.remove_prefix(found ? 1 : 0);
    return found;
  }

  std::string_view word() {
    skip_spaces();
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(" ,=()"));
    if (taken.empty())
      refuse("a name or a number");
    rest_.remove_prefix(taken.size());
    return taken;
  }

  int expression(std::string_view head) {
    if (++words_ > Formula::max_terms)
      fail("a formula may have at most {} terms", Formula::max_terms);
    if (accept('('))
      return call(head);
    if (const auto named = names_.find(head); named != names_.end())
      return named->second;
    if (const auto position = parse_number<std::uint16_t>(head.substr(1));
        position && head[0] == 'x')
      return builder_.input(*position);
    if (const auto value = parse_number<double>(head))
      return builder_.literal(*value);
    fail("the formula has no value called '{}'", head);
  }

  int call(std::string_view name) {
    Node node{.function = Function::cast};
    if (const std::optional<DType> dtype = parse_dtype(name)) {
      node.dtype = *dtype;
    } else {
      const auto* found = std::ranges::find(signatures, name, &Signature::name);
      if (found == signatures.end())
        fail("there is no elementwise function '{}'", name);
      node.function = static_cast<Function>(found - signatures.begin());
    }
    for (int i = 0, arity = signature_of(node).arity; i < arity; ++i) {
      node.operands.at(i) = expression(word());
      if (!accept(i + 1 < arity ? ',' : ')'))
        fail("{} takes {} operand{}", name, arity, arity == 1 ? "" : "s");
    }
    return builder_.add(node);
  }

  std::string_view rest_;
  Formula::Builder builder_;
  std::map<std::string_view, int> names_;
  int words_ = 0;
};

} // namespace

bool Node::operator==(const Node& other) const {
  return function == other.function && operands == other.operands && dtype == other.dtype &&
         std::bit_cast<i64>(number) == std::bit_cast<i64>(other.number);
}

int Formula::Builder::add(const Node& node) {
  if (const auto known = std::ranges::find(nodes_, node); known != nodes_.end())
    return static_cast<int>(known - nodes_.begin());
  nodes_.push_back(node);
  return static_cast<int>(nodes_.size()) - 1;
}

std::vector<int> Formula::Builder::splice(const Formula& formula, std::span<const int> inputs) {
  std::vector<int> made, results = formula.results();
  for (Node node : formula.nodes()) {
    for (int& operand : node.operands)
      operand = operand < 0 ? operand : made[operand];
    made.push_back(node.function == Function::input ? inputs[node.position()] : add(node));
  }
  for (int& result : results)
    result = made[result];
  return results;
}

Formula Formula::Builder::finish(std::span<const int> results) const {
  // Numbering in the order of a walk from the results drops the unused, and is canonical.
  Formula formula;
  formula.nodes_.clear();
  formula.results_.clear();
  std::vector<int> numbers(nodes_.size(), -1);
  auto visit = [&](auto& self, int old) -> int {
    if (old >= 0 && numbers[old] < 0) {
      Node node = nodes_[old];
      for (int& operand : node.operands)
        operand = self(self, operand);
      numbers[old] = static_cast<int>(formula.nodes_.size());
      formula.nodes_.push_back(node);
    }
    return old < 0 ? old : numbers[old];
  };
  for (const int result : results)
    formula.results_.push_back(visit(visit, result));
  return formula;
}

Formula Formula::parse(std::string_view text) {
  return Parser(text).parse();
}

bool Formula::reads(int input) const {
  return std::ranges::count(nodes_, Node{.number = static_cast<double>(input)}) > 0;
}

std::vector<DType> Formula::node_types(std::span<const DType> inputs) const {
  std::vector<DType> types;
  for (const Node& node : nodes_) {
    if (node.function != Function::input)
      types.push_back(type_of(*this, node, types));
    else if (node.position() < std::ssize(inputs))
      types.push_back(inputs[node.position()]);
    else
      fail("the formula reads x{}, but has {} inputs", node.position(), inputs.size());
  }
  return types;
}

std::vector<DType> Formula::result_types(std::span<const DType> inputs) const {
  const std::vector<DType> types = node_types(inputs);
  std::vector<DType> results;
  for (const int result : results_) {
    if (nodes_[result].function == Function::literal)
      fail("a formula's result cannot be a bare number, which has no dtype");
    results.push_back(types[result]);
  }
  return results;
}

std::string to_string(const Formula& formula) {
  std::vector<int> uses(formula.nodes().size());
  for (const Node& node : formula.nodes())
    for (const int operand : operands_of(node))
      ++uses[operand];
  for (const int result : formula.results())
    ++uses[result];

  std::vector<std::string> texts, items;
  for (const Node& node : formula.nodes()) {
    if (node.function == Function::input || node.function == Function::literal) {
      texts.push_back(
          fmt::format("{}{}", node.function == Function::input ? "x" : "", node.number));
      continue;
    }
    std::string text = std::string(name_of(node)) + "(";
    for (const int operand : operands_of(node))
      text += (text.ends_with('(') ? "" : ", ") + texts[operand];
    text += ")";
    if (uses[texts.size()] > 1) {
      const std::string name = fmt::format("t{}", items.size());
      items.push_back(fmt::format("{} = {}", name, text));
      text = name;
    }
    texts.push_back(std::move(text));
  }
  for (const int result : formula.results())
    items.push_back(texts[result]);
  return fmt::format("{}", fmt::join(items, ", "));
}

} // namespace serra::graph
