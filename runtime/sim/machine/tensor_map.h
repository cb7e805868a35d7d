// What the 128 opaque bytes of a tensor map hold here, and the rules that they must keep.
#pragma once

#include "runtime/sim/ptx/type.h"

#include <array>
#include <cstdint>
#include <string>

namespace serra::sim {

/// Axis 0 is the one whose elements are adjacent. All zeros is a map that is ready to be filled in.
struct TensorMap {
  static constexpr uint32_t bytes = 128;
  static constexpr unsigned max_rank = 5;

  /// Why the hardware could not use it, or nothing.
  std::string problem() const;
  unsigned rank() const { return last_axis + 1; }
  Type element_type() const;
  uint32_t element_bytes() const { return bytes_of(element_type()); }
  /// The bytes in one row of the swizzle's pattern, or 16 if there is none.
  uint32_t span() const { return 16U << swizzle; }

  uint64_t address;
  /// In bytes, from axis 1 on.
  std::array<uint64_t, max_rank - 1> strides;
  std::array<uint64_t, max_rank> sizes;
  std::array<uint16_t, max_rank> box, steps;
  /// As `tensormap.replace` numbers them.
  uint8_t last_axis, type, interleave, swizzle, fill;
};
static_assert(sizeof(TensorMap) <= TensorMap::bytes);

} // namespace serra::sim
