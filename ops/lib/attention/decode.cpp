// The plan of a forward pass with few queries. kernels/decode.cpp has the method.

#include "ops/lib/attention/passes.h"

namespace serra::ops {
namespace {

/// With more queries than this for each segment, reading the keys again for each no longer pays.
constexpr int most_queries = 2;
/// A split of fewer keys would spend more on its partial sums than on them.
constexpr int least_split = 256;

} // namespace

Expr can_decode(const Attention& in) {
  const Expr is_grouped = in.q.size(1) != in.k.size(-2);
  return (is_grouped || in.pages.present) && max(in.k.size(-1), in.v.size(-1)) <= 256 &&
         !real_less(Expr::real(0), in.dropout);
}

Expr has_few_queries(const Attention& in) {
  const Expr rows = in.q.size(0);
  return rows <= most_queries * in.query_offsets.batch() &&
         (in.pages.present || 16 * rows <= in.k.size(0));
}

void plan_decode(Planner& p, const Attention& in, const Array& out) {
  const JaggedArray q{in.q, in.query_offsets};
  const Expr batch = q.offsets.batch(), heads = in.q.size(1), key_heads = in.k.size(-2);
  const Expr rows = min(in.q.size(0), most_queries * batch), width = in.v.size(-1);
  const Expr group = heads / max(key_heads, 1);
  const Expr height = select(is_cpu(), tile_size(group, 4, 16), 16);
  const Expr across = key_heads * ceil_div(group, height);

  // Four programs for each multiprocessor of an H100 even out the segments' lengths. The number
  // does not follow the device at hand, so that neither do the results.
  const Expr wanted = ceil_div(select(is_cpu(), 128, 4 * 132), max(across, 1));
  const Expr keys =
      select(in.pages.present, in.pages.size(0) * in.k.size(1), in.k.size(0)) / max(batch, 1);
  const Expr splits = max(min(ceil_div(wanted, max(rows, 1)), keys / least_split), 1);
  // With an axis of splits, their number would choose among kernel variants.
  const Expr slots = select(has_few_queries(in), (rows + wanted) * heads, 0);
  const Array sums = p.scratch(DType::f32, {slots, width});
  const Array statistics = p.scratch(DType::f32, {slots, 2});

  const Expr columns = tile_size(in.k.size(-1), 16, 256), values = tile_size(width, 16, 256);
  const Expr is_large = size_of(in.v.dtype) * max(columns, values) > 256;
  p.launch("attention_decode", {jagged_grid(q, 1), splits, across},
           plan::arguments_of<DecodeParameters>(
               {.q = q,
                .k = JaggedArray{in.k, in.key_offsets},
                .v = in.v,
                .pages = in.pages,
                .key_counts = in.key_counts,
                .slopes = in.slopes,
                .sums = sums,
                .statistics = statistics,
                .bound = in.bound,
                .window = in.window,
                .scale = as_real(in.scale),
                .cap = as_real(in.cap),
                .windowed = in.window > 0,
                .causal = in.causal,
                .capped = real_less(Expr::real(0), in.cap),
                .BM = height,
                .BN = within_page(in, select(is_cpu() || is_large, 32, 64)),
                .BD = columns,
                .BV = values}),
           {.allow_tf32 = uses_tf32(in.allow_tf32, in.v.dtype), .eager = true});
  constexpr int merged = 4;
  p.launch("attention_merge", {out.size(0), ceil_div(heads, merged)},
           {sums, statistics, out, splits, merged, values}, {.checks = false, .eager = true});
}

} // namespace serra::ops
