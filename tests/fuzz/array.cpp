#include "tests/fuzz/array.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace serra::fuzz {

i64 element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), i64(1), std::multiplies());
}

void for_each_position(const Shape& shape, const std::function<void(const Coordinates&)>& visit) {
  Coordinates at(shape.size());
  for (i64 remaining = element_count(shape); remaining > 0; --remaining) {
    visit(at);
    for (i64 axis = std::ssize(at) - 1; axis >= 0; --axis) {
      at[axis] = (at[axis] + 1) % shape[axis];
      if (at[axis] != 0)
        break;
    }
  }
}

i64 convert(i64 value, bool from_float, DType to) {
  if (to == DType::boolean)
    return value != 0;
  if (is_floating(to))
    return value;
  if (from_float)
    return std::clamp(value, Literal::lowest(to).integer(), Literal::highest(to).integer());
  int unused = 64 - 8 * size_of(to);
  return (value << unused) >> unused;
}

i64 philox(i64 seed, i64 counter) {
  using Word = std::uint32_t;
  std::array<Word, 4> x = {Word(counter), Word(counter >> 32), 0, 0};
  for (Word round = 0; round < 10; ++round) {
    std::uint64_t p = 0xD2511F53ULL * x[0];
    std::uint64_t q = 0xCD9E8D57ULL * x[2];
    x = {Word(q >> 32) ^ x[1] ^ (Word(seed) + round * 0x9E3779B9), Word(q),
         Word(p >> 32) ^ x[3] ^ (Word(seed >> 32) + round * 0xBB67AE85), Word(p)};
  }
  return static_cast<i32>(x[0]);
}

Array Array::generate(const Shape& shape, const std::function<i64(const Coordinates&)>& element) {
  Array array{shape, {}};
  for_each_position(shape, [&](const Coordinates& at) { array.elements.push_back(element(at)); });
  return array;
}

i64 Array::operator[](const Coordinates& at) const {
  i64 index = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    index = index * shape[axis] + (shape[axis] == 1 ? 0 : at[at.size() - shape.size() + axis]);
  return elements.at(index);
}

std::optional<i64> Memory::find(const Coordinates& at) const {
  i64 index = offset;
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    if (at[axis] < 0 || at[axis] >= sizes[axis])
      return std::nullopt;
    index += at[axis] * strides[axis];
  }
  return index;
}

} // namespace serra::fuzz
