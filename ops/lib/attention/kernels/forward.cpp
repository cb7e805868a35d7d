// For each segment and head, with the logits f of a rule, and the mask C of the rule and of
// dropout:
//
//     P = softmax(f(scale Q Kᵀ))        or, with no softmax, f(scale Q Kᵀ)
//     Z = (C ⊙ P) V / divisor
//
// A program takes BM queries and walks the keys BN at a time, so the scores are never stored.

#include "ops/lib/attention/kernels/program.h"
#include "ops/lib/attention/kernels/softmax.h"

namespace serra::ops {
namespace {

void attend(const AttentionInputs& in, const Walk& walk) {
  const int BM = in.BM, BN = in.BN, BD = in.BD;
  RowBlock query(in, walk.queries.live(in.q.values(), walk.head), walk.row);
  const Side::Pieces k = walk.keys.pieces(in.k.values(), walk.shared_head(walk.head));
  const Side::Pieces v = walk.keys.pieces(in.v, walk.shared_head(walk.head));

  // Where the logits only scale the products, the softmax does that along with its change of base.
  const bool defers = in.ordinary_scale && in.rule.softmax && !in.rule.logit && !in.capped &&
                      in.convention != Convention::fbgemm;
  OnlineSoftmax softmax(BM, in.v.dtype(), walk.keys.rows(), defers ? Tile(in.scale) : Tile(),
                        in.folds_peak);
  Tile result = zeros<f32>({BM, BD});
  for (Tile key : walk.steps()) {
    ScoreSite at = walk.site(key, walk.head);
    const auto [keys, first_key] = k(key);
    const Tile products = query.times(keys, first_key);
    Tile logits = defers ? products : logits_of(in.rule, scores_of(in, products), at);
    Tile weights = in.rule.softmax ? softmax.weigh(walk.hide(logits, key, -inf<f32>), result)
                                   : walk.hide(logits, key, 0);
    weights = cast(kept(walk.keeps(at), weights), in.v.dtype());
    const auto [values, first_value] = v(key);
    result = dot(weights, load(values, {first_value, walk.column}, {BN, BD}), result);
  }

  // An infinite sum gives every key the weight 0, here and in the backward pass. Only a rule hides
  // a key by its logit: scores that are all -inf give NaN, as in any softmax.
  Tile& total = softmax.total;
  if (!in.rule.softmax)
    total = full({BM, 1}, 1.0);
  if (in.convention == Convention::standard)
    total = select(in.rule.logit ? total == 0 : walk.sees_no_key(), inf<f32>, total);
  walk.write(in.out, result * (1 / (total * in.full_divisor())));
  if (in.log_sum_exp)
    walk.save_log_sum_exp(softmax.true_peak(), log(softmax.true_total()));
}

} // namespace

void attention_forward(const AttentionInputs& in) {
  for_each_block(in, attend);
}

} // namespace serra::ops
