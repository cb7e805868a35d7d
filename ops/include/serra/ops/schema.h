// An operator's signature, and values bound to it by name.
#pragma once

#include "serra/runtime/tensor.h"

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace serra {

/// What a parameter can be given. The first alternative is None.
using Argument = std::variant<std::monostate, Tensor, std::int64_t, double, bool>;

struct SERRA_API OperatorParameter {
  /// In the order of Argument's alternatives.
  enum class Kind : std::uint8_t { tensor = 1, integer, real, boolean };

  /// Reads a scalar: "33", "-1.5", "-inf", "true", "False", or "None" if that is accepted.
  Argument parse(std::string_view text) const;

  std::string name;
  Kind kind = Kind::tensor;
  bool accepts_none = false;
  std::optional<Argument> default_value;
};

/// Written in PyTorch's notation, so that one text serves every binding:
///
///   scale(Tensor x, Tensor? bias=None, float by=1.0, bool negate=False) -> Tensor
///
/// The types are Tensor, int, float and bool, with `?` to accept None. The result is Tensor, or
/// several in parentheses.
class SERRA_API Schema {
public:
  explicit Schema(std::string_view text);

  const std::string& text() const { return text_; }
  const std::string& name() const { return name_; }
  const std::vector<OperatorParameter>& parameters() const { return parameters_; }
  int output_count() const { return output_count_; }

  /// Null if there is no such parameter.
  const OperatorParameter* find(std::string_view name) const;
  /// Throws an ArgumentError that lists the parameters if there is none.
  const OperatorParameter& parameter(std::string_view name) const;

private:
  std::string text_;
  std::string name_;
  std::vector<OperatorParameter> parameters_;
  int output_count_ = 0;
};

/// A value of the right kind for every parameter of a schema, which must outlive it.
class SERRA_API Arguments {
public:
  /// Fills in defaults. A name that is unknown or missing, or a value of another kind, is an
  /// ArgumentError. An integer is accepted for a float.
  Arguments(const Schema& schema, const std::map<std::string, Argument>& given);

  const Schema& schema() const { return *schema_; }
  /// In the order of the schema's parameters.
  const std::vector<Argument>& values() const { return values_; }
  const Argument& operator[](std::string_view name) const;

  /// Undefined for None.
  Tensor tensor(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  bool boolean(std::string_view name) const;

private:
  const Schema* schema_;
  std::vector<Argument> values_;
};

} // namespace serra
