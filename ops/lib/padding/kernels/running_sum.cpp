// offsets[b] = Σ lengths[i] over i < b, for b from 0 to B.
//
// A program takes one chunk of the offsets. It starts from the sums of the chunks before its own,
// which a first launch finds, so no program ever waits for another.

#include "jit/lib/library_kernel.h"
#include "serra/dsl/control.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

View own_chunk(const View& all, const Tile& chunk) {
  Tile first = program_id(0) * chunk;
  return all.slice(0, first, first + chunk);
}

Tile total_of(const View& numbers, i64 tile) {
  Tile totals = zeros({tile}, numbers.dtype());
  for (Tile at : range(0, numbers.rows(), tile))
    totals += load(numbers, {at}, {tile});
  return sum(totals);
}

void chunk_sums(const Dense<>& lengths, const Dense<>& sums, const Scalar<i64>& chunk,
                Const<int> BM) {
  Tile total = total_of(own_chunk(lengths, chunk), BM);
  store(sums, {program_id(0)}, total);
}

void running_sum(const Dense<>& lengths, const Dense<>& sums, const Dense<>& offsets,
                 const Scalar<i64>& chunk, Const<bool> is_inclusive, Const<int> BM) {
  View x = own_chunk(lengths, chunk), z = own_chunk(offsets, chunk);
  Tile before = total_of(sums.slice(0, 0, program_id(0)), BM);
  for (Tile at : range(0, z.rows(), BM)) {
    Tile numbers = load(x, {at}, {BM});
    Tile through = before + cumsum(numbers, 0);
    store(z, {at}, is_inclusive ? through : through - numbers);
    before += sum(numbers);
  }
}

const jit::Definition definitions[] = {
    {"chunk_sums", chunk_sums},
    {"running_sum", running_sum},
};

} // namespace
} // namespace serra::ops
