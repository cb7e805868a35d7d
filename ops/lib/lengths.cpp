#include "ops/lib/lengths.h"

#include <cmath>

namespace serra::ops {
namespace {

bool is_product(i64 count, i64 rows, i64 columns) {
  i64 product = 0;
  return !__builtin_mul_overflow(rows, columns, &product) && product == count;
}

} // namespace

Lengths read_integers(const Call& call, const Tensor& vector) {
  if (!call.reads_elements())
    return {};
  Tensor host = vector;
  if (!vector.device().is_cpu()) {
    host = Tensor::empty(Device::cpu(), vector.dtype(), vector.shape());
    copy(call.stream(), host, vector);
  }
  if (host.dtype() == DType::i64)
    return host.to_vector<i64>();
  std::vector<i32> narrow = host.to_vector<i32>();
  return {narrow.begin(), narrow.end()};
}

Lengths read_lengths(const Call& call, const Tensor& offsets) {
  Lengths lengths = read_integers(call, offsets);
  if (lengths.empty())
    return lengths;
  for (std::size_t b = 0; b + 1 < lengths.size(); ++b)
    lengths[b] = lengths[b + 1] - lengths[b];
  lengths.pop_back();
  return lengths;
}

Lengths read_sides(const Call& call, const Named& offsets) {
  Lengths sides = read_lengths(call, offsets.tensor);
  for (std::size_t b = 0; b < sides.size(); ++b) {
    i64 count = sides[b];
    sides[b] = std::llround(std::sqrt(static_cast<double>(count)));
    if (!is_product(count, sides[b], sides[b]))
      call.refuse("{} gives block {} {} elements, which is not a square", offsets.name, b, count);
  }
  return sides;
}

void check_blocks(const Call& call, const Named& offsets, const Lengths& rows,
                  const Lengths& columns) {
  Lengths counts = read_lengths(call, offsets.tensor);
  for (std::size_t b = 0; b < counts.size(); ++b)
    if (!is_product(counts[b], rows[b], columns[b]))
      call.refuse("{} gives block {} {} elements, but it must be {} by {}", offsets.name, b,
                  counts[b], rows[b], columns[b]);
}

} // namespace serra::ops
