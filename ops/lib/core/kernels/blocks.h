// Runs of row-major blocks of different sizes, and the clipping rule, for use inside kernels.
#pragma once

#include "ops/lib/core/tiling.h"
#include "serra/dsl/control.h"
#include "serra/dsl/view.h"

namespace serra::ops {

/// A flat view as a matrix. It loses the rows that do not fit, so wrong sizes lead nowhere.
View as_matrix(const View& flat, const Tile& rows, const Tile& columns);
/// The segment's part of a flat view, as a square matrix.
View as_square(const View& flat, const Segment& segment);

/// Where a tile starts, given its number. The compiler can tell that this is not before the block.
Tile tile_start(const Tile& number, i64 size);

/// The top-left corner of a matrix.
View corner(const View& matrix, const Tile& rows, const Tile& columns);

/// Stores the part of a tile that lies in the corner `rows` by `columns`, and 0 for the rest of it.
/// Zero fill is not enough for that: a zero times an infinity is not 0.
void store_clipped(const View& matrix, const Tile& row, const Tile& column, const Tile& value,
                   const Tile& rows, const Tile& columns);

/// One program of a `jagged_grid(out, elements)`. A block has as many programs as its elements
/// earn it, and they share its work evenly, in whatever pieces that comes.
class BlockProgram {
public:
  /// Zeroes the program's part of what lies past the last offset. Ends it if it has no block.
  explicit BlockProgram(const JaggedView& out, i64 elements = block_share);

  /// The block's elements.
  const Segment& segment() const { return place_.segment; }

  /// This program's part of 0, 1, ... count - 1.
  Range share(const Tile& count) const;
  /// Calls `body` with the first row and column of each of this program's tiles of a block.
  void for_each_tile(const View& block, const Shape& tile,
                     const std::function<void(const Tile&, const Tile&)>& body) const;

private:
  i64 elements_;
  JaggedTile place_;
};

} // namespace serra::ops
