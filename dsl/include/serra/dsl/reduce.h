// Operations that combine elements: reductions, scans and the matrix product.
#pragma once

#include "serra/dsl/tile.h"

#include <functional>

namespace serra {

/// Whether a reduced axis stays, with size 1, so that the result broadcasts against its source.
enum class KeepDims : bool { no, yes };
inline constexpr KeepDims keep_dims = KeepDims::yes;

// Without an axis, a reduction takes all elements and gives a scalar. Its order is unspecified,
// but the same on every run of one compiled kernel.

/// Sums have at least 32 bits: they are f32 for narrower floats, and i32 or u32 for integers.
SERRA_API Tile sum(const Operand& x);
SERRA_API Tile sum(const Operand& x, int axis, KeepDims keep = KeepDims::no);
/// These pass over NaN unless there is nothing else. On bools they are "any" and "all".
SERRA_API Tile max(const Operand& x);
SERRA_API Tile max(const Operand& x, int axis, KeepDims keep = KeepDims::no);
SERRA_API Tile min(const Operand& x);
SERRA_API Tile min(const Operand& x, int axis, KeepDims keep = KeepDims::no);
/// These give NaN if any element is NaN.
SERRA_API Tile max_or_nan(const Operand& x, int axis, KeepDims keep = KeepDims::no);
SERRA_API Tile min_or_nan(const Operand& x, int axis, KeepDims keep = KeepDims::no);
/// The i32 position of the first element that `max` or `min` gives.
SERRA_API Tile argmax(const Operand& x, int axis, KeepDims keep = KeepDims::no);
SERRA_API Tile argmin(const Operand& x, int axis, KeepDims keep = KeepDims::no);

/// Whether a scan starts from the last position. A combiner's left side is then the later one.
enum class Reversed : bool { no, yes };
inline constexpr Reversed reversed = Reversed::yes;

/// The inclusive running sum and product, in the dtype of `sum`.
SERRA_API Tile cumsum(const Operand& x, int axis, Reversed direction = Reversed::no);
SERRA_API Tile cumprod(const Operand& x, int axis, Reversed direction = Reversed::no);

/// A combiner does arithmetic on scalars. It must be associative and, for `reduce`, commutative.
using Combiner = std::function<Tile(const Tile& left, const Tile& right)>;
SERRA_API Tile reduce(const Operand& x, int axis, const Combiner& combine,
                      KeepDims keep = KeepDims::no);
SERRA_API Tile scan(const Operand& x, int axis, const Combiner& combine,
                    Reversed direction = Reversed::no);

/// The same for several tiles of one shape, whose elements are combined together.
using Tiles = std::vector<Tile>;
using JointCombiner = std::function<Tiles(const Tiles& left, const Tiles& right)>;
SERRA_API Tiles reduce(const Tiles& tiles, int axis, const JointCombiner& combine,
                       KeepDims keep = KeepDims::no,
                       SourceLocation where = SourceLocation::current());
SERRA_API Tiles scan(const Tiles& tiles, int axis, const JointCombiner& combine,
                     Reversed direction = Reversed::no,
                     SourceLocation where = SourceLocation::current());

/// Whether tensor cores may sum the products of 8-bit floats in about 14 bits, at twice the rate.
enum class FastAccumulation : bool { no, yes };
inline constexpr FastAccumulation fast_accumulation = FastAccumulation::yes;

/// The product of M x K and K x N tiles of one dtype, plus `accumulator` if given. Both may have a
/// leading batch axis, and the two formats of 8-bit floats may meet. It is f64 for f64, f32 for
/// other floats, and i32 for integers of up to 32 bits. On f32 it is IEEE unless the launch allows
/// TF32. Products with a load's zero fill may be left out, even where the other factor is not
/// finite.
SERRA_API Tile dot(const Operand& a, const Operand& b);
SERRA_API Tile dot(const Operand& a, const Operand& b, const Operand& accumulator,
                   FastAccumulation fast = FastAccumulation::no);

} // namespace serra
