// Launches and tile sizes that the conversions share with other families.
#pragma once

#include "ops/lib/core/planner.h"

namespace serra::ops {

/// For a kernel that passes over jagged rows of this width, or over blocks.
struct MoveTiles {
  Expr rows, columns;
};
MoveTiles row_tiles(const Expr& width);
MoveTiles block_tiles();

/// Launches a kernel that calls `fill_segments` on `out`. Its last arguments are the `Shares`.
void launch_segments(Planner& p, const std::string& kernel, const Array& out,
                     plan::Arguments arguments, bool checks = true);

/// With all axes from `axis` on made into one, which their strides must allow.
Array flatten_from(Planner& p, const Array& array, int axis);

// The rows of these may have any rank.

/// Writes each segment's sum of `jagged` and `padded`, of which one may be absent.
void add_rows(Planner& p, const JaggedArray& out, const Array& jagged, const Array& padded);
/// `padding` is an integer, or for floats the bits of an f32.
void pad_rows(Planner& p, const Array& out, const JaggedArray& x, const Expr& padding);

/// Writes the offsets of some lengths. With `checks`, a GPU makes the checks so far meanwhile.
/// Inclusive sums count each length itself too.
void sum_lengths(Planner& p, const Array& out, const Array& lengths, bool checks,
                 bool is_inclusive = false);
/// The same into scratch.
Array offsets_of(Planner& p, const Array& lengths, bool checks = false);

/// Stands for a padded argument of which a backward pass needs only the rows.
Tensor padded_to(std::string_view caller, std::string_view name, i64 rows);

} // namespace serra::ops
