// Values that are known while a kernel is traced: host numbers and `Const` parameters.
#pragma once

#include "serra/runtime/dtype.h"

#include <concepts>
#include <limits>
#include <type_traits>

namespace serra {

/// A host number of any type. Beside a tile it takes the tile's dtype if it can, as 2 does in
/// `x * 2`; alone it has its own. Unsigned types count as the next wider signed one, or as i64, and
/// double as f32.
class Literal {
public:
  constexpr Literal() = default;
  constexpr Literal(bool value) : dtype_(DType::boolean), integer_(value) {}
  template <std::integral T>
  constexpr Literal(T value)
      : dtype_(std::numeric_limits<T>::digits <= 31 ? DType::i32 : DType::i64),
        integer_(static_cast<i64>(value)), // NOLINT(bugprone-signed-char-misuse)
        is_past_i64_(std::is_unsigned_v<T> && integer_ < 0) {}
  template <std::floating_point T>
  constexpr Literal(T value) : Literal(DType::f32, static_cast<double>(value)) {}
  Literal(f16 value) : Literal(DType::f16, static_cast<float>(value)) {}
  Literal(bf16 value) : Literal(DType::bf16, static_cast<float>(value)) {}
  Literal(f8e4m3 value) : Literal(DType::f8e4m3, static_cast<float>(value)) {}
  Literal(f8e5m2 value) : Literal(DType::f8e5m2, static_cast<float>(value)) {}

  /// The most negative finite value of `dtype`, and the most positive.
  static constexpr Literal lowest(DType dtype) {
    return is_floating(dtype) ? -highest(dtype)
                              : whole(dtype, dtype == DType::boolean || is_unsigned(dtype)
                                                 ? 0
                                                 : ~highest(dtype).integer_);
  }
  static constexpr Literal highest(DType dtype) {
    if (is_floating(dtype))
      return {dtype, detail::info_of(dtype).highest_float};
    u64 most = std::numeric_limits<u64>::max() >> (64 - 8 * size_of(dtype) + !is_unsigned(dtype));
    return whole(dtype, dtype == DType::boolean ? 1 : static_cast<i64>(most));
  }
  /// Infinity for a floating dtype, and otherwise its highest value.
  static constexpr Literal infinity(DType dtype) {
    return is_floating(dtype) ? Literal(dtype, std::numeric_limits<double>::infinity())
                              : highest(dtype);
  }

  constexpr DType dtype() const { return dtype_; }
  /// The value of a literal that is not floating, or its bits if it is 2^63 or more.
  constexpr i64 integer() const { return integer_; }
  constexpr double real() const {
    if (is_past_i64_)
      return static_cast<double>(static_cast<u64>(integer_));
    return is_floating(dtype_) ? real_ : static_cast<double>(integer_);
  }

  /// Whether `dtype` can stand for this: any number as a float, and integers where they are in
  /// range.
  constexpr bool fits(DType dtype) const {
    if (is_floating(dtype) || is_floating(dtype_))
      return is_floating(dtype);
    if (dtype == DType::u64)
      return is_past_i64_ || integer_ >= 0;
    return (dtype_ != DType::u64 || !is_past_i64_) && lowest(dtype).integer_ <= integer_ &&
           integer_ <= highest(dtype).integer_;
  }

  constexpr Literal operator-() const {
    auto negated = static_cast<i64>(0 - static_cast<std::uint64_t>(integer_));
    return is_floating(dtype_) ? Literal(dtype_, -real_) : whole(dtype_, negated);
  }

private:
  constexpr Literal(DType dtype, double value) : dtype_(dtype), real_(value) {}
  static constexpr Literal whole(DType dtype, i64 value) {
    Literal literal(value);
    literal.dtype_ = dtype;
    literal.is_past_i64_ = dtype == DType::u64 && value < 0;
    return literal;
  }

  DType dtype_ = DType::i32;
  i64 integer_ = 0;
  double real_ = 0;
  bool is_past_i64_ = false;
};

template <class T>
inline constexpr Literal lowest = Literal::lowest(dtype_of<T>);
template <class T>
inline constexpr Literal highest = Literal::highest(dtype_of<T>);
template <class T>
inline constexpr Literal inf = Literal::infinity(dtype_of<T>);

/// A kernel parameter that is an ordinary host value during tracing: a number, a bool or an enum.
/// Each new value compiles the kernel again.
template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
class Const {
public:
  constexpr Const(T value) : value_(value) {}
  constexpr operator T() const { return value_; }

private:
  T value_;
};

} // namespace serra
