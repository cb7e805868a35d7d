// Groups a batch's indices by row, or by cache set, with a stable radix sort. Being stable, it
// fixes the order in which a row's gradients are summed.
//
// A pass counts each chunk's digits, sums the counts across chunks, and then has each chunk place
// its own items. No program waits for another, and there are no atomics.

#include "ops/lib/kernels/embedding/program.h"

namespace serra::ops::embedding {
namespace {

void list_items(const DenseList<>& bags, const DenseList<f32>& weights, const Dense<i64>& items,
                const Dense<i32>& origins, const Dense<i64>& counter, const Scalar<i64>& shift,
                const Scalar<i64>& sets, Const<Pooling> pooling, Const<bool> by_set, Const<int> BB,
                Const<int> BM) {
  if_((program_id(0) == 0) & (program_id(1) == 0),
      [&] { store(counter, {0}, load(counter, {0}) + 1); });
  const Feature feature(bags, program_id(1));
  for (Tile b : feature.own_bags(BB)) {
    Span bag = feature.span(b);
    Tile length = bag.end - bag.begin;
    for (Tile at : range(0, length, BM)) {
      Tile rows = cast<i64>(load(bag.of(feature.indices()), {at}, {BM}, -1));
      Tile positions = bag.begin + at + arange(BM), ids = feature.first_id + rows;
      Tile keys = by_set ? ids % sets : ids;
      store(bag.of(items), {at}, select(feature.has(rows), keys << shift | positions, -1));

      Tile factors = pooling == Pooling::mean ? 1 / cast<f32>(length) : scalar<f32>(1);
      if (!weights.empty())
        factors = load(bag.of(weights[0]), {at}, {BM});
      auto note = [&](int field, const Tile& values) {
        store(bag.of(origins[field]), {at}, broadcast(values, {BM}));
      };
      note(Origin::feature, feature.number);
      note(Origin::sample, pooling == Pooling::none ? positions : b);
      note(Origin::factor, bitcast<i32>(factors));
    }
  }
}

/// Deals this program's items to the cursors of their digits, in order, and gives `place` each
/// item with its cursor's value. A CPU deals one at a time. A GPU deals BM, each of which counts
/// its equals among them.
void deal(const View& items, const Pointer& cursors, const Tile& chunk, const Tile& shift, int R,
          int BM, const std::function<void(const Tile&, const Tile&, const Tile&)>& place) {
  Tile first = program_id(0) * chunk, end = minimum(first + chunk, items.rows());
  for (Tile at : range(first, end, BM)) {
    Tile live = BM == 1 ? scalar<bool>(true) : at + arange(BM) < end;
    Tile item = BM == 1 ? load(items.data() + at) : load(items, {at}, {BM});
    Tile digit = cast<i32>(item >> shift) & (R - 1);
    Tile earlier = scalar<i32>(0), equals = scalar<i32>(1);
    if (BM > 1) {
      Tile same = expand_dims(digit, 1) == expand_dims(select(live, digit, -1), 0);
      earlier = sum(same & (expand_dims(arange(BM), 0) < expand_dims(arange(BM), 1)), 1);
      equals = sum(same, 1);
    }
    Tile cursor = load(cursors + digit, live);
    store(cursors + digit, cursor + equals, live & (earlier == 0));
    place(item, cursor + earlier, live);
  }
}

void count_digits(const Dense<i64>& items, const Dense<i32>& counts, const Scalar<i64>& chunk,
                  const Scalar<i64>& shift, Const<int> R, Const<int> BM) {
  View own = counts[program_id(0)];
  store(own, {0}, zeros<i32>({R}));
  deal(items, own.data(), chunk, shift, R, BM, [](const Tile&, const Tile&, const Tile&) {});
}

/// Each count becomes the sum of those of earlier chunks.
void sum_counts(const Dense<i32>& counts, const Dense<i32>& totals, Const<int> BC, Const<int> BR) {
  Tile digit = program_id(0) * BR, total = zeros<i32>({1, BR});
  for (Tile chunk : range(0, counts.rows(), BC)) {
    Tile own = load(counts, {chunk, digit}, {BC, BR});
    store(counts, {chunk, digit}, total + cumsum(own, 0) - own);
    total += sum(own, 0, keep_dims);
  }
  store(totals, {digit}, reshape(total, {BR}));
}

void place_items(const Dense<i64>& items, const Ptr<i64>& sorted, const Dense<i32>& counts,
                 const Dense<i32>& totals, const Scalar<i64>& chunk, const Scalar<i64>& shift,
                 Const<int> R, Const<int> BM) {
  View own = counts[program_id(0)];
  Tile all = load(totals, {0}, {R});
  store(own, {0}, load(own, {0}, {R}) + cumsum(all, 0) - all);
  deal(items, own.data(), chunk, shift, R, BM,
       [&](const Tile& item, const Tile& place, const Tile& live) {
         store(sorted + place, item, live);
       });
}

const jit::Definition definitions[] = {
    {list_items_kernel, list_items},
    {count_digits_kernel, count_digits},
    {sum_counts_kernel, sum_counts},
    {place_items_kernel, place_items},
};

} // namespace
} // namespace serra::ops::embedding
