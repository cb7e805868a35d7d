// The tiles of the attention kernels, for each device, dtype and width.
#pragma once

#include "ops/lib/attention/passes.h"

namespace serra::ops {

struct Tiles {
  Expr rows, step, warps, stages = 2;
  bool whole_segments = false, is_tuned = true;
};

class Tiling {
public:
  Tiling(const Attention& in, const Expr& dtype, const Expr& width);

  Tiles forward() const;
  Tiles backward(bool by_key) const;

  /// Whether programs by key can take turns to add to dQ, and in what tiles. The scratch follows
  /// those, so they are not tuned.
  Expr may_take_turns() const;
  static Tiles in_turns() { return {.rows = 128, .step = 64, .warps = 8, .is_tuned = false}; }

  /// Whether a GPU has tiles for short segments, which depends on no length, and whether the
  /// segments are short and many enough for them.
  Expr may_be_short(bool is_backward) const;
  Expr is_short(const Expr& programs) const;
  static Tiles of_short(bool by_key);

  /// A tile's columns decide which launches a pass makes, so they are not tuned.
  Expr width, columns, is_f32;

private:
  /// Whether the rule and the options need few registers.
  Expr is_light() const;
  /// Whether the products are warpgroups', and the scores of a longer step still fit in registers.
  Expr takes_long_steps() const;

  const Attention& in_;
  Expr dtype_;
};

} // namespace serra::ops
