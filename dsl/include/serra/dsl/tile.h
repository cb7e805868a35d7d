// The values of a kernel, and their operators.
#pragma once

#include "serra/dsl/literal.h"

#include <source_location>
#include <string>
#include <vector>

namespace serra {

/// The size of each axis of a tile. Every size is a power of two. A scalar has no axes.
using Shape = std::vector<i64>;

/// The line of the user's code that an operation is recorded under.
using SourceLocation = std::source_location;

class Operand;
class Tile;

namespace detail {

class Trace;

/// A C++ variable that names a value of the kernel being traced. The trace knows all that are
/// alive, which lets loops and branches carry those that they assign to.
class SERRA_API Variable {
public:
  Variable() = default;
  Variable(const Variable& other);
  Variable& operator=(const Variable& other);
  ~Variable();

  bool defined() const { return value_ != nullptr; }

private:
  friend class Trace;

  void* value_ = nullptr;
  std::uint64_t scope_ = 0; ///< Of the value: it can be used while that scope is open.
  Variable* next_ = nullptr;
  Variable** link_ = nullptr; ///< What points to this one, if the trace knows it.
};

// clang-format off
enum class Binary : std::uint8_t {
  add, subtract, multiply, divide, remainder, minimum, maximum,
  bit_and, bit_or, bit_xor, shift_left, shift_right,
  equal, not_equal, less, less_equal, greater, greater_equal,
};
// clang-format on

SERRA_API Tile apply(Binary operation, const Operand& a, const Operand& b);
SERRA_API Tile& apply_in_place(Binary operation, Tile& a, const Operand& b);

} // namespace detail

/// A scalar, or a small array whose shape is fixed when the kernel is traced. It is a value: a copy
/// is independent of its source. It exists only inside the kernel body that made it.
///
/// Operands broadcast as in NumPy. Of two dtypes the result has the floating one, or else the
/// wider, or else the unsigned; f16 with bf16 gives f32. Arithmetic on bools gives i32, and on
/// 8-bit floats f32. A 16-bit float meets an integer in f32, and only the result is rounded.
/// Integers wrap. Division truncates, `x / 0` is 0 and `x % 0` is x. A shift by the width or more,
/// or by a negative amount, shifts everything out. `&&` and `||` evaluate both sides. A compound
/// assignment keeps its left side's dtype and shape.
class SERRA_API Tile : public detail::Variable {
public:
  /// Names no value until it is assigned one.
  Tile() = default;

  DType dtype(SourceLocation where = SourceLocation::current()) const;
  Shape shape(SourceLocation where = SourceLocation::current()) const;
  int rank(SourceLocation where = SourceLocation::current()) const;
  /// A negative axis counts from the last.
  i64 size(int axis, SourceLocation where = SourceLocation::current()) const;

  /// Throws: the host cannot branch on a value that exists only when the kernel runs. Use `if_`,
  /// `exit_if` or `select`.
  explicit operator bool() const;

  // These are found only when one side is a Tile, so arithmetic on `Const`s stays on the host.
  // NOLINTBEGIN(bugprone-macro-parentheses)
#define SERRA_BINARY(symbol, name)                                                                 \
  friend Tile operator symbol(const Operand& a, const Operand& b) {                                \
    return detail::apply(detail::Binary::name, a, b);                                              \
  }
#define SERRA_ASSIGNING(symbol, name)                                                              \
  SERRA_BINARY(symbol, name)                                                                       \
  Tile& operator symbol## = (const Operand& other) {                                               \
    return detail::apply_in_place(detail::Binary::name, *this, other);                             \
  }
  // NOLINTEND(bugprone-macro-parentheses)
  SERRA_ASSIGNING(+, add)
  SERRA_ASSIGNING(-, subtract)
  SERRA_ASSIGNING(*, multiply)
  SERRA_ASSIGNING(/, divide)
  SERRA_ASSIGNING(%, remainder)
  SERRA_ASSIGNING(&, bit_and)
  SERRA_ASSIGNING(|, bit_or)
  SERRA_ASSIGNING(^, bit_xor)
  SERRA_ASSIGNING(<<, shift_left)
  SERRA_ASSIGNING(>>, shift_right)
  SERRA_BINARY(==, equal)
  SERRA_BINARY(!=, not_equal)
  SERRA_BINARY(<, less)
  SERRA_BINARY(<=, less_equal)
  SERRA_BINARY(>, greater)
  SERRA_BINARY(>=, greater_equal)
#undef SERRA_ASSIGNING
#undef SERRA_BINARY
  friend Tile operator-(const Operand& a) { return negate(a); }
  friend Tile operator~(const Operand& a) { return complement(a); }

  // These must match exactly to win over the built-in ones, so they cannot learn their line. They
  // take that of the operation before.
  Tile operator!() const;
  Tile operator&&(const Tile& other) const;
  Tile operator||(const Tile& other) const;

private:
  static Tile negate(const Operand& a);
  static Tile complement(const Operand& a);
};

/// What operations take: a tile or a host number, with the line that it is used on.
class Operand {
public:
  Operand(const Tile& tile, SourceLocation where = SourceLocation::current())
      : tile_(tile), where_(where) {}
  template <std::convertible_to<Literal> T>
  Operand(T number, SourceLocation where = SourceLocation::current())
      : literal_(number), is_literal_(true), where_(where) {}
  template <class T>
  Operand(Const<T> number, SourceLocation where = SourceLocation::current())
      : Operand(static_cast<T>(number), where) {}

  bool is_literal() const { return is_literal_; }
  const Literal& literal() const { return literal_; }
  const Tile& tile() const { return tile_; }
  const SourceLocation& where() const { return where_; }

private:
  Tile tile_;
  Literal literal_;
  bool is_literal_ = false;
  SourceLocation where_;
};

/// "f32[64, 32]", or "i64" for a scalar.
SERRA_API std::string to_string(const Tile& tile, SourceLocation where = SourceLocation::current());

} // namespace serra
