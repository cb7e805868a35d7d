// Element types, as C++ types and as run-time values.
#pragma once

#include "serra/runtime/export.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace serra {

using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using f32 = float;
using f64 = double;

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

/// An 8-bit float with 3 bits of mantissa, a NaN and no infinity. Conversion rounds to nearest,
/// ties to even, and saturates at 448.
struct SERRA_API f8e4m3 {
  f8e4m3() = default;
  explicit f8e4m3(float value);
  explicit operator float() const;
  std::uint8_t bits;
};

/// The high byte of an f16. A finite number saturates at 57,344, and an infinity stays one.
struct SERRA_API f8e5m2 {
  f8e5m2() = default;
  explicit f8e5m2(float value);
  explicit operator float() const;
  std::uint8_t bits;
};

/// In memory a boolean is one byte, and any non-zero byte is true. Exports store these numbers, in
/// four bits, so a new type goes last.
// clang-format off
enum class DType : std::uint8_t {
  boolean, i8, i16, i32, i64, f16, bf16, f32, u8, u16, u32, u64, f64, f8e4m3, f8e5m2,
};
// clang-format on

namespace detail {

/// Numbered as DLPack numbers them.
enum class DTypeKind : std::uint8_t {
  integer = 0,
  unsigned_integer = 1,
  ieee_float = 2,
  bfloat = 4,
  boolean = 6,
  e4m3 = 10,
  e5m2 = 12,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  std::string_view safetensors_name;
  DTypeKind kind;
  int bytes;
  double highest_float = 0; ///< The largest finite value of a floating type.
};

/// Every type, in the order of DType.
inline constexpr auto dtypes = std::to_array<DTypeInfo>({
    {DType::boolean, "bool", "BOOL", DTypeKind::boolean, 1},
    {DType::i8, "i8", "I8", DTypeKind::integer, 1},
    {DType::i16, "i16", "I16", DTypeKind::integer, 2},
    {DType::i32, "i32", "I32", DTypeKind::integer, 4},
    {DType::i64, "i64", "I64", DTypeKind::integer, 8},
    {DType::f16, "f16", "F16", DTypeKind::ieee_float, 2, 65504},
    {DType::bf16, "bf16", "BF16", DTypeKind::bfloat, 2, 0x1.fep127},
    {DType::f32, "f32", "F32", DTypeKind::ieee_float, 4, 0x1.fffffep127},
    {DType::u8, "u8", "U8", DTypeKind::unsigned_integer, 1},
    {DType::u16, "u16", "U16", DTypeKind::unsigned_integer, 2},
    {DType::u32, "u32", "U32", DTypeKind::unsigned_integer, 4},
    {DType::u64, "u64", "U64", DTypeKind::unsigned_integer, 8},
    {DType::f64, "f64", "F64", DTypeKind::ieee_float, 8, 0x1.fffffffffffffp1023},
    {DType::f8e4m3, "f8e4m3", "F8_E4M3", DTypeKind::e4m3, 1, 448},
    {DType::f8e5m2, "f8e5m2", "F8_E5M2", DTypeKind::e5m2, 1, 57344},
});

[[noreturn]] SERRA_API void throw_unknown_dtype(DType dtype);

/// Throws ArgumentError for a number that names no type.
constexpr const DTypeInfo& info_of(DType dtype) {
  if (static_cast<std::size_t>(dtype) >= dtypes.size())
    throw_unknown_dtype(dtype);
  return dtypes[static_cast<std::size_t>(dtype)];
}

/// The type whose row passes `test`, if there is one.
template <class Test>
constexpr std::optional<DType> find_dtype(Test test) {
  for (const DTypeInfo& info : dtypes)
    if (test(info))
      return info.dtype;
  return std::nullopt;
}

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
template <> struct DTypeOf<u8> : DTypeIs<DType::u8> {};
template <> struct DTypeOf<u16> : DTypeIs<DType::u16> {};
template <> struct DTypeOf<u32> : DTypeIs<DType::u32> {};
template <> struct DTypeOf<u64> : DTypeIs<DType::u64> {};
template <> struct DTypeOf<f64> : DTypeIs<DType::f64> {};
template <> struct DTypeOf<f8e4m3> : DTypeIs<DType::f8e4m3> {};
template <> struct DTypeOf<f8e5m2> : DTypeIs<DType::f8e5m2> {};
// clang-format on
} // namespace detail

template <class T>
inline constexpr DType dtype_of = detail::DTypeOf<T>::value;

constexpr bool is_floating(DType dtype) {
  return detail::info_of(dtype).highest_float > 0;
}

constexpr bool is_unsigned(DType dtype) {
  return detail::info_of(dtype).kind == detail::DTypeKind::unsigned_integer;
}

/// Signed or unsigned. It is false for booleans.
constexpr bool is_integer(DType dtype) {
  return detail::info_of(dtype).kind == detail::DTypeKind::integer || is_unsigned(dtype);
}

constexpr bool is_fp8(DType dtype) {
  return is_floating(dtype) && detail::info_of(dtype).bytes == 1;
}

/// Bool, i8 to i64, f16, bf16 and f32: the types that the library's own operators and graph ops
/// compute with. Kernels take any type.
constexpr bool is_operator_dtype(DType dtype) {
  return dtype <= DType::f32;
}
constexpr bool is_operator_float(DType dtype) {
  return is_operator_dtype(dtype) && is_floating(dtype);
}

/// Bytes that one element takes in memory.
constexpr int size_of(DType dtype) {
  return detail::info_of(dtype).bytes;
}

/// Such as "bool", "i8" or "f32".
constexpr std::string_view to_string(DType dtype) {
  return detail::info_of(dtype).name;
}

/// The type of which `to_string` gives this name, if there is one.
constexpr std::optional<DType> parse_dtype(std::string_view name) {
  return detail::find_dtype([&](const detail::DTypeInfo& info) { return info.name == name; });
}

} // namespace serra
