// What a kernel takes: as its body sees it, and as a launch passes it.
#pragma once

#include "serra/dsl/view.h"
#include "serra/runtime/error.h"
#include "serra/runtime/jagged.h"

#include <new>
#include <optional>
#include <span>
#include <variant>

namespace serra {

// A kernel body's parameters have these types, or `Const<T>`. With no T, any dtype is accepted,
// and each one compiles the kernel again.

/// From a Tensor.
template <class T = void>
struct Dense : View {};

/// From a JaggedTensor. A launch on the CPU validates its offsets.
template <class T = void>
struct Jagged : JaggedView {};

/// From a Tensor, of which only the address and the dtype are passed.
template <class T = void>
struct Ptr : Pointer {};

/// From a vector of Tensors of any length. Each length compiles the kernel again.
template <class T = void>
struct DenseList : std::vector<View> {};

/// From a `std::optional<Tensor>`. Its presence and its absence are compiled apart.
template <class T = void>
struct OptionalDense : std::optional<View> {};

/// The same for an address alone.
template <class T = void>
struct OptionalPtr : std::optional<Pointer> {};

/// From a host number, whose value never causes a compile.
template <class T>
struct Scalar : Tile {
  using Tile::operator=;
};

/// An i64 for a stride or a width beside a `Ptr`. It is compiled apart when it is 1 and when it is
/// a multiple of 16, which lets accesses be contiguous and aligned.
struct Stride : Tile {
  using Tile::operator=;
};

/// One parameter of a kernel whose signature is made at run time.
struct Parameter {
  enum class Kind : std::uint8_t {
    constant,
    scalar,
    dense,
    jagged,
    pointer,
    dense_list,
    /// A dense vector that is read an element at a time, whose alignment causes no compile.
    offsets,
    stride,
  };

  Kind kind;
  /// Required of a scalar. For a constant, the type that the number must fit.
  std::optional<DType> dtype;

  friend bool operator==(const Parameter&, const Parameter&) = default;
};

/// What the body of such a kernel receives. The alternatives are in the order of `Parameter::Kind`;
/// offsets come as a View, and a stride as a Tile.
using TracedArgument = std::variant<Literal, Tile, View, JaggedView, Pointer, std::vector<View>>;

/// One argument of a launch. It refers to the caller's tensors, and must not outlive them.
class LaunchArgument {
public:
  using Value = std::variant<Literal, const Tensor*, const JaggedTensor*, std::span<const Tensor>>;

  LaunchArgument(const Tensor& tensor) : value_(&tensor) {}
  LaunchArgument(const JaggedTensor& jagged) : value_(&jagged) {}
  LaunchArgument(const std::vector<Tensor>& tensors) : value_(std::span(tensors)) {}
  explicit LaunchArgument(std::span<const Tensor> tensors) : value_(tensors) {}
  LaunchArgument(std::nullopt_t) : value_(std::span<const Tensor>()) {}
  template <std::same_as<Tensor> T>
  LaunchArgument(const std::optional<T>& tensor)
      : value_(std::span(tensor ? &*tensor : nullptr, tensor.has_value())) {}
  template <std::convertible_to<Literal> T>
    requires(!std::is_pointer_v<T>)
  LaunchArgument(T number) : value_(Literal(number)) {}
  template <class T>
    requires std::is_enum_v<T> && (!std::convertible_to<T, Literal>)
  LaunchArgument(T choice) : value_(Literal(static_cast<i64>(choice))) {}

