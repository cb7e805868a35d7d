#include "ops/lib/core/kernels/blocks.h"

#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

namespace serra::ops {

View as_matrix(const View& flat, const Tile& rows, const Tile& columns) {
  Tile step = flat.stride(0);
  return {flat.data(), {minimum(rows, flat.rows() / columns), columns}, {columns * step, step}};
}

View as_square(const View& flat, const Segment& segment) {
  // The root in f32 is within a half of the side up to 2^21, which is a block of terabytes.
  Tile side = cast<i64>(rint(sqrt(segment.rows())));
  return as_matrix(flat[segment], side, side);
}

Tile tile_start(const Tile& number, i64 size) {
  return clamp(number, 0, highest<i32>) * size;
}

View corner(const View& matrix, const Tile& rows, const Tile& columns) {
  return matrix.slice(0, 0, rows).slice(1, 0, columns);
}

void store_clipped(const View& matrix, const Tile& row, const Tile& column, const Tile& value,
                   const Tile& rows, const Tile& columns) {
  auto is_before = [&](int axis, const Tile& count) {
    i64 size = value.size(axis);
    return expand_dims(arange(size) < cast<i32>(clamp(count, 0, size)), 1 - axis);
  };
  Tile in_rows = is_before(0, rows - row);
  store(matrix, {row, column}, select(in_rows & is_before(1, columns - column), value, 0));
}

BlockProgram::BlockProgram(const JaggedView& out, i64 elements)
    : elements_(elements), place_(out.tile(program_id(0), elements)) {
  if_(segment().index() == out.batch(), [&] {
    constexpr i64 step = 512;
    for (Tile at : range(place_.row, place_.row + elements_, step))
      store(out[segment().whole()], {at}, zeros({step}, out.dtype()));
  });
  exit_if(segment().rows() == 0);
}

Range BlockProgram::share(const Tile& count) const {
  Tile number = place_.row / elements_;
  Tile programs = ceil_div(segment().rows(), elements_);
  Tile first = number * count / programs;
  return range(first, (number + 1) * count / programs);
}

void BlockProgram::for_each_tile(const View& block, const Shape& tile,
                                 const std::function<void(const Tile&, const Tile&)>& body) const {
  Tile across = ceil_div(block.size(1), tile[1]);
  for (Tile number : share(ceil_div(block.size(0), tile[0]) * across)) {
    Tile row = tile_start(number / across, tile[0]);
    body(row, tile_start(number % across, tile[1]));
  }
}

} // namespace serra::ops
