#include "serra/ops/schema.h"

#include "support/fail.h"
#include "support/parse.h"

#include <algorithm>
#include <array>

namespace serra {
namespace {

using Kind = OperatorParameter::Kind;
using Text = std::string_view;

/// In the order of Argument's alternatives.
constexpr std::array<Text, 5> type_names{"None", "Tensor", "int", "float", "bool"};

Text type_name(Kind kind) {
  return type_names.at(static_cast<std::size_t>(kind));
}

Text trim(Text text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// Removes and returns what precedes `mark`, or all of `text` if it has none.
Text take_until(Text& text, Text mark) {
  const Text taken = text.substr(0, text.find(mark));
  text.remove_prefix(std::min(taken.size() + mark.size(), text.size()));
  return trim(taken);
}

std::optional<Argument> parse_scalar(Kind kind, Text text) {
  if (kind == Kind::integer)
    return parse_number<std::int64_t>(text);
  if (kind == Kind::real)
    return parse_number<double>(text);
  if (kind == Kind::boolean && (text == "true" || text == "True"))
    return true;
  if (kind == Kind::boolean && (text == "false" || text == "False"))
    return false;
  return std::nullopt;
}

OperatorParameter parse_parameter(Text text) {
  OperatorParameter parameter;
  Text type = take_until(text, " ");
  parameter.accepts_none = type.ends_with('?');
  type.remove_suffix(parameter.accepts_none);
  const auto* known = std::find(type_names.begin() + 1, type_names.end(), type);
  if (known == type_names.end())
    fail("'{}' is not a type", type);
  parameter.kind = static_cast<Kind>(known - type_names.begin());
  parameter.name = take_until(text, "=");
  if (parameter.name.empty())
    fail("a parameter of type {} has no name", type);
  if (!text.empty())
    parameter.default_value = parameter.parse(trim(text));
  return parameter;
}

int count_outputs(Text text) {
  if (text.starts_with('(') && text.ends_with(')'))
    text = text.substr(1, text.size() - 2);
  int count = 0;
  for (; count == 0 || !text.empty(); ++count)
    if (take_until(text, ",") != type_name(Kind::tensor))
      fail("it must end in '-> Tensor', or in several of those in parentheses");
  return count;
}

Argument checked(const Schema& schema, const OperatorParameter& parameter, Argument value) {
  if (const auto* tensor = std::get_if<Tensor>(&value); tensor && !tensor->defined())
    value = {};
  if (const auto* whole = std::get_if<std::int64_t>(&value); whole && parameter.kind == Kind::real)
    value = static_cast<double>(*whole);
  if (value.index() != static_cast<std::size_t>(parameter.kind) &&
      !(parameter.accepts_none && std::holds_alternative<std::monostate>(value)))
    fail("{}: {} must be of type {}, but is {}", schema.name(), parameter.name,
         type_name(parameter.kind), type_names.at(value.index()));
  return value;
}

template <class T>
T value_of(const Arguments& arguments, Text name) {
  const Argument& value = arguments[name];
  if (!std::holds_alternative<T>(value))
    fail("{}: {} was read as {}, but is {}", arguments.schema().name(), name,
         type_names.at(Argument(T{}).index()), type_names.at(value.index()));
  return std::get<T>(value);
}

} // namespace

Argument OperatorParameter::parse(Text text) const {
  if (accepts_none && text == "None")
    return {};
  if (const auto value = parse_scalar(kind, text))
    return *value;
  fail("{} must be of type {}, but is '{}'", name, type_name(kind), text);
}

Schema::Schema(Text text) try : text_(text) {
  Text rest = text;
  name_ = take_until(rest, "(");
  for (Text list = take_until(rest, ") -> "); !list.empty();) {
    OperatorParameter parameter = parse_parameter(take_until(list, ","));
    if (find(parameter.name))
      fail("it has two parameters called {}", parameter.name);
    parameters_.push_back(std::move(parameter));
  }
  output_count_ = count_outputs(rest);
} catch (const ArgumentError& error) {
  fail("cannot read the schema '{}': {}", text, error.what());
}

const OperatorParameter* Schema::find(Text name) const {
  const auto found = std::ranges::find(parameters_, name, &OperatorParameter::name);
  return found == parameters_.end() ? nullptr : &*found;
}

const OperatorParameter& Schema::parameter(Text name) const {
  if (const OperatorParameter* found = find(name))
    return *found;
  fail("there is no parameter '{}' in {}", name, text_);
}

Arguments::Arguments(const Schema& schema, const std::map<std::string, Argument>& given)
    : schema_(&schema) {
  for (const auto& [name, value] : given)
    schema.parameter(name);
  for (const OperatorParameter& parameter : schema.parameters()) {
    if (const auto found = given.find(parameter.name); found != given.end())
      values_.push_back(checked(schema, parameter, found->second));
    else if (parameter.default_value)
      values_.push_back(*parameter.default_value);
    else
      fail("{}: the argument {} {} is missing", schema.name(), type_name(parameter.kind),
           parameter.name);
  }
}

const Argument& Arguments::operator[](Text name) const {
  return values_[&schema_->parameter(name) - schema_->parameters().data()];
}

Tensor Arguments::tensor(Text name) const {
  return std::holds_alternative<std::monostate>((*this)[name]) ? Tensor()
                                                               : value_of<Tensor>(*this, name);
}

std::int64_t Arguments::integer(Text name) const {
  return value_of<std::int64_t>(*this, name);
}

double Arguments::real(Text name) const {
  return value_of<double>(*this, name);
}

bool Arguments::boolean(Text name) const {
  return value_of<bool>(*this, name);
}

} // namespace serra
