#include "ops/lib/attention/tiles.h"

namespace serra::ops {

Tiling::Tiling(const Attention& in, const Expr& dtype, const Expr& width)
    : width(width), columns(tile_size(width, 16, select(is_cpu(), 256, 128))),
      is_f32(dtype == DType::f32), in_(in), dtype_(dtype) {}

Expr Tiling::is_light() const {
  return Expr(in_.is_light) && !real_less(Expr::real(0), in_.dropout) &&
         !real_less(Expr::real(0), in_.cap);
}

Expr Tiling::takes_long_steps() const {
  return is_light() && !is_cpu() && plan::has_warpgroups() && !is_f32 && width > 64 && width <= 128;
}

Tiles Tiling::forward() const {
  // Each block of keys is transposed once for a block of queries, so the CPU takes many queries.
  // On a GPU these keep the accumulators in registers, and the buffers within 99 KB of shared
  // memory. Narrow keys are not worth sharing between warps, and small tiles waste less of short
  // segments. A warp of mma.sync shares its loads of the keys between 32 rows, which wgmma has no
  // need of. Up to width 64, several programs of one warpgroup hide each other's start better
  // than one with a producer does.
  const Expr is_narrow = width <= 8;
  const Expr is_low = is_f32 || (columns <= 64 && plan::has_warpgroups());
  return {select(is_cpu(), select(width > 64, 256, 128),
                 select(is_narrow, 16, select(is_low, 64, 128))),
          select(!is_cpu() && (is_narrow || is_f32), 32,
                 select(takes_long_steps() || (is_cpu() && width > 64), 128, 64)),
          select(is_cpu(), 4, select(is_narrow, 1, select(!is_f32 && columns > 64, 8, 4)))};
}

Tiles Tiling::backward(bool by_key) const {
  // On a GPU a program holds twice the operands that it does going forward, and by key twice the
  // sums. With 16 rows for each warp, a product's result is the next one's operand where it lies.
  const Expr is_wide = columns > 64, is_wide_half = !is_cpu() && is_wide && !is_f32;
  const Expr is_crowded = dtype_ == DType::f16 && real_less(Expr::real(0), in_.dropout);
  // With no producer, threads hold the copies' addresses too, and 128 keys would make them spill.
  // Eight warps that share 64 keys have half the sums each, and so room for longer steps.
  const Expr is_cut = width > columns;
  const Expr shares_rows =
      by_key && is_wide_half && select(plan::has_warpgroups(), dtype_ == DType::f16, is_cut);
  const Expr shared_step =
      select(plan::has_warpgroups() && !is_crowded && (Expr(in_.is_light) || !is_cut), 64, 32);
  const Expr is_long =
      takes_long_steps() && dtype_ == DType::bf16 && !(Expr(by_key) && in_.window > 0);
  return {select(is_cpu(), select(is_wide, 128, 256),
                 select(is_wide_half, select(shares_rows, 64, 128), select(is_wide, 32, 64))),
          select(is_cpu(), 64,
                 select(shares_rows, shared_step,
                        select(by_key && (is_wide_half || is_crowded), 16, 32) *
                            select(is_long, 2, 1))),
          select(is_wide_half, 8, 4), select(is_long, 3, 2)};
}

Expr Tiling::may_take_turns() const {
  // A program that found its sums again in f16 would add them twice.
  return takes_long_steps() && dtype_ == DType::bf16;
}

Expr Tiling::may_be_short(bool is_backward) const {
  return in_.knows_longest && !is_cpu() && !is_f32 && width > 8 && width <= 64 &&
         (is_backward ? is_light() : true);
}

Expr Tiling::is_short(const Expr& programs) const {
  // Fewer programs than this leave most of a GPU idle while each walks its segment.
  constexpr int longest = 128, enough = 512;
  return (in_.bound <= longest || (in_.longest > 0 && in_.longest <= longest)) &&
         programs >= enough;
}

// The least tiles of the tensor cores waste little of a segment's end. A program that takes a whole
// segment need not search for it, which would take as long as its products do.
Tiles Tiling::of_short(bool by_key) {
  return {.rows = 32, .step = 16, .warps = by_key ? 2 : 1, .whole_segments = true};
}

} // namespace serra::ops
