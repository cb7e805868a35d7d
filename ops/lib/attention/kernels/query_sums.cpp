// What comes before and after a backward launch whose programs take turns to add to dQ. A program
// of these has one tile of the queries.

#include "ops/lib/attention/kernels/program.h"

namespace serra::ops {
namespace {

Tile own_counter() {
  return program_id(0) * num_programs(2) + program_id(2);
}

Tile is_in_order(const JaggedView& x) {
  constexpr int count = 1024;
  Tile faults = zeros<bool>({count});
  for (Tile first : range(0, x.offsets().rows(), count)) {
    const Tile offset = load(x.offsets(), {first}, {count});
    const Tile next = load(x.offsets(), {first + 1}, {count});
    faults |= (offset < 0) | (offset > x.values().rows()) |
              ((offset > next) & (first + 1 + arange(count) < x.offsets().rows()));
  }
  return max(cast<i32>(faults)) == 0;
}

} // namespace

void open_query_sums(const AttentionInputs& in) {
  store(*in.counters, {own_counter()}, 0);
  // Under offsets that the checks refuse, a program might wait for one that does not exist. So all
  // tickets are then negative, which ends their programs.
  if_((program_id(0) | program_id(2)) == 0, [&] {
    store(*in.tickets, {0}, select(is_in_order(in.q) & is_in_order(in.k), 0, lowest<i32>));
  });
  if (!in.delta)
    return;
  const Walk walk(in);
  store(walk.queries.statistic(*in.delta, walk.head), {walk.row},
        delta_of(in, walk, walk.head, walk.row, in.BM));
}

void close_query_sums(const AttentionInputs& in) {
  const Walk walk(in);
  const Tile additions = load(*in.counters, {own_counter()});
  const View sums = walk.queries.live(*in.query_sums, walk.head);
  const Tile sum =
      load(sums.slice(0, 0, select(additions > 0, sums.rows(), 0)), {walk.row, 0}, {in.BM, in.BD});
  walk.write(*in.query_gradient, sum * (in.scale / cast<f32>(in.full_divisor())));
}

} // namespace serra::ops
