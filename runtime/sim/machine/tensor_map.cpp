#include "runtime/sim/machine/tensor_map.h"

#include <fmt/core.h>

namespace serra::sim {
namespace {

// Each second f32 and tf32 is the one that flushes subnormals.
constexpr std::array types{Type::u8,   Type::u16,  Type::u32, Type::s32, Type::u64,
                           Type::s64,  Type::f16,  Type::f32, Type::f32, Type::f64,
                           Type::bf16, Type::tf32, Type::tf32};

} // namespace

Type TensorMap::element_type() const {
  return types.at(type);
}

std::string TensorMap::problem() const {
  if (rank() > max_rank || type >= types.size() || swizzle > 3)
    return "its rank, element type or swizzle is none that sm_90 has";
  if (interleave || fill)
    return "the simulator has neither interleaved layouts nor a fill of NaN";
  if (address % 16 != 0)
    return fmt::format("its address {:#x} is not a multiple of 16", address);
  for (unsigned axis = 0; axis < rank(); ++axis) {
    if (sizes[axis] < 1 || sizes[axis] > uint64_t{1} << 32)
      return fmt::format("its size {} is not from 1 to 2^32", sizes[axis]);
    if (box[axis] < 1 || box[axis] > 256)
      return fmt::format("its box's side {} is not from 1 to 256", box[axis]);
    if (steps[axis] != 1)
      return fmt::format("its element stride is {}, and the simulator has only 1", steps[axis]);
    if (axis > 0 && (strides[axis - 1] % 16 != 0 || strides[axis - 1] >> 40))
      return fmt::format("its stride {} is not a multiple of 16 below 2^40", strides[axis - 1]);
  }
  const uint32_t row = box[0] * element_bytes();
  if (row % 16 != 0)
    return fmt::format("its box's rows of {} bytes are not a multiple of 16", row);
  if (swizzle && row != span())
    return fmt::format("its box's rows have {} bytes, but its swizzle spans {}", row, span());
  return {};
}

} // namespace serra::sim
