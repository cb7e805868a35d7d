// Functions that move the elements of a tile along an axis. A negative axis counts from the last.
#pragma once

#include "serra/dsl/tile.h"

#include <array>

namespace serra {

SERRA_API Tile flip(const Operand& x, int axis);

/// Two tiles of one shape, end to end along an axis.
SERRA_API Tile concat(const Operand& a, const Operand& b, int axis);

/// Pairs the elements of two tiles, which broadcast together, along a new last axis of size 2.
SERRA_API Tile join(const Operand& a, const Operand& b);
/// The inverse, for a tile whose last axis has size 2.
SERRA_API std::array<Tile, 2> split(const Operand& x);
/// The elements of `a` and of `b` in turn along the last axis.
SERRA_API Tile interleave(const Operand& a, const Operand& b);

/// For axis 1, `result[i, j] = x[i, indices[i, j]]`. Their other axes broadcast. Indices count
/// modulo the axis's size, so -1 is the last position.
SERRA_API Tile gather(const Operand& x, const Operand& indices, int axis);

enum class Descending : bool { no, yes };
inline constexpr Descending descending = Descending::yes;

/// NaN comes after every number, and -0 before 0. To sort values with their positions, pack both
/// into one integer.
SERRA_API Tile sort(const Operand& x, int axis, Descending order = Descending::no);
/// The same, more quickly, for lines that rise and then fall, or fall and then rise.
SERRA_API Tile bitonic_merge(const Operand& x, int axis, Descending order = Descending::no);
/// The first `k` elements of a descending sort. `k` is a power of two.
SERRA_API Tile topk(const Operand& x, i64 k, int axis = -1);

/// How many of the integers under the mask are 0, 1, ..., bins - 1, as an i32 vector. Others are
/// not counted. `bins` is a power of two.
SERRA_API Tile histogram(const Operand& x, i64 bins, const Operand& mask = true);

} // namespace serra