  const Value& value() const { return value_; }

private:
  Value value_;
};

// A kernel may name its parameters once, in a struct, which is then all that its body takes:
//
//     template <template <class> class Field>
//     struct Scale {
//       Field<Dense<f32>> x;
//       Field<Scalar<f32>> factor;
//     };
//     const Kernel scale("scale", [](const Scale<Traced>& in) { ... });
//     scale.launch(stream, grid, Scale<Passed>{.x = x, .factor = 2});

template <class P>
using Traced = P;
template <class>
using Passed = LaunchArgument;

namespace detail {

/// Describes the C++ type of a body's parameter, and makes a value of it.
template <class P>
struct ParameterTraits {
  static Parameter describe() {
    static_assert(sizeof(P) == 0, "a kernel's parameters are Dense, Jagged, Ptr, DenseList, "
                                  "OptionalDense, OptionalPtr, Scalar, "
                                  "Stride or Const");
    return {};
  }
};

template <class P, class T, Parameter::Kind kind>
struct TracedTraits {
  static Parameter describe() {
    if constexpr (std::is_void_v<T>)
      return {kind, std::nullopt};
    else
      return {kind, dtype_of<T>};
  }
  static P make(const TracedArgument& traced) {
    return {std::get<static_cast<std::size_t>(kind)>(traced)};
  }
};

// clang-format off
template <class T> struct ParameterTraits<Dense<T>>
    : TracedTraits<Dense<T>, T, Parameter::Kind::dense> {};
template <class T> struct ParameterTraits<Jagged<T>>
    : TracedTraits<Jagged<T>, T, Parameter::Kind::jagged> {};
template <class T> struct ParameterTraits<Ptr<T>>
    : TracedTraits<Ptr<T>, T, Parameter::Kind::pointer> {};
template <class T> struct ParameterTraits<DenseList<T>>
    : TracedTraits<DenseList<T>, T, Parameter::Kind::dense_list> {};
template <class T> struct ParameterTraits<Scalar<T>>
    : TracedTraits<Scalar<T>, T, Parameter::Kind::scalar> {};
// clang-format on

template <class T>
struct ParameterTraits<Const<T>> {
  static Parameter describe() {
    if constexpr (std::is_enum_v<T>)
      return {Parameter::Kind::constant, DType::i64};
    else
      return {Parameter::Kind::constant, Literal(T()).dtype()};
  }
  static Const<T> make(const TracedArgument& traced) {
    const auto& number = std::get<Literal>(traced);
    if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(number.real());
    } else {
      if (static_cast<i64>(static_cast<T>(number.integer())) != number.integer())
        throw ArgumentError(std::to_string(number.integer()) + " does not fit its Const parameter");
      return static_cast<T>(number.integer());
    }
  }
};

template <class T>
struct ParameterTraits<OptionalDense<T>> : ParameterTraits<DenseList<T>> {
  static OptionalDense<T> make(const TracedArgument& traced) {
    const auto& views = std::get<std::vector<View>>(traced);
    if (views.size() > 1)
      throw ArgumentError("an optional tensor was given a list of " + std::to_string(views.size()));
    return {views.empty() ? std::nullopt : std::optional(views.front())};
  }
};

template <class T>
struct ParameterTraits<OptionalPtr<T>> : ParameterTraits<DenseList<T>> {
  static OptionalPtr<T> make(const TracedArgument& traced) {
    const OptionalDense<T> view = ParameterTraits<OptionalDense<T>>::make(traced);
    return {view ? std::optional(view->data()) : std::nullopt};
  }
};

template <>
struct ParameterTraits<Stride> {
  static Parameter describe() { return {Parameter::Kind::stride, DType::i64}; }
  static Stride make(const TracedArgument& traced) { return {std::get<Tile>(traced)}; }
};

template <class>
using Byte = char;
template <class P>
struct Described : Parameter {
  Described() : Parameter(ParameterTraits<P>::describe()) {}
};

template <template <template <class> class> class Struct>
inline constexpr std::size_t field_count = sizeof(Struct<Byte>);

/// Of a struct whose fields all have this type.
template <class Field>
const Field& field_at(const auto& fields, std::size_t position) {
  const auto* first = reinterpret_cast<const char*>(&fields);
  return *std::launder(reinterpret_cast<const Field*>(first + position * sizeof(Field)));
}

template <template <template <class> class> class Struct>
std::vector<Parameter> parameters_of() {
  static_assert(sizeof(Struct<Described>) == field_count<Struct> * sizeof(Parameter),
                "every member of a struct of parameters is a Field");
  const Struct<Described> fields;
  std::vector<Parameter> parameters(field_count<Struct>);
  for (std::size_t position = 0; position < parameters.size(); ++position)
    parameters[position] = field_at<Parameter>(fields, position);
  return parameters;
}

/// Becomes whichever parameter it initialises.
struct TracedField {
  template <class P>
    requires requires { &ParameterTraits<P>::make; }
  operator P() const {
    return ParameterTraits<P>::make(traced);
  }

  const TracedArgument& traced;
};

template <template <template <class> class> class Struct>
Struct<Traced> traced_fields(const std::vector<TracedArgument>& traced) {
  return [&]<std::size_t... at>(std::index_sequence<at...>) {
    return Struct<Traced>{TracedField{traced[at]}...};
  }(std::make_index_sequence<field_count<Struct>>());
}

} // namespace detail
} // namespace serra
