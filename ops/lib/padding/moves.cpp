#include "ops/lib/padding/moves.h"

namespace serra::ops {

MoveTiles row_tiles(const Expr& width) {
  // A CPU pays for the rows of a tile that a short segment lacks, so its tiles are low.
  const Expr columns = tile_size(width, 1, select(is_cpu(), 256, 128));
  return {select(is_cpu(), max(16, 256 / columns), 2048 / columns), columns};
}

MoveTiles block_tiles() {
  // A CPU's loops stop at a block's edge, and memory is fastest along whole rows.
  return {select(is_cpu(), 32, 16), select(is_cpu(), 1024, 64)};
}

void launch_segments(Planner& p, const std::string& kernel, const Array& out,
                     plan::Arguments arguments, bool checks) {
  // Most segments of ids are shorter than a tile.
  const Expr share = select(is_cpu(), 8192, 512);
  arguments.insert(arguments.end(), {share, select(is_cpu(), 8, 32), is_cpu()});
  p.launch(kernel, {ceil_div(out.size(0), share)}, arguments, {.warps = 1, .checks = checks});
}

Array flatten_from(Planner& p, const Array& array, int axis) {
  if (array.present.is(0) || array.shape.rank.is(axis + 1))
    return array;
  const Expr is_flat = array.shape.rank == axis + 1;
  Expr step = 1;
  for (int at = axis; at < std::ssize(array.strides); ++at)
    step = select(same(array.size(at), 1), step, array.stride(at));
  p.require(is_flat || array.has_stride(step, axis),
            "a row of {} must have one stride, but the strides are {}", {array, strides_of(array)},
            true);
  Exprs sizes(array.shape.sizes.begin(), array.shape.sizes.begin() + axis);
  Exprs strides(array.strides.begin(), array.strides.begin() + axis);
  sizes.push_back(array.shape.from(axis).count());
  strides.push_back(select(is_flat, array.stride(axis), step));
  return array.strided(std::move(sizes), std::move(strides));
}

void add_rows(Planner& p, const JaggedArray& out, const Array& jagged, const Array& padded) {
  p.filling(out.values, [&] {
    const JaggedArray flat{flatten_from(p, out.values, 1), out.offsets};
    const auto [rows, columns] = row_tiles(flat.values.size(1));
    p.launch("add_rows", {jagged_grid(flat, rows), ceil_div(flat.values.size(1), columns)},
             {flat, list({flatten_from(p, jagged, 1)}), list({flatten_from(p, padded, 2)}), rows,
              columns});
  });
}

void pad_rows(Planner& p, const Array& out, const JaggedArray& x, const Expr& padding) {
  p.filling(out, [&] {
    const Array flat = flatten_from(p, out, 2);
    // No tile is wasted on a short segment here, so a GPU's may be higher.
    const auto [usual, columns] = row_tiles(flat.size(2));
    const Expr rows = select(is_cpu(), usual, 4 * usual);
    // Each thread then moves 256 bytes, which repays finding its segment.
    const Expr is_half = out.dtype == DType::f16 || out.dtype == DType::bf16;
    p.launch("pad_rows",
             {ceil_div(flat.size(2), columns), ceil_div(flat.size(1), rows), flat.size(0)},
             {JaggedArray{flatten_from(p, x.values, 1), x.offsets}, flat, padding, rows, columns},
             {.warps = select(!is_cpu() && is_half, 2, 4)});
  });
}

void sum_lengths(Planner& p, const Array& out, const Array& lengths, bool checks,
                 bool is_inclusive) {
  // A usual batch is one chunk and one launch. A huge one has one tile's worth of chunks.
  constexpr int BM = 1024;
  const Expr chunk = max(16, ceil_div(out.size(0), BM * BM)) * BM;
  const Expr chunks = max(ceil_div(out.size(0), chunk), 1);
  const Array sums = p.scratch(lengths.dtype, {chunks - 1});
  p.when_needed(chunks > 1, [&] {
    p.launch("chunk_sums", {chunks - 1}, {lengths, sums, chunk, BM}, {.checks = false});
  });
  p.launch("running_sum", {chunks}, {lengths, sums, out, chunk, is_inclusive, BM},
           {.checks = checks});
}

Array offsets_of(Planner& p, const Array& lengths, bool checks) {
  Array offsets = p.scratch(lengths.dtype, {lengths.size(0) + 1});
  sum_lengths(p, offsets, lengths, checks);
  return offsets;
}

} // namespace serra::ops
