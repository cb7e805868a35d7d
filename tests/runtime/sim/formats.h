// The tensor cores' number formats, worked out from their definitions and not by bit tricks, so
// that the tests share nothing with the simulator's own conversions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace serra::test::sim {

struct Format {
  int fraction_bits;
  int bias;

  uint16_t infinity() const { return (2 * bias + 1) << fraction_bits; }

  double decode(uint16_t bits) const {
    const int magnitude = bits & 0x7FFF;
    const int exponent = magnitude >> fraction_bits;
    const int significand = magnitude - ((std::max(exponent, 1) - 1) << fraction_bits);
    const double value = magnitude < infinity()
                             ? std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits)
                         : magnitude == infinity() ? INFINITY
                                                   : NAN;
    return bits & 0x8000 ? -value : value;
  }

  /// Rounds to nearest, with ties to even.
  uint16_t encode(double value) const {
    if (std::isnan(value))
      return 0x7FFF;
    const int exponent = std::clamp(std::ilogb(value), 1 - bias, bias + 1);
    const double significand =
        std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
    const double magnitude = significand + ((exponent + bias - 1) << fraction_bits);
    return static_cast<uint16_t>(std::min<double>(magnitude, infinity())) |
           (std::signbit(value) ? 0x8000 : 0);
  }
};

inline constexpr Format f16{10, 15};
inline constexpr Format bf16{7, 127};

/// What a tensor core makes of a normal f32: its leading 11 bits.
inline double tf32(float value) {
  const int scale = value == 0 ? 0 : 10 - std::ilogb(value);
  return std::ldexp(std::trunc(std::ldexp(value, scale)), -scale);
}

} // namespace serra::test::sim
