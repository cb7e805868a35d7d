// For each segment b:
//
//     add_rows        Z[i] = X[i] + y[b, i], where either term may be absent or too short
//     scale_blocks    Z[i, j] = X[i, j] y[i, j]          for i, j < N
//     differences     Z[i, j] = A[i] − A[j + 1]          for i, j < N
//     prepend         Z = [a[b], B[0], B[1], ...]        with N elements of B

#include "jit/lib/library_kernel.h"
#include "ops/lib/core/kernels/blocks.h"
#include "ops/lib/core/kernels/pieces.h"
#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

void add_rows(const Jagged<>& out, const DenseList<>& jagged, const DenseList<>& padded,
              Const<int> BM, Const<int> BD) {
  auto [segment, row] = out.tile(program_id(0), BM);
  Index at{row, program_id(1) * BD};
  Tile result;
  for (const View& x : jagged)
    result = load(x[segment], at, {BM, BD});
  for (const View& y : padded) {
    // Only adding -0 leaves every float as it is.
    bool passes_floats = result.defined() && is_floating(y.dtype());
    Tile term = load(y[segment.index()], at, {BM, BD}, passes_floats ? Operand(-0.0F) : Operand(0));
    result = result.defined() ? result + term : term;
  }
  store(out[segment.whole()], at, result);
}

void scale_blocks(const Dense<>& x, const Dense<>& y, const Jagged<>& out, const Scalar<i64>& bound,
                  Const<int> BM, Const<int> BN) {
  BlockProgram program(out);
  View z = as_square(out.values(), program.segment());
  View live = corner(as_square(x, program.segment()), bound, bound);
  View factors = corner(y, live.size(0), live.size(1));
  program.for_each_tile(z, {BM, BN}, [&](const Tile& row, const Tile& column) {
    Index at{row, column};
    store(z, at, load(live, at, {BM, BN}) * load(factors, at, {BM, BN}));
  });
}

void differences(const Jagged<>& in, const Jagged<>& out, const Scalar<i64>& bound, Const<int> BM,
                 Const<int> BN) {
  BlockProgram program(out);
  View a = in.segment(program.segment().index());
  Tile side = maximum(a.rows() - 1, 0);
  View z = as_matrix(out[program.segment()], side, side);
  program.for_each_tile(z, {BM, BN}, [&](const Tile& row, const Tile& column) {
    Tile left = expand_dims(load(a, {row}, {BM}), 1);
    store_clipped(z, row, column, left - load(a, {column + 1}, {BN}), bound, bound);
  });
}

void prepend(const Dense<>& heads, const Jagged<>& tails, const Dense<>& out,
             const Dense<>& out_offsets, const Scalar<i64>& bound, Const<int> BM) {
  // An empty segment has no tile, but the grid has a program for every offset.
  Tile b = program_id(0);
  Tile start = tails.locate(b).begin() + b;
  store(out_offsets, {b}, start);
  if_(b < tails.batch(), [&] { store(out, {start}, load(heads, {b})); });

  auto [segment, row] = tails.tile(b, BM);
  Tile heads_so_far = minimum(segment.index() + 1, tails.batch());
  View shifted = out.slice(0, heads_so_far, out.rows());
  store(shifted[segment.whole()], {row}, load(tails[segment.clip(bound)], {row}, {BM}));
}

/// The output's offsets. Its segment b starts b elements later than the input's.
void shift_offsets(const Dense<>& offsets, const Dense<>& out, Const<int> BM) {
  Tile first = program_id(0) * BM;
  store(out, {first}, load(offsets, {first}, {BM}) + cast(first + arange(BM), out.dtype()));
}

/// The same as `prepend`, in programs that each search once and then walk through many segments.
void prepend_in_shares(const Dense<>& heads, const Dense<>& tails, const Dense<>& starts,
                       const Dense<>& out, const Scalar<i64>& bound, Const<int> share,
                       Const<int> BM, Const<bool> overshoots) {
  fill_segments(out, starts, {share, BM, overshoots}, [&](const Tile& b, const Tile& position) {
    Tile begin = cast<i64>(load(starts, {b})) - b;
    // What lies past the last offset has no head, and is 0.
    View tail =
        tails.slice(0, 0, select(b < heads.rows(), begin + minimum(bound, tails.rows()), 0));
    Tile head = load(heads, {b}), values = load(tail, {begin + position - 1}, {BM});
    return select(arange(BM) < cast<i32>(position == 0), head, values);
  });
}

const jit::Definition definitions[] = {
    {"add_rows", add_rows},           {"scale_blocks", scale_blocks},
    {"differences", differences},     {"prepend", prepend},
    {"shift_offsets", shift_offsets}, {"prepend_in_shares", prepend_in_shares},
};

} // namespace
} // namespace serra::ops
