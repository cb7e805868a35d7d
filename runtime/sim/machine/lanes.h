// A warp's 32 lanes, and the rows of its register file.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace serra::sim {

inline constexpr unsigned warp_size = 32;
inline constexpr unsigned max_warps = 32;

/// One bit for each lane.
using Mask = uint32_t;
inline constexpr Mask all_lanes = UINT32_MAX;

template <class T>
using Lanes = std::array<T, warp_size>;

/// One register in every lane. A narrow value sits in the low bits, a predicate is all zeros or
/// all ones, and a 64-bit register is two rows with the low halves first.
struct alignas(64) Row : Lanes<uint32_t> {};

/// The index of a row. Constants and special registers have rows too, so all operands are alike.
using Slot = uint32_t;
/// Takes results that are written to `_`, and stands for an absent operand.
inline constexpr Slot no_slot = 0;

/// Fresh memory and registers hold this byte: NaN in every floating-point type, and -1.
inline constexpr uint8_t poison = 0xFF;

/// A table vectorises where a shift by the lane number does not.
inline constexpr Lanes<Mask> lane_bit = [] {
  Lanes<Mask> bits{};
  for (unsigned lane = 0; lane < warp_size; ++lane)
    bits[lane] = Mask{1} << lane;
  return bits;
}();

inline unsigned first_lane(Mask mask) {
  return std::countr_zero(mask);
}

/// The lanes of a mask, as a range.
class LanesOf {
public:
  explicit LanesOf(Mask mask) : mask_(mask) {}
  LanesOf begin() const { return *this; }
  LanesOf end() const { return LanesOf(0); }
  unsigned operator*() const { return first_lane(mask_); }
  void operator++() { mask_ &= mask_ - 1; }
  bool operator==(const LanesOf&) const = default;

private:
  Mask mask_;
};

/// Calls `visit` with each lane of a mask. A whole warp gets a loop that can be unrolled.
template <class F>
[[gnu::always_inline]] inline void for_each_lane(Mask mask, F visit) {
  if (mask == all_lanes) {
#pragma GCC unroll 8
    for (unsigned lane = 0; lane < warp_size; ++lane)
      visit(lane);
  } else {
    for (const unsigned lane : LanesOf(mask))
      visit(lane);
  }
}

} // namespace serra::sim
