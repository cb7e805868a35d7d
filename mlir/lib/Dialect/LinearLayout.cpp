#include "serra/mlir/Dialect/LinearLayout.h"

#include "llvm/ADT/STLExtras.h"

#include <bit>

namespace mlir::tile {

unsigned applyBases(ArrayRef<unsigned> bases, unsigned input) {
  unsigned result = 0;
  for (auto [bit, basis] : llvm::enumerate(bases))
    if (input >> bit & 1)
      result ^= basis;
  return result;
}

Bases bitsOf(unsigned mask) {
  Bases bits;
  for (; mask; mask &= mask - 1)
    bits.push_back(mask & -mask);
  return bits;
}

unsigned extractBits(unsigned value, unsigned mask) {
  unsigned result = 0;
  for (unsigned next = 1; mask; mask &= mask - 1, next <<= 1)
    if (value & mask & -mask)
      result |= next;
  return result;
}

unsigned depositBits(unsigned value, unsigned mask) {
  unsigned result = 0;
  for (; mask; mask &= mask - 1, value >>= 1)
    if (value & 1)
      result |= mask & -mask;
  return result;
}

unsigned axisStride(ArrayRef<int64_t> shape, unsigned axis) {
  return llvm::product_of(shape.drop_front(axis + 1));
}

unsigned axisMask(ArrayRef<int64_t> shape, unsigned axis) {
  return (shape[axis] - 1) * axisStride(shape, axis);
}

unsigned broadcastMask(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  unsigned mask = 0;
  for (unsigned axis = 0; axis < to.size(); ++axis)
    if (from[axis] == to[axis])
      mask |= axisMask(to, axis);
  return mask;
}

unsigned transposeIndex(unsigned index, ArrayRef<int64_t> shape, ArrayRef<int64_t> order) {
  unsigned result = 0;
  for (int64_t axis : order)
    result = result * shape[axis] + extractBits(index, axisMask(shape, axis));
  return result;
}

LinearLayout LinearLayout::blocked(unsigned elements, unsigned vector, unsigned numWarps) {
  vector = std::clamp(elements / (numWarps * kWarpSize), 1U, vector);
  unsigned next = vector;
  auto take = [&](unsigned count) {
    Bases bases;
    for (unsigned i = 1; i < count; i *= 2, next *= 2)
      bases.push_back(next < elements ? next : 0);
    return bases;
  };
  LinearLayout layout{bitsOf(vector - 1), take(kWarpSize), take(numWarps)};
  layout.slots.append(take(elements / next));
  return layout;
}

Bases LinearLayout::threads() const {
  Bases bases = lanes;
  bases.append(warps);
  return bases;
}

unsigned LinearLayout::indexAt(unsigned slot, unsigned thread) const {
  return applyBases(slots, slot) ^ applyBases(lanes, thread) ^
         applyBases(warps, thread >> kLaneBits);
}

unsigned LinearLayout::slotOf(unsigned index) const {
  unsigned slot = 0;
  for (auto [bit, basis] : llvm::enumerate(slots))
    if (index & basis)
      slot |= 1U << bit;
  return slot;
}

unsigned LinearLayout::copyMask() const {
  unsigned mask = 0;
  for (auto [bit, basis] : llvm::enumerate(threads()))
    if (basis == 0)
      mask |= 1U << bit;
  return mask;
}

unsigned LinearLayout::runLength() const {
  unsigned run = 1;
  while (llvm::is_contained(slots, run))
    run *= 2;
  return run;
}

bool LinearLayout::hasSameThreads(const LinearLayout& other) const {
  return lanes == other.lanes && warps == other.warps;
}

LinearLayout LinearLayout::map(function_ref<unsigned(unsigned)> linear) const {
  LinearLayout result = *this;
  for (Bases* bases : {&result.slots, &result.lanes, &result.warps})
    for (unsigned& basis : *bases)
      basis = linear(basis);
  llvm::erase(result.slots, 0U);
  return result;
}

LinearLayout LinearLayout::slice(unsigned mask) const {
  return map([&](unsigned index) { return extractBits(index, mask); });
}

LinearLayout LinearLayout::widen(unsigned mask) const {
  LinearLayout result = map([&](unsigned index) { return depositBits(index, ~mask); });
  result.slots.append(bitsOf(mask));
  return result;
}

LinearLayout LinearLayout::keepInThreads(unsigned mask) const {
  LinearLayout result = *this;
  for (Bases* bases : {&result.lanes, &result.warps})
    for (unsigned& basis : *bases) {
      if (!(basis & mask))
        continue;
      // The thread takes over the last slot's bit, or else holds copies.
      auto slots = llvm::reverse(result.slots);
      auto spare = llvm::find_if(slots, [&](unsigned slot) { return !(slot & mask); });
      if (spare != slots.end())
        std::swap(basis, *spare);
      else
        result.slots.push_back(std::exchange(basis, 0));
    }
  return result;
}

LinearLayout LinearLayout::transpose(ArrayRef<int64_t> shape, ArrayRef<int64_t> order) const {
  return map([&](unsigned index) { return transposeIndex(index, shape, order); });
}

std::optional<Bases> LinearLayout::invertSlots() const {
  // Gauss-Jordan elimination on columns, keeping images[i] == applyBases(slots, inputs[i]).
  Bases images = slots;
  Bases inputs = bitsOf(numSlots() - 1);
  if (llvm::any_of(images, [&](unsigned image) { return image >= numSlots(); }))
    return std::nullopt;
  for (size_t bit = 0; bit < images.size(); ++bit) {
    size_t pivot = bit;
    while (pivot < images.size() && !(images[pivot] >> bit & 1))
      ++pivot;
    if (pivot == images.size())
      return std::nullopt;
    std::swap(images[bit], images[pivot]);
    std::swap(inputs[bit], inputs[pivot]);
    for (size_t other = 0; other < images.size(); ++other) {
      if (other != bit && (images[other] >> bit & 1)) {
        images[other] ^= images[bit];
        inputs[other] ^= inputs[bit];
      }
    }
  }
  return inputs;
}

} // namespace mlir::tile
