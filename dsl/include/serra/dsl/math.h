// Functions that work on each element of a tile.
#pragma once

#include "serra/dsl/tile.h"

namespace serra {

/// `a` where the condition, a bool, holds and `b` elsewhere. All three broadcast.
SERRA_API Tile select(const Operand& condition, const Operand& a, const Operand& b);

/// Of a number and a NaN, these give the number.
SERRA_API Tile minimum(const Operand& a, const Operand& b);
SERRA_API Tile maximum(const Operand& a, const Operand& b);
/// These give the NaN.
SERRA_API Tile minimum_or_nan(const Operand& a, const Operand& b);
SERRA_API Tile maximum_or_nan(const Operand& a, const Operand& b);
SERRA_API Tile clamp(const Operand& x, const Operand& low, const Operand& high);
SERRA_API Tile abs(const Operand& x);

/// Converts by value. Floats round to nearest. To an integer a float truncates and saturates, with
/// NaN as 0, and a wider integer wraps. To bool, anything but 0 is true. To an 8-bit float a finite
/// number saturates.
SERRA_API Tile cast(const Operand& x, DType dtype);
template <class T>
Tile cast(const Operand& x) {
  return cast(x, dtype_of<T>);
}

/// The same bits as another dtype of the same size.
SERRA_API Tile bitcast(const Operand& x, DType dtype);
template <class T>
Tile bitcast(const Operand& x) {
  return bitcast(x, dtype_of<T>);
}

/// Shifts zeros in from the left, where `>>` copies the sign of a signed integer.
SERRA_API Tile logical_shift_right(const Operand& x, const Operand& bits);

/// The high half of the product of two integers, which are taken as unsigned.
SERRA_API Tile umulhi(const Operand& a, const Operand& b);

/// `x`, with the promise that `divisor`, a power of two, divides each of its elements. Accesses can
/// then be wider. The kernel checks the promise, and a broken one fails the launch.
SERRA_API Tile multiple_of(const Operand& x, i64 divisor);

/// `a / b` rounded up, for integers with `a >= 0` and `b > 0`.
SERRA_API Tile ceil_div(const Operand& a, const Operand& b);
template <std::convertible_to<i64> A, std::convertible_to<i64> B>
constexpr i64 ceil_div(A a, B b) {
  return static_cast<i64>(a) / b + (static_cast<i64>(a) % b > 0 ? 1 : 0);
}

// These take integers and 8-bit floats as f32, and compute 16-bit floats in f32.

/// `a * b + c`, rounded once.
SERRA_API Tile fma(const Operand& a, const Operand& b, const Operand& c);
/// With the special cases of C's `pow`.
SERRA_API Tile pow(const Operand& base, const Operand& exponent);
/// `exp(x) - 1` and `log(1 + x)`, which keep their accuracy near 0.
SERRA_API Tile expm1(const Operand& x);
SERRA_API Tile log1p(const Operand& x);
/// In f32, results below 2^-126 are 0.
SERRA_API Tile exp(const Operand& x);
SERRA_API Tile exp2(const Operand& x);
SERRA_API Tile log(const Operand& x);
SERRA_API Tile log2(const Operand& x);
SERRA_API Tile sqrt(const Operand& x);
SERRA_API Tile rsqrt(const Operand& x);
SERRA_API Tile sin(const Operand& x);
SERRA_API Tile cos(const Operand& x);
SERRA_API Tile tanh(const Operand& x);
SERRA_API Tile erf(const Operand& x);
SERRA_API Tile sigmoid(const Operand& x);
SERRA_API Tile floor(const Operand& x);
SERRA_API Tile ceil(const Operand& x);
/// To the nearest integer, with ties to even.
SERRA_API Tile rint(const Operand& x);

} // namespace serra
