// Finds the distinct ids of each table, by a sort of their keys: an id plus its table's first row.
// A key may have 63 bits, so it is sorted by its two halves in turn. An item is `half << 31 |
// position`.

#include "jit/lib/library_kernel.h"
#include "ops/lib/core/kernels/pieces.h"
#include "serra/dsl/control.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

Tile position_of(const Tile& item) {
  return item & INT32_MAX;
}

void make_keys(const Jagged<>& ids, const Dense<>& first_rows, const Dense<i64>& keys,
               Const<int> share, Const<int> BM, Const<bool> overshoots) {
  fill_segments(
      keys, ids.offsets(), {share, BM, overshoots}, [&](const Tile& feature, const Tile& at) {
        return cast<i64>(load(ids.segment(feature), {at}, {BM})) + load(first_rows, {feature});
      });
}

/// The low halves, or given the items that are sorted by those, the high ones in that order.
void list_halves(const Dense<i64>& keys, const OptionalDense<i64>& sorted, const Dense<i64>& items,
                 Const<int> BM) {
  Tile at = program_id(0) * BM;
  Tile position = sorted ? position_of(load(*sorted, {at}, {BM})) : at + arange(BM);
  Tile key = load(element(keys, position), position < keys.rows());
  store(items, {at}, ((sorted ? key >> 32 : key) & i64{UINT32_MAX}) << 31 | position);
}

void mark_firsts(const Dense<i64>& keys, const Dense<i64>& items, const Dense<i64>& sorted_keys,
                 const Dense<i32>& marks, Const<int> BM) {
  Tile at = program_id(0) * BM;
  auto from = [&](const Tile& first) {
    return load(element(keys, position_of(load(items, {first}, {BM}))));
  };
  Tile key = from(at);
  store(sorted_keys, {at}, key);
  store(marks, {at}, (key != from(at - 1)) | (at + arange(BM) == 0));
}

/// `before` counts the distinct keys before each sorted item.
void list_distinct(const Dense<>& ids, const Dense<i64>& items, const Dense<i32>& before,
                   const Dense<>& distinct, const Dense<i64>& reverse, Const<int> BM) {
  Tile at = program_id(0) * BM, live = at + arange(BM) < items.rows();
  Tile position = position_of(load(items, {at}, {BM})), number = load(before, {at + 1}, {BM}) - 1;
  store(element(reverse, position), number, live);
  store(element(distinct, number), load(element(ids, position), live),
        live & (number == load(before, {at}, {BM})));
}

/// Spreads a table's distinct ids evenly over the bags of its features.
void share_distinct(const Dense<>& first_rows, const Dense<>& groups, const Dense<i64>& sorted_keys,
                    const Dense<i32>& before, const Dense<>& lengths, Const<int> BM) {
  Tile features = num_programs(0), batch = lengths.rows() / features;
  Tile first = load(groups, {program_id(0)}), end = load(groups, {program_id(0) + 1});
  auto below = [&](const Tile& feature) {
    Tile place = lower_bound(sorted_keys, load(first_rows, {feature}));
    return load(before, {select(feature == features, sorted_keys.rows(), place)});
  };
  View own = lengths.slice(0, first * batch, end * batch);
  Tile count = below(end) - below(first);
  for (Tile at : range(0, own.rows(), BM))
    store(own, {at}, count / own.rows() + select(at + arange(BM) < count % own.rows(), 1, 0));
}

const jit::Definition definitions[] = {
    {"make_keys", make_keys},           {"list_halves", list_halves},
    {"mark_firsts", mark_firsts},       {"list_distinct", list_distinct},
    {"share_distinct", share_distinct},
};

} // namespace
} // namespace serra::ops
