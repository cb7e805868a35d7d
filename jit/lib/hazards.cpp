// Decides from a launch's tensors whether its kernel's usual variant is right for it.

#include "jit/lib/binding.h"

#include <algorithm>

namespace serra::jit {
namespace {

/// The offset of its last element, or -1 if it has none. A tensor's own checks rule out overflow.
i64 last_offset(const Tensor& tensor) {
  i64 last = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] == 0)
      return -1;
    last += (tensor.shape()[axis] - 1) * tensor.strides()[axis];
  }
  return last;
}

/// A quick test, which nearly every pair fails.
bool spans_meet(const Tensor& a, i64 a_last, const Tensor& b, i64 b_last) {
  const auto distance =
      reinterpret_cast<std::intptr_t>(b.data()) - reinterpret_cast<std::intptr_t>(a.data());
  return distance < (a_last + 1) * size_of(a.dtype()) &&
         -distance < (b_last + 1) * size_of(b.dtype());
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.strides() == b.strides() && !overlaps_itself(a);
}

} // namespace

bool Binding::add_hazards(std::span<const Access> accesses) {
  Hazards found;
  const int count = static_cast<int>(std::min(tensors.size(), accesses.size()));
  for (int i = 0; i < count; ++i) {
    const Access& access = accesses[i];
    if (!access.writes && !access.narrow_offsets)
      continue;
    const Tensor& tensor = *tensors[i];
    const i64 last = last_offset(tensor);
    found.overflow |= access.narrow_offsets && last > INT32_MAX;
    if (!access.writes || last < 0 || tensor.is_placeholder())
      continue;
    for (int j = 0; j < count && !found.overlap; ++j) {
      const Tensor& other = *tensors[j];
      const auto& [reads, writes, narrow_offsets, updated_by, may_hold_addresses] = accesses[j];
      if (j == i || !(reads || writes) || !spans_meet(tensor, last, other, last_offset(other)))
        continue;
      const bool may_update = updated_by == i || updated_by == Access::any_tensor;
      found.overlap = !(may_update && is_same_view(tensor, other)) && overlaps(tensor, other);
    }
  }
  key.front() |= found.packed();
  return static_cast<bool>(found);
}

} // namespace serra::jit
