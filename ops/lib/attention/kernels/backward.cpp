// With the forward pass's S = scale Q Kᵀ, P and Z, and G the gradient of Z:
//
//     U = C ⊙ G Vᵀ        delta = divisor · rowsum(G ⊙ Z), which is rowsum(P ⊙ U)
//     E = P ⊙ (U - delta)        or, with no softmax, U
//     F = E ⊙ f'(S)
//     divisor · (dQ, dK, dV, dbias) = (scale F K, scale Fᵀ Q, (C ⊙ P)ᵀ G, E)
//
// P = exp(f(S) - log-sum-exp) is computed again a tile at a time. Exchanging Q with K and G with V
// transposes S and U, so one loop serves two launches: by query for dQ, and by key for dK and dV.
// Each sum then has one owner, which needs no atomics and fixes its order. Dividing last keeps
// small weights from vanishing in 16 bits. F may then pass the range of f16 though the gradients do
// not, so a program whose sums overflow finds them again from a smaller multiple of F.
//
// A program that owns a whole segment is the one owner of its dQ too. It goes by key and adds to
// dQ in memory, which takes five products for each tile where the two launches take seven. So do
// programs that share dQ, and take turns to add to each of its tiles.

#include "ops/lib/attention/kernels/program.h"

#include <numbers>

