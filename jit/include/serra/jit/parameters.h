// What a kernel takes: as its body sees it, and as a launch passes it.
#pragma once

#include "serra/dsl/view.h"
#include "serra/runtime/error.h"
#include "serra/runtime/jagged.h"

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

/// From a host number, whose value never causes a compile.
template <class T>
struct Scalar : Tile {
  using Tile::operator=;
};

/// One parameter of a kernel whose signature is made at run time.
struct Parameter {
  enum class Kind : std::uint8_t { constant, scalar, dense, jagged, pointer, dense_list };

  Kind kind;
  /// Required of a scalar. For a constant, the type that the number must fit.
  std::optional<DType> dtype;
};

/// What the body of such a kernel receives. The alternatives are in the order of `Parameter::Kind`.
using TracedArgument = std::variant<Literal, Tile, View, JaggedView, Pointer, std::vector<View>>;

/// One argument of a launch. It refers to the caller's tensors, and must not outlive them.
class LaunchArgument {
public:
  using Value = std::variant<Literal, const Tensor*, const JaggedTensor*, std::span<const Tensor>>;

  LaunchArgument(const Tensor& tensor) : value_(&tensor) {}
  LaunchArgument(const JaggedTensor& jagged) : value_(&jagged) {}
  LaunchArgument(const std::vector<Tensor>& tensors) : value_(std::span(tensors)) {}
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

namespace detail {

/// Describes the C++ type of a body's parameter, and makes a value of it.
template <class P>
struct ParameterTraits {
  static_assert(sizeof(P) == 0,
                "a kernel's parameters are Dense, Jagged, Ptr, DenseList, Scalar or Const");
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

} // namespace detail
} // namespace serra
