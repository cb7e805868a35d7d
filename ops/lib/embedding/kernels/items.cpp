// Lists a batch's indices for a sort by row, or by cache set. The sort is stable, and so it
// fixes the order in which a row's gradients are summed.
//
// An item is `key << shift | position`, or -1 for a position that takes no part.

#include "ops/lib/embedding/kernels/program.h"

namespace serra::ops::embedding {
namespace {

void list_items(const DenseList<>& bags, const DenseList<f32>& weights, const Dense<i64>& items,
                const Dense<i32>& origins, const Dense<i64>& counter, const Scalar<i64>& shift,
                const Scalar<i64>& sets, Const<Pooling> pooling, Const<bool> by_set, Const<int> BB,
                Const<int> BM, Const<bool> overshoots, const OptionalDense<i64>& summary) {
  // The items then all stay -1, so nothing is updated or cached.
  exit_if_refused(summary);
  if_((program_id(0) == 0) & (program_id(1) == 0),
      [&] { store(counter, {0}, load(counter, {0}) + 1); });
  const Feature feature(bags, program_id(1));
  const Tile first = program_id(0) * BB,
             last = feature.span(first, minimum(feature.bag_count - first, BB)).end;
  for (Tile b : feature.own_bags(BB)) {
    Span bag = feature.span(b);
    Tile length = bag.end - bag.begin;
    // A CPU's masked stores are slow, so it writes whole tiles, and the next bag writes over them.
    bag.end = overshoots ? maximum(last, bag.end) : bag.end;
    for (Tile at : range(0, length, BM)) {
      Tile rows = cast<i64>(load(bag.of(feature.indices()), {at}, {BM}, -1));
      Tile positions = bag.begin + at + arange(BM), ids = feature.first_id + rows;
      Tile keys = by_set ? ids % sets : ids;
      store(bag.of(items), {at}, select(feature.has(rows), keys << shift | positions, -1));

      Tile factors = pooling == Pooling::mean ? 1 / cast<f32>(length) : scalar<f32>(1);
      if (!weights.empty())
        factors = load(bag.of(weights[0]), {at}, {BM});
      auto record = [&](int field, const Tile& values) {
        store(bag.of(origins[field]), {at}, broadcast(values, {BM}));
      };
      record(Origin::feature, feature.number);
      record(Origin::sample, pooling == Pooling::none ? positions : b);
      record(Origin::factor, bitcast<i32>(factors));
    }
  }
}

const jit::Definition definition("embedding_list_items", list_items);

} // namespace
} // namespace serra::ops::embedding
