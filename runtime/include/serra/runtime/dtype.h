// Element types, as C++ types and as run-time values.
#pragma once

#include "serra/runtime/export.h"

#include <cstdint>
#include <string_view>

namespace serra {

using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
using f32 = float;

/// An IEEE binary16 number in host memory. Conversion rounds to nearest, ties to even.
struct SERRA_API f16 {
  f16() = default;
  explicit f16(float value);
  explicit operator float() const;
  std::uint16_t bits;
};

/// A bfloat16 number in host memory. Conversion rounds to nearest, ties to even.
struct SERRA_API bf16 {
  bf16() = default;
  explicit bf16(float value);
  explicit operator float() const;
  std::uint16_t bits;
};

/// Integers are signed. In memory a boolean is one byte, and any non-zero byte is true.
enum class DType : std::uint8_t { boolean, i8, i16, i32, i64, f16, bf16, f32 };

namespace detail {
template <class T>
struct DTypeOf;
template <DType D>
struct DTypeIs {
  static constexpr DType value = D;
};
// clang-format off
template <> struct DTypeOf<bool> : DTypeIs<DType::boolean> {};
template <> struct DTypeOf<i8> : DTypeIs<DType::i8> {};
template <> struct DTypeOf<i16> : DTypeIs<DType::i16> {};
template <> struct DTypeOf<i32> : DTypeIs<DType::i32> {};
template <> struct DTypeOf<i64> : DTypeIs<DType::i64> {};
template <> struct DTypeOf<f16> : DTypeIs<DType::f16> {};
template <> struct DTypeOf<bf16> : DTypeIs<DType::bf16> {};
template <> struct DTypeOf<f32> : DTypeIs<DType::f32> {};
// clang-format on
} // namespace detail

template <class T>
inline constexpr DType dtype_of = detail::DTypeOf<T>::value;

constexpr bool is_floating(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32;
}

/// True for i8 to i64, and false for booleans.
constexpr bool is_integer(DType dtype) {
  return !is_floating(dtype) && dtype != DType::boolean;
}

/// Bytes that one element takes in memory.
constexpr int size_of(DType dtype) {
  switch (dtype) {
  case DType::boolean:
  case DType::i8:
    return 1;
  case DType::i16:
  case DType::f16:
  case DType::bf16:
    return 2;
  case DType::i32:
  case DType::f32:
    return 4;
  case DType::i64:
    return 8;
  }
  return 0;
}

/// "bool", "i8", ... "f32".
SERRA_API std::string_view to_string(DType dtype);

} // namespace serra
