// Conversions between f32 and the 16-bit formats, without branches so that they vectorise.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace serra::sim {

inline constexpr uint16_t half_nan = 0x7FFF;

inline float from_bf16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

inline float from_f16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  const uint32_t normal = (magnitude << 13) + (rebias << 23);
  const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  return std::bit_cast<float>((magnitude < 0x400 ? std::bit_cast<uint32_t>(subnormal) : normal) |
                              (bits & 0x8000U) << 16);
}

/// Tensor cores ignore the low 13 bits.
inline float from_tf32(uint32_t bits) {
  return std::bit_cast<float>(bits & 0xFFFFE000U);
}

/// Rounds to nearest, with ties to even.
inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return value != value ? half_nan : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline uint16_t to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  const uint32_t normal = (magnitude - ((127 - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // Beside 0.5, an f32's last place is an f16 subnormal's, so the addition does the rounding.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  const uint32_t finite = std::fabs(value) < 0x1p-14F ? subnormal : normal;
  const uint32_t rounded = std::fabs(value) >= 65520.0F ? 0x7C00 : finite;
  return value != value ? half_nan : rounded | (bits >> 16 & 0x8000);
}

/// Rounds `value + tail` to an f32 whose last bit is set if anything was lost. Rounding that to a
/// 16-bit format gives what rounding the exact number once would.
template <class T>
float round_to_odd(T value, T tail = 0) {
  const auto nearest = static_cast<float>(value);
  const T error = (value - nearest) + tail;
  if (!std::isfinite(value) || error == 0)
    return nearest;
  const bool overshot = (error < 0) != std::signbit(nearest);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - overshot) | 1);
}

} // namespace serra::sim
