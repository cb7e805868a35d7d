// What the kernels behind every attention operator take.
#pragma once

#include "serra/jit/kernel.h"
#include "serra/ops/programmable_attention.h"

namespace serra::ops {

/// Arrays are [rows, heads, D], except that dense queries and their outputs are [B, rows, heads,
/// D], with offsets of no segments. A rule's numbers follow these.
template <template <class> class Field>
struct AttentionParameters {
  Field<Jagged<>> q, k;
  Field<Dense<>> v, out;
  /// With these, k and v are [pages, rows, heads, D], and the offsets of k are not read. The first
  /// is the block table, flat so that its width chooses no kernel variant.
  Field<OptionalDense<>> pages, key_counts;
  /// The order of the programs' segments.
  Field<Dense<>> schedule;
  /// Flat f32, a head at a time. As matrices, their lengths would choose among kernel variants. A
  /// backward launch by query writes `delta`, which one by key then reads.
  Field<OptionalDense<>> log_sum_exp, delta;
  /// The second is the gradient of what the programs own. The last is [B, heads, queries, keys].
  Field<OptionalDense<>> out_gradient, own_gradient, value_gradient, bias_gradient;
  /// With the first, a launch by key over whole segments finds the gradient of the queries too. It
  /// is summed in the second, of f32, unless it is f32 itself.
  Field<OptionalDense<>> query_gradient, query_sums;
  /// With these, programs by key share `query_sums`, and add to it in the order of their keys. The
  /// second counts the additions to each tile of each head.
  Field<OptionalDense<>> tickets, counters;
  /// The rule's.
  Field<DenseList<>> tensors;
  /// The first clips jagged segments, and the second divides the output.
  Field<Scalar<i64>> bound, divisor, window, seed;
  Field<Scalar<f32>> scale, cap, dropout;
  Field<Const<bool>> windowed, causal, capped, drops;
  /// Whether the scale is positive, and far from both ends of its range.
  Field<Const<bool>> ordinary_scale;
  /// As `OnlineSoftmax` takes it.
  Field<Const<bool>> folds_peak;
  /// Whether programs own keys rather than queries, and whether D may exceed BD.
  Field<Const<bool>> by_key, wide;
  /// Whether a program takes all the rows of a segment, BM at a time.
  Field<Const<bool>> whole_segments;
  /// A program owns BM rows and BD of their columns, and walks the other side BN rows at a time.
  Field<Const<int>> BM, BN, BD;
};

/// Of the kernel for few queries. Most are as above.
template <template <class> class Field>
struct DecodeParameters {
  Field<Jagged<>> q, k;
  Field<Dense<>> v;
  /// The last is ALiBi's, of [B, heads].
  Field<OptionalDense<>> pages, key_counts, slopes;
  /// A row for each query, split and head: its weighted sum, and its peak and total.
  Field<Dense<f32>> sums, statistics;
  Field<Scalar<i64>> bound, window;
  Field<Scalar<f32>> scale, cap;
  Field<Const<bool>> windowed, causal, capped;
  /// BM heads meet BN keys at a time. BD covers a key, and BV a value.
  Field<Const<int>> BM, BN, BD, BV;
};

/// The forward kernel has the rule's own name.
inline std::string backward_name(const std::string& rule) {
  return rule + "_backward";
}

inline constexpr int clear_bias_side = 32;
/// Where programs take whole segments, each of some more takes so many rows past the last offset.
inline constexpr int spare_rows_each = 2048;

void check_rule(const AttentionRule& rule);
/// For a rule's forward and backward kernels, if there is a compiler.
std::shared_ptr<const RulePlans> plan_rule(const AttentionRule& rule,
                                           std::span<const Kernel> kernels);

} // namespace serra::ops