namespace serra::ops {
namespace {

/// The delta of the program's queries, which it also leaves for the launch by key.
Tile find_delta(const AttentionInputs& in, const Walk& walk) {
  Tile delta = walk.pad(delta_of(in, walk, walk.head, walk.row, in.BM), 0);
  walk.once([&] { store(walk.queries.statistic(*in.delta, walk.head), {walk.row}, delta); });
  return delta;
}

const View& query_sums(const AttentionInputs& in) {
  return in.query_sums ? *in.query_sums : *in.query_gradient;
}

/// Runs `work` until the sums that it gives are finite, each time with a smaller factor for F, and
/// gives the last factor. That is undefined unless F is held in f16.
Tile within_range(const AttentionInputs& in, const std::function<Tile(const Tile& shrink)>& work) {
  if (in.v.dtype() != DType::f16 || !in.own_gradient) {
    work(Tile());
    return {};
  }
  // Sums of products of f16 are far from needing less. So what still overflows was not finite.
  constexpr f32 step = 0x1p-12, least = 0x1p-36;
  Tile shrink = scalar<f32>(1);
  while_(
      [&] {
        const Tile overflows = !work(shrink);
        return overflows & (shrink > least);
      },
      [&] { shrink *= step; });
  return shrink;
}

Tile times(const Tile& tile, const Tile& factor) {
  return factor.defined() ? tile * factor : tile;
}

/// What turns sums of a multiple of F into gradients.
Tile share_of(const AttentionInputs& in, const Tile& shrink) {
  return 1.0 / times(cast<f32>(in.full_divisor()), shrink);
}

/// What the softmax's gradient needs of each query of a tile.
struct Statistics {
  /// The logarithm is to base 2.
  Tile peak, log_total, delta;
};

Statistics read_statistics(const Walk& walk, const Tile& head, const Tile& first, int count,
                           const std::function<Tile()>& delta) {
  const auto read = [&](int term) {
    return walk.per_query(load(walk.log_sum_exp(term, head), {first}, {count}));
  };
  return {read(0), read(1) * std::numbers::log2e, walk.per_query(delta())};
}

/// What a program holds while it walks the other side.
struct Held {
  RowBlock own, own_values;
  /// Only by query.
  Statistics statistics;
  Tile d_own, d_values;
};

/// Adds what one query head gives to the gradient of the program's rows, and of its values.
void accumulate(const AttentionInputs& in, const Walk& walk, const Tile& head, const Tile& shrink,
                Held& held) {
  const int BN = in.BN, BD = in.BD;
  const AttentionRule& rule = in.rule;
  View other = in.by_key ? walk.queries.live(in.q.values(), head)
                         : walk.keys.live(in.k.values(), walk.shared_head(head));
  View other_values = in.by_key ? walk.queries.live(*in.out_gradient, head)
                                : walk.keys.live(in.v, walk.shared_head(head));
  for (Tile step : walk.steps()) {
    // From the last tile back, a program never comes to one long before those with earlier keys do.
    if (in.counters)
      step = walk.mirror(step);
    ScoreSite at = walk.site(step, head);
    const Tile products = held.own.times(other, step);
    Tile d_logits = held.own_values.times(other_values, step);
    const Tile scores = scores_of(in, products);
    const Tile keeps = walk.keeps(at);
    Tile weights = logits_of(rule, scores, at);
    d_logits = kept(keeps, d_logits);
    if (rule.softmax) {
      const auto saved_delta = [&] {
        return load(walk.queries.statistic(*in.delta, head), {step}, {BN});
      };
      const auto [peak, log_total, delta] =
          in.by_key ? read_statistics(walk, head, step, BN, saved_delta) : held.statistics;
      // The minimum keeps the scaling from fusing with the subtraction, so the largest logit rounds
      // to the peak that was saved.
      weights = exp2((minimum(weights, peak) - peak) * std::numbers::log2e - log_total);
      d_logits = weights * (times(d_logits, shrink) - times(delta, shrink));
    } else {
      d_logits = times(d_logits, shrink);
    }
    Tile d_scores = rule.logit ? d_logits * rule.derivative(scores, at) : d_logits;
    if (in.capped) {
      const Tile level = scores * (1 / in.cap);
      d_scores *= 1 - level * level;
    }

    weights = walk.hide(kept(keeps, weights), step, 0);
    d_scores =
        walk.hide(in.query_sums || in.query_gradient ? walk.pad(d_scores, 0) : d_scores, step, 0);
    const Tile p = cast(weights, other.dtype()), f = cast(d_scores, other.dtype());
    auto add = [&](Tile& gradient, const Tile& left, const View& rows) {
      gradient = dot(left, load(rows, {step, walk.column}, {BN, BD}), gradient);
    };
    if (in.value_gradient)
      add(held.d_values, p, other_values);
    add(held.d_own, f, other);
    if (in.counters)
      ordered_add(walk.queries.live(*in.query_sums, head), {step, 0},
                  transpose(dot(transpose(held.own.resident()), f)), walk.counter(head, step),
                  walk.earlier_visitors(step));
    if (in.query_gradient) {
      View sums = walk.queries.live(query_sums(in), head);
      store(sums, {step, 0},
            dot(transpose(f), held.own.resident(), load(sums, {step, 0}, {BN, BD})));
    }
    if (in.bias_gradient)
      walk.once([&] {
        store((*in.bias_gradient)[walk.segment][head], {walk.row, step},
              walk.pad(walk.hide(d_logits, step, 0) * share_of(in, shrink), 0));
      });
  }
}

/// For the BM rows from `walk.row` on.
Held hold(const AttentionInputs& in, const Walk& walk) {
  const Side& side = in.by_key ? walk.keys : walk.queries;
  Held held{{in, side.live((in.by_key ? in.k : in.q).values(), walk.head), walk.row},
            {in, side.live(in.by_key ? in.v : *in.out_gradient, walk.head), walk.row}};
  if (in.rule.softmax && !in.by_key)
    held.statistics =
        read_statistics(walk, walk.head, walk.row, in.BM, [&] { return find_delta(in, walk); });
  held.d_own = held.d_values = zeros<f32>({in.BM, in.BD});
  return held;
}

/// Finds the sums anew, and gives whether those of F are finite.
Tile find_sums(const AttentionInputs& in, const Walk& walk, const Tile& shrink, Held& held) {
  held.d_own = held.d_values = zeros<f32>({in.BM, in.BD});
  if (in.by_key)
    for (Tile head : range(walk.head * walk.group, (walk.head + 1) * walk.group))
      accumulate(in, walk, head, shrink, held);
  else
    accumulate(in, walk, walk.head, shrink, held);
  // A sum is finite only if all its terms are.
  return abs(sum(walk.pad(sum(held.d_own, 1), 0), 0)) < inf<f32>;
}

void write_sums(const AttentionInputs& in, const Walk& walk, const Tile& shrink, const Held& held) {
  if (in.own_gradient)
    walk.write(*in.own_gradient, held.d_own * scaled(in, share_of(in, shrink)));
  if (in.value_gradient)
    walk.write(*in.value_gradient, held.d_values * (1.0 / in.full_divisor()));
}

void finish_strip(const AttentionInputs& in, const Walk& walk) {
  Held held = hold(in, walk);
  const auto attempt = [&](const Tile& shrink) { return find_sums(in, walk, shrink, held); };
  write_sums(in, walk, within_range(in, attempt), held);
}

/// Gives whether the sums of F are finite.
Tile finish_segment(const AttentionInputs& in, const Walk& walk, const Tile& shrink) {
  auto for_each_query_tile = [&](const std::function<void(const Tile&, const Tile&)>& body) {
    for (Tile head : range(walk.head * walk.group, (walk.head + 1) * walk.group))
      for (Tile row : range(walk.row, walk.end_of(walk.queries), in.BN))
        body(head, row);
  };
  for_each_query_tile([&](const Tile& head, const Tile& row) {
    store(walk.queries.whole(query_sums(in), head), {row, 0}, zeros<f32>({in.BN, in.BD}));
    if (in.rule.softmax)
      store(walk.queries.statistic(*in.delta, head), {row}, delta_of(in, walk, head, row, in.BN));
  });
  Tile is_finite = scalar<bool>(true);
  for (Tile row : range(walk.row, walk.end_of(walk.keys), in.BM)) {
    const Walk block = walk.at(row, in);
    Held held = hold(in, block);
    is_finite &= find_sums(in, block, shrink, held);
    write_sums(in, block, shrink, held);
  }
  for_each_query_tile([&](const Tile& head, const Tile& row) {
    Tile sums = load(walk.queries.whole(query_sums(in), head), {row, 0}, {in.BN, in.BD});
    store(walk.queries.whole(*in.query_gradient, head), {row, 0},
          sums * scaled(in, share_of(in, shrink)));
  });
  return is_finite;
}

} // namespace

void attention_backward(const AttentionInputs& in) {
  if (!in.query_gradient)
    return for_each_block(in, finish_strip);
  const Walk walk(in);
  within_range(in, [&](const Tile& shrink) { return finish_segment(in, walk, shrink); });
}

} // namespace serra::ops
