// The two passes that all attention operators share, once each has declared its own arguments.
#pragma once

#include "ops/lib/attention/parameters.h"
#include "ops/lib/core/operator.h"

namespace serra::ops {

/// How an operator's arrays become those of the kernels. These are views, never copies, and a
/// gradient takes the view of its argument.
struct AttentionLayout {
  using Arrange = Array (*)(const Array&);
  static Array as_is(const Array& array) { return array; }

  Arrange q = as_is, k = as_is, v = as_is, out = as_is, bias = as_is;
  /// Whether the argument k holds the queries, which are then dense, and q the keys.
  bool exchanged = false;
};

/// An operator's arguments, once they are declared.
struct Attention {
  /// The rule of the kernels, and another for where `takes_other` holds.
  std::string rule, other_rule;
  Expr takes_other = false;
  Array q, k, v, bias;
  Array query_offsets, key_offsets;
  Sizes out_shape;
  AttentionLayout layout;
  Expr softmax = true, causal = false, allow_tf32 = false;
  Expr bound = INT64_MAX, divisor = 1, scale = Expr::real(1);
  /// 0 if there is none, or it is unknown.
  Expr window, longest;
  /// Whether the caller gave `longest` or `bound`.
  Expr knows_longest = false;
  plan::Argument tensors;
  plan::Arguments numbers;
  /// The first two are reals, and 0 for none.
  Expr cap, dropout, seed;
  /// As the kernels take them.
  Array slopes;
  Array pages = Array().strided({0}, {1}), key_counts;
  /// Whether the rule does no more than the kernel for few queries can.
  bool is_plain = false;
  /// Whether the rule needs few registers, as one does that reads no tensor.
  bool is_light = false;
};

/// Declares floating q, k and v of one dtype and these ranks.
Attention declare_operands(Planner& p, const std::string& suffix, int rank, int k_rank);

/// For declared operands whose last axes are heads and a width, with the options that go with them.
void declare_heads(Planner& p, Attention& in);
/// ALiBi's, if they are given. The offsets must have been declared.
void declare_slopes(Planner& p, Attention& in);

/// The largest number of keys up to `step` that a tile can have without crossing a page.
Expr within_page(const Attention& in, const Expr& step);

/// The first depends on widths and options, and the second on lengths.
Expr can_decode(const Attention& in);
Expr has_few_queries(const Attention& in);
void plan_decode(Planner& p, const Attention& in, const Array& out);

void plan_forward(Planner& p, const Attention& in);
void plan_backward(Planner& p, const Attention& in);

/// Its gradients are those of its first `gradients` parameters: q, k, v and perhaps a bias.
Passes define_attention(const std::string& schema, int gradients,
                        const std::function<Attention(Planner&)>& declare);

/// Where a rule's plans take their `softmax`, `tensors` and `numbers` among the parameters of
/// `jagged_attention`. Exports have such plans, so later options must follow these.
inline constexpr std::size_t rule_parameters_at = 11;

/// The plans of a ProgrammableAttention.
struct RulePlans {
  AttentionRule rule;
  std::shared_ptr<const plan::Executable> forward, backward;
};

/// What an AttentionProblem holds.
struct AttentionCall {
  std::string name;
  /// Those of a library operator, unless there is a rule.
  Passes passes;
  std::vector<Argument> arguments;
  std::shared_ptr<const RulePlans> rule = {};
  std::vector<Tensor> tensors = {};
  std::vector<Literal> numbers = {};
};

} // namespace serra::ops
