// The two 8-bit floating formats, which only conversions and tensor cores take.
#pragma once

#include "runtime/sim/isa/fragments.h"

#include <cmath>

namespace serra::sim {

struct Fp8 {
  /// Takes the name of a format, with a suffix, if the instruction has one.
  static std::optional<Fp8> take(Decoder& d, std::string_view suffix = "") {
    if (d.take(fmt::format("e4m3{}", suffix)))
      return Fp8{3, 0x7E};
    return d.take(fmt::format("e5m2{}", suffix)) ? std::optional(Fp8{2, 0x7B}) : std::nullopt;
  }

  bool operator==(const Fp8&) const = default;

  float decode(uint8_t bits) const {
    const int magnitude = bits & 0x7F, exponent = magnitude >> mantissa_bits;
    const int digits = (magnitude & ((1 << mantissa_bits) - 1)) | (exponent > 0) << mantissa_bits;
    const int bias = (1 << (6 - mantissa_bits)) - 1;
    float value =
        std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - bias - mantissa_bits);
    if (magnitude > largest)
      value = magnitude == 0x7C ? INFINITY : NAN;
    return bits & 0x80 ? -value : value;
  }

  /// Rounds to nearest, ties to even, and saturates.
  uint8_t encode(float value) const {
    if (std::isnan(value))
      return 0x7F;
    int low = 0;
    for (int step = 64; step > 0; step /= 2)
      if (low + step <= largest && decode(low + step) <= std::fabs(value))
        low += step;
    const float middle = low == largest ? NAN : (decode(low) + decode(low + 1)) / 2;
    const bool rises = std::fabs(value) > middle || (std::fabs(value) == middle && low % 2 == 1);
    return (low + rises) | (std::signbit(value) ? 0x80 : 0);
  }

  /// Adds the product of a 16 x 32 fragment and a 32 x 8 one. Real tensor cores keep fewer bits.
  void multiply(Accumulators& sums, const std::array<Lanes<uint32_t>, 4>& lhs,
                const std::array<Lanes<uint32_t>, 2>& rhs) const {
    using Bytes = std::array<std::array<uint8_t, max_depth>, 8>;
    for (unsigned deep = 0; deep < 2; ++deep) {
      MatrixA a;
      MatrixB b;
      const std::array blocks{std::bit_cast<Bytes>(lhs[2 * deep]),
                              std::bit_cast<Bytes>(lhs[2 * deep + 1]),
                              std::bit_cast<Bytes>(rhs[deep])};
      for (unsigned row = 0; row < 8; ++row)
        for (unsigned k = 0; k < max_depth; ++k) {
          a.values[row][k] = decode(blocks[0][row][k]);
          a.values[row + 8][k] = decode(blocks[1][row][k]);
          b.rows[k][row] = decode(blocks[2][row][k]);
        }
      sums.add_product(a, b, max_depth);
    }
  }

  int mantissa_bits;
  /// The bits of the largest finite number.
  int largest;
};

} // namespace serra::sim
