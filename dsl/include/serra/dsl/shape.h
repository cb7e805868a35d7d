// Making tiles, and rearranging their elements. A negative axis counts from the last.
#pragma once

#include "serra/dsl/tile.h"

namespace serra {

/// `value` broadcast to `shape`.
SERRA_API Tile full(const Shape& shape, const Operand& value);
SERRA_API Tile full(const Shape& shape, const Operand& value, DType dtype);

SERRA_API Tile zeros(const Shape& shape, DType dtype,
                     SourceLocation where = SourceLocation::current());
template <class T>
Tile zeros(const Shape& shape, SourceLocation where = SourceLocation::current()) {
  return zeros(shape, dtype_of<T>, where);
}

/// A host number as a traced scalar, to start a variable that a loop or a branch changes.
template <class T>
Tile scalar(const Operand& value) {
  return full({}, value, dtype_of<T>);
}

/// The i32 tile 0, 1, ..., size - 1.
SERRA_API Tile arange(i64 size, SourceLocation where = SourceLocation::current());

SERRA_API Tile broadcast(const Operand& x, const Shape& shape);

/// The same elements in row-major order. The shape `{}` makes a scalar of a single element.
SERRA_API Tile reshape(const Operand& x, const Shape& shape);

/// Inserts an axis of size 1: `expand_dims(x, 1)` makes a column of a vector.
SERRA_API Tile expand_dims(const Operand& x, int axis);

/// Swaps the last two axes.
SERRA_API Tile transpose(const Operand& x);
/// Axis i of the result is axis `order[i]` of `x`.
SERRA_API Tile transpose(const Operand& x, const std::vector<int>& order);

} // namespace serra
