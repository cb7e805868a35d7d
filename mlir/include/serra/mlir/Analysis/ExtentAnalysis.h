// Finds the rows and columns of a tile that cannot affect what a kernel does.
//
// A store writes nothing past its array's end, a select under `iota < n` ignores one side from n
// on, a product with a load's zero fill adds nothing, and a reduction of any fill is known. Such
// limits flow backwards, so a tile that hangs over the end of a short segment need only be computed
// as far as the segment goes.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// Holds for the positions p along one axis with `start + p < end`. A null `start` is 0.
struct Limit {
  Value start;
  Value end;

  bool operator==(const Limit&) const = default;
};

/// The positions within all of these.
using Limits = SmallVector<Limit, 2>;

/// The limits of each axis.
using Extent = SmallVector<Limits, 2>;

class ExtentAnalysis {
public:
  explicit ExtentAnalysis(Operation* kernel);

  /// The part of `tile` that is observed. Its limits are known before `tile` is defined.
  Extent observed(Value tile) const;

  /// The part of the sources of a reduction or scan, or of a dot's result, that `op` must compute.
  Extent needed(Operation* op) const;

  /// The part of a window that is not past the array's end.
  static Extent inside(WindowOpInterface op);

  /// The part of the summed axis in which neither operand is known to be zero fill.
  static Limits depth(DotOp op);

  /// The part of the folded axis past which each line only repeats one value, as it does past the
  /// end of a load. A sum, maximum or minimum can take all of those in at once.
  static Limits depth(ReduceOp op);

private:
  /// Nothing, for these two, means that no observer has been found so far.
  std::optional<Extent> observedOfAny(ValueRange tiles) const;
  std::optional<Extent> observedBy(OpOperand& use) const;

  DenseMap<Value, Extent> extents;
};

} // namespace mlir::tile
