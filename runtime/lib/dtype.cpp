#include "serra/runtime/dtype.h"

#include "support/fail.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace serra {
namespace {

constexpr std::uint8_t fp8_sign = 0x80, fp8_nan = 0x7f, e5m2_infinity = 0x7c;

/// The bits of a magnitude count the format's numbers below it.
std::uint8_t encode_fp8(float value, DType dtype, int mantissa_bits, int least_exponent) {
  const std::uint8_t sign = std::signbit(value) ? fp8_sign : 0;
  if (std::isnan(value))
    return fp8_nan;
  const double magnitude = std::min<double>(std::abs(value), detail::info_of(dtype).highest_float);
  const int exponent = std::max(std::ilogb(magnitude), least_exponent);
  const auto steps =
      static_cast<int>(std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent)));
  return sign | (((exponent - least_exponent) << mantissa_bits) + steps);
}

float half_from(int bits) {
  return std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits));
}

} // namespace

f16::f16(float value) : bits(std::bit_cast<std::uint16_t>(static_cast<_Float16>(value))) {}

f16::operator float() const {
  return half_from(bits);
}

bf16::bf16(float value) {
  const auto wide = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = wide + 0x7fff + ((wide >> 16) & 1);
  bits = std::isnan(value) ? (wide >> 16) | 0x40 : rounded >> 16;
}

bf16::operator float() const {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

f8e4m3::f8e4m3(float value) : bits(encode_fp8(value, DType::f8e4m3, 3, -6)) {}

f8e4m3::operator float() const {
  const int magnitude = bits & ~fp8_sign;
  return magnitude == fp8_nan ? NAN : 256 * half_from((bits & fp8_sign) << 8 | magnitude << 7);
}

f8e5m2::f8e5m2(float value) : bits(encode_fp8(value, DType::f8e5m2, 2, -14)) {
  if (std::isinf(value))
    bits = (bits & fp8_sign) | e5m2_infinity;
}

f8e5m2::operator float() const {
  return half_from(bits << 8);
}

static_assert(detail::dtypes.size() <= 16);
static_assert(!detail::find_dtype([](const detail::DTypeInfo& info) {
  return &info - detail::dtypes.data() != static_cast<int>(info.dtype);
}));

void detail::throw_unknown_dtype(DType dtype) {
  fail("no dtype has the number {}", static_cast<int>(dtype));
}

} // namespace serra
