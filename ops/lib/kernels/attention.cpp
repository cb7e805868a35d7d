// For each segment, clipped to N rows:
//
//     Z = (C ⊙ softmax(Q Kᵀ)) V        C[i, j] = 0 if use_mask and j < i, else 1 / N
//
// A program takes BM queries and walks the keys BN at a time. It keeps each query's largest logit
// so far and rescales its sums when that rises, so the scores are never stored.

#include "ops/lib/kernels/kernels.h"
#include "serra/dsl/control.h"
#include "serra/dsl/math.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

void attention(const Jagged<>& queries, const Dense<>& keys, const Dense<>& values,
               const Dense<>& out, const Scalar<i64>& bound, Const<bool> use_mask, Const<int> BM,
               Const<int> BN, Const<int> BD, Const<bool> wide) {
  auto [segment, row] = queries.tile(program_id(0), BM);
  Segment live = segment.clip(bound);
  View q = queries[live], k = keys[live], v = values[live];
  Tile column = program_id(1) * BD;
  Tile query = wide ? Tile() : load(q, {row, 0}, {BM, BD});

  // A finite start keeps a block of -inf logits from making -inf - -inf.
  Tile peak = full({BM, 1}, lowest<f32>);
  Tile total = zeros<f32>({BM, 1});
  Tile result = zeros<f32>({BM, BD});
  for (Tile key : range(0, select(row < q.rows(), k.rows(), 0), BN)) {
    Tile logits = zeros<f32>({BM, BN});
    if (wide)
      for (Tile d : range(0, q.size(1), BD))
        logits += dot(load(q, {row, d}, {BM, BD}), transpose(load(k, {key, d}, {BN, BD})));
    else
      logits = dot(query, transpose(load(k, {key, 0}, {BN, BD})));
    logits = select(key + arange(BN) < k.rows(), logits, -inf<f32>);

    Tile next = maximum(peak, max(logits, 1, keep_dims));
    Tile weights = exp(logits - next);
    Tile fade = exp(peak - next);
    peak = next;
    total = total * fade + sum(weights, 1, keep_dims);
    if (use_mask) {
      Tile lead = cast<i32>(clamp(row - key, -BM, BN));
      weights = select(arange(BN) >= expand_dims(arange(BM), 1) + lead, weights, 0);
    }
    result = dot(cast(weights, v.dtype()), load(v, {key, column}, {BN, BD}), result * fade);
  }
  Tile is_live = expand_dims(row + arange(BM) < q.rows(), 1);
  store(out[segment.whole()], {row, column}, select(is_live, result * (1 / (total * bound)), 0));
}

} // namespace

const Kernel& attention_kernel() {
  static const auto* kernel = new Kernel("jagged_flash_attention_basic", attention);
  return *kernel;
}

} // namespace serra::ops
