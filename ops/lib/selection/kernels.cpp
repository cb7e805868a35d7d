// With one index for each segment, row or block of columns i of the result:
//
//     Z_i = X_indices[i]
//     dX_b = Σ dZ_i over the i whose index is b, in their order

#include "jit/lib/library_kernel.h"
#include "ops/lib/core/kernels/pieces.h"
#include "ops/lib/core/kernels/sums.h"
#include "serra/dsl/control.h"
#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

void select_rows(const Dense<>& x, const Dense<>& indices, const Dense<>& out, Const<int> BM,
                 Const<int> BD) {
  Tile row = program_id(0) * BM, column = program_id(1) * BD, columns = column + arange(BD);
  Tile index = expand_dims(cast<i64>(load(indices, {row}, {BM})), 1);
  Tile exists = (index >= 0) & (index < x.rows()) & (columns < x.size(1));
  store(out, {row, column}, load(element(x, index) + columns * x.stride(1), exists, 0));
}

/// The same for wide rows on a CPU, which is fastest along each.
void select_long_rows(const Dense<>& x, const Dense<>& indices, const Dense<>& out, Const<int> BM,
                      Const<int> BD) {
  Tile first = program_id(0) * BM;
  for (Tile row : range(first, minimum(first + BM, out.rows()))) {
    Tile index = load(indices, {row});
    for (Tile column : range(0, x.size(1), BD))
      store(out, {row, column}, load(x, {index, column}, {1, BD}));
  }
}

void select_elements(const Jagged<>& x, const Dense<>& indices, const Jagged<>& out,
                     Const<int> share, Const<int> BM, Const<bool> overshoots) {
  fill_segments(out.values(), out.offsets(), {share, BM, overshoots},
                [&](const Tile& segment, const Tile& at) {
                  // What is read past a segment is not kept. Spare rows have no index, and become
                  // 0.
                  Tile first = cast<i64>(load(x.offsets(), {load(indices, {segment})}));
                  return load(x.values(), {select(segment < indices.rows(), first + at, -int{BM})},
                              {BM});
                });
}

void select_segments(const Jagged<>& x, const Dense<>& indices, const Jagged<>& out, Const<int> BM,
                     Const<int> BD) {
  auto [segment, row] = out.tile(program_id(0), BM);
  Index at{row, program_id(1) * BD};
  // Spare rows have no index, and become 0.
  View source = x.segment(load(indices, {segment.index()}, {}, -1));
  store(out[segment.whole()], at, load(source, at, {BM, BD}));
}

/// An item is `index << shift | position`, so that sorting brings a segment's uses together.
void list_uses(const Dense<>& indices, const Dense<i64>& items, const Scalar<i64>& shift,
               Const<int> BM) {
  Tile at = program_id(0) * BM;
  store(items, {at}, cast<i64>(load(indices, {at}, {BM})) << shift | (at + arange(BM)));
}

void sum_uses(const Jagged<>& grad, const Dense<i64>& items, const Jagged<>& out,
              const Scalar<i64>& shift, Const<int> BM, Const<int> BD) {
  auto [segment, row] = out.tile(program_id(0), BM);
  Index at{row, program_id(1) * BD};
  Tile first = segment.index() << shift, next = (segment.index() + 1) << shift;
  RunningSum total({BM, BD});
  for (Tile use : range(lower_bound(items, first), lower_bound(items, next)))
    total.add(cast<f32>(load(grad.segment(load(items, {use}) - first), at, {BM, BD})));
  store(out[segment.whole()], at, total.value());
}

void sum_row_uses(const Dense<>& grad, const Dense<i64>& items, const Dense<>& out,
                  const Scalar<i64>& shift, Const<int> BM, Const<int> BD) {
  Tile first = program_id(0) * BM, column = program_id(1) * BD;
  Tile use = lower_bound(items, first << shift);
  for (Tile row : range(first, minimum(first + BM, out.rows()))) {
    RunningSum total({1, BD});
    while_([&] { return load(items, {use}, {}, -1) >> shift == row; },
           [&] {
             total.add(
                 cast<f32>(load(grad, {load(items, {use}) - (row << shift), column}, {1, BD})));
             use += 1;
           });
    store(out, {row, column}, total.value());
  }
}

/// The columns that a block of `select_columns` has in its result. The one after the last has the
/// rest.
View block_of(const View& result, const View& offsets, const Tile& block) {
  Tile end = select(block + 1 < offsets.rows(), load(offsets, {block + 1}), result.size(1));
  return result.slice(1, load(offsets, {block}), end);
}

void column_ends(const Dense<>& starts, const Dense<>& widths, const Dense<i64>& ends,
                 Const<int> BM) {
  Tile at = program_id(0) * BM;
  store(ends, {at}, cast<i64>(load(starts, {at}, {BM})) + load(widths, {at}, {BM}));
}

void select_columns(const Dense<>& x, const Dense<>& starts, const Dense<>& offsets,
                    const Dense<>& out, Const<int> BM, Const<int> BD) {
  Tile block = program_id(0), row = program_id(1) * BM;
  View to = block_of(out, offsets, block);
  View from =
      x.slice(1, select(block < starts.rows(), load(starts, {block}), x.size(1)), x.size(1));
  for (Tile column : range(0, to.size(1), BD))
    store(to, {row, column}, load(from, {row, column}, {BM, BD}));
}

void sum_column_uses(const Dense<>& grad, const Dense<>& starts, const Dense<>& offsets,
                     const Dense<>& out, Const<int> BM, Const<int> BD) {
  Tile column = program_id(0) * BD, row = program_id(1) * BM, total = zeros<f32>({BM, BD});
  for (Tile block : range(starts.rows())) {
    View from = block_of(grad, offsets, block);
    Tile at = column - load(starts, {block});
    if_((at > -int{BD}) & (at < from.size(1)), [&] { total += load(from, {row, at}, {BM, BD}); });
  }
  store(out, {row, column}, total);
}

const jit::Definition definitions[] = {
    {"select_rows", select_rows},
    {"select_long_rows", select_long_rows},
    {"select_elements", select_elements},
    {"sum_row_uses", sum_row_uses},
    {"column_ends", column_ends},
    {"select_columns", select_columns},
    {"sum_column_uses", sum_column_uses},
    {"select_segments", select_segments},
    {"list_uses", list_uses},
    {"sum_uses", sum_uses},
};

} // namespace
} // namespace serra::ops
