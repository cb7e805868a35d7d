// Z = A B, for one pair of matrices or for each segment's, clipped to N rows:
//
//     jagged = jagged · dense         dense = jaggedᵀ · jagged
//     jagged = block · jagged         block = jagged · jaggedᵀ
//
// The gradients of these products are again among them. A kernel only finds its matrices and its
// tile of Z. One program takes the whole of each sum, so results do not vary from run to run.

#include "jit/lib/library_kernel.h"
#include "ops/lib/core/kernels/blocks.h"
#include "ops/lib/core/kernels/product.h"
#include "serra/dsl/math.h"

namespace serra::ops {
namespace {

/// Writes a tile of `out`, of which `a b` is the top-left corner and the rest is 0.
void write_clipped_product(const View& a, const View& b, const View& out, const Tile& row,
                           const Tile& column, ProductTile tiles) {
  Tile rows = a.size(0), columns = b.size(1);
  Tile in_rows = row < rows;
  Tile depth = select(in_rows & (column < columns), a.size(1), 0);
  store_clipped(out, row, column, product(a, b, row, column, depth, tiles), rows, columns);
}

void matmul(const Dense<>& a, const Dense<>& b, const Dense<>& out, Const<int> BM, Const<int> BN,
            Const<int> BK) {
  Tile row = program_id(0) * BM, column = program_id(1) * BN;
  store(out, {row, column}, product(a, b, row, column, a.size(1), {BM, BN, BK}));
}

void jagged_dense_product(const Jagged<>& a, const Dense<>& b, const Dense<>& out,
                          const Scalar<i64>& bound, Const<int> BM, Const<int> BN, Const<int> BK) {
  auto [segment, row] = a.tile(program_id(0), BM);
  View left = a[segment.clip(bound)], right = b[segment.index()], z = out[segment.whole()];
  write_clipped_product(left, right, z, row, program_id(1) * BN, {BM, BN, BK});
}

void jagged_jagged_product(const Jagged<>& a, const Dense<>& b, const Dense<>& out,
                           const Scalar<i64>& bound, const Dense<>& schedule, Const<int> BM,
                           Const<int> BN, Const<int> BK) {
  Segment live = a.locate(program_id(0), schedule).clip(bound);
  View left = a[live].transpose(), right = b[live], z = out[live.index()];
  Tile row = program_id(1) * BM, column = program_id(2) * BN;
  store(z, {row, column}, product(left, right, row, column, live.rows(), {BM, BN, BK}));
}

void array_product(const Jagged<>& a, const Jagged<>& b, const Jagged<>& out,
                   const Scalar<i64>& bound, const Dense<>& schedule, Const<bool> transposed,
                   Const<int> BM, Const<int> BN, Const<int> BK) {
  auto [outer, row] = out.tile(program_id(0), BM, schedule);
  Segment inner = b.locate(outer.index());
  View elements = a.segment(outer.index());
  View block = transposed ? as_matrix(elements, inner.rows(), outer.rows()).transpose()
                          : as_matrix(elements, outer.rows(), inner.rows());
  View left = corner(block, bound, bound), right = b[inner.clip(bound)], z = out[outer.whole()];
  write_clipped_product(left, right, z, row, program_id(1) * BN, {BM, BN, BK});
}

void block_product(const Jagged<>& a, const Jagged<>& b, const Jagged<>& out,
                   const Scalar<i64>& bound, Const<int> share, Const<int> BM, Const<int> BN,
                   Const<int> BK) {
  BlockProgram program(out, share);
  Tile index = program.segment().index();
  Segment rows = a.locate(index), columns = b.locate(index);
  View z = as_matrix(out[program.segment()], rows.rows(), columns.rows());
  View left = a[rows.clip(bound)], right = b[columns.clip(bound)].transpose();
  program.for_each_tile(z, {BM, BN}, [&](const Tile& row, const Tile& column) {
    write_clipped_product(left, right, z, row, column, {BM, BN, BK});
  });
}

const jit::Definition definitions[] = {
    {"matmul", matmul},
    {"jagged_dense_bmm", jagged_dense_product},
    {"jagged_jagged_bmm", jagged_jagged_product},
    {"array_jagged_bmm_jagged_out", array_product},
    {"jagged_jagged_bmm_jagged_out", block_product},
};

} // namespace
} // namespace serra::ops
