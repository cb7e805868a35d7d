#include "ops/lib/attention/passes.h"

#include "ops/lib/attention/tiles.h"
#include "ops/lib/schedule/schedule.h"

namespace serra::ops {
namespace {

using Fields = AttentionParameters<plan::Planned>;

/// (query offsets, key offsets, key heads): whether a program for each segment and key head keeps
/// all of a CPU's threads busy.
const HostFunction
    whole_segments_suffice("whole_segments_suffice", [](const HostCall& call) -> i64 {
      const plan::Integers queries = call.integers(0), keys = call.integers(1);
      double total = 0, largest = 0;
      for (i64 b = 0; b + 1 < std::min(queries.size(), keys.size()); ++b) {
        const double scores =
            static_cast<double>(queries.length(b)) * static_cast<double>(keys.length(b));
        total += scores;
        largest = std::max(largest, scores);
      }
      // A segment of so few scores takes about a millisecond.
      constexpr double few = 1 << 16;
      return largest <= std::max(few, total * static_cast<double>(call.number(2)) / cpu_threads());
    });

/// Whether each row of 16-bit elements is contiguous, and starts at a multiple of 16 bytes.
Expr has_aligned_rows(const Array& array) {
  Expr holds = array.misalignment() == 0 && array.strides.back() == 1;
  for (const Expr& stride : std::span(array.strides).first(array.strides.size() - 1))
    holds = holds && stride % 8 == 0;
  return holds;
}

/// An operator's arguments, arranged for the kernels.
class Pass {
public:
  Pass(Planner& p, const Attention& in)
      : p_(p), in_(in), q_{in.layout.q(in.q), in.query_offsets},
        k_{in.layout.k(in.k), in.key_offsets}, v_(in.layout.v(in.v)), dtype_(v_.dtype),
        tiling_(in, dtype_, max(v_.size(-1), q_.values.size(-1))) {
    if (in.layout.exchanged)
      std::swap(q_.values, k_.values);
    query_rows_ = q_.values.size(0) * (in.layout.exchanged ? q_.values.size(1) : 1);
    statistic_shape_ = {2, q_.values.size(-2), query_rows_};
    fields_ = {.q = q_,
               .k = k_,
               .v = v_,
               .pages = in.pages,
               .key_counts = in.key_counts,
               .tensors = in.tensors,
               .bound = in.bound,
               .divisor = in.divisor,
               .window = in.window,
               .seed = in.seed,
               .scale = as_real(in.scale),
               .cap = as_real(in.cap),
               .dropout = as_real(in.dropout),
               .windowed = in.window > 0,
               .causal = in.causal,
               .capped = real_less(Expr::real(0), in.cap),
               .drops = real_less(Expr::real(0), in.dropout),
               .ordinary_scale = real_less(Expr::real(0x1p-30), in.scale) &&
                                 real_less(in.scale, Expr::real(0x1p30))};
  }

  void forward() {
    const Array out = p_.output(dtype_, in_.out_shape);
    const Expr saves = in_.softmax && !in_.pages.present && p_.wants(1);
    p_.when(saves, [&] { log_sum_exp_ = flat(p_.output(DType::f32, statistic_shape_, 1)); });
    fields_.out = in_.layout.out(out);
    const Expr may_decode = in_.is_plain ? !saves && can_decode(in_) : false;
    const Expr has_output = out.shape.count() > 0;
    const Expr decodes = may_decode && has_few_queries(in_);
    p_.when(may_decode,
            [&] { p_.when_needed(has_output && decodes, [&] { plan_decode(p_, in_, out); }); });
    const Expr has_statistics = log_sum_exp_.present && log_sum_exp_.size(0) > 0;
    const Expr attends = !decodes && (has_output || has_statistics);
    const Expr may_be_short = tiling_.may_be_short(false);
    const Expr is_short = may_be_short && tiling_.is_short(q_.offsets.batch() * q_.values.size(-2));
    eager_ = may_decode || may_be_short;
    p_.when(may_be_short, [&] {
      p_.when_needed(attends && is_short,
                     [&] { launch(fields_, false, false, Tiling::of_short(false)); });
    });
    p_.when_needed(attends && !is_short, [&] { launch(fields_, false, false, tiling_.forward()); });
  }

  void backward() {
    const Array out = p_.input(p_["output"].called("the output"), dtype_, in_.out_shape);
    const Array grad = p_.input(p_["grad"].called("the output's gradient"), dtype_, in_.out_shape);
    p_.when(in_.softmax, [&] {
      log_sum_exp_ =
          flat(p_.input(p_["saved"].called("the log-sum-exp"), DType::f32, statistic_shape_))
              .only_if(in_.softmax);
    });
    Array d_queries = in_.layout.q(p_.gradient(0, in_.q));
    Array d_keys = in_.layout.k(p_.gradient(1, in_.k));
    const Array d_values = in_.layout.v(p_.gradient(2, in_.v));
    const Array d_bias = in_.layout.bias(bias_gradient());
    if (in_.layout.exchanged)
      std::swap(d_queries, d_keys);
    fields_.out = in_.layout.out(out);
    fields_.out_gradient = in_.layout.out(grad);
    fields_.delta = p_.scratch(DType::f32, {q_.values.size(-2) * query_rows_}).only_if(in_.softmax);
    Fields by_key = fields_, by_query = fields_;
    by_key.own_gradient = d_keys;
    by_key.value_gradient = d_values;
    by_query.own_gradient = d_queries;
    by_query.bias_gradient = d_bias;

    // Five products for each tile do the work of seven, if one launch finds all three gradients.
    const Expr may_fuse = !in_.layout.exchanged && d_queries.present && d_keys.present &&
                          !d_bias.present && tiling_.width <= tiling_.columns;
    // Without a producer to make them, the additions cost more than two products do.
    Expr may_take_turns = may_fuse && tiling_.may_take_turns() && q_.values.size(-1) % 4 == 0;
    for (const Array& operand : {q_.values, k_.values, v_, in_.layout.out(grad)})
      may_take_turns = may_take_turns && has_aligned_rows(operand);
    const Expr takes_turns = may_take_turns && q_.values.size(-2) > 0 && plan::specializes();
    Fields fused = by_key;
    fused.query_sums = p_.scratch(DType::f32, d_queries.shape.sizes).only_if(!tiling_.is_f32);
    Expr suffices = false;
    p_.when(may_fuse && is_cpu(), [&] {
      suffices =
          p_.call(Host::Kind::work, "whole_segments_suffice", {q_.offsets, k_.offsets, v_.size(1)});
      Fields whole = fused;
      whole.query_gradient = d_queries;
      Tiles tiles = tiling_.backward(true);
      tiles.whole_segments = true;
      p_.when_needed(suffices, [&] { launch(whole, true, true, tiles); });
    });

    // The backward kernel writes only the tiles of it that it visits.
    p_.when(d_bias.present, [&] {
      p_.launch("clear_bias_gradient",
                {d_bias.size(0), d_bias.size(1), ceil_div(d_bias.size(2), clear_bias_side)},
                {d_bias}, {.checks = false});
    });
    const auto launch_twice = [&](const Expr& condition, const Tiles& first, const Tiles& second) {
      p_.when_needed(condition, [&] {
        p_.when(d_queries.present || d_bias.present || (in_.softmax && d_keys.present),
                [&] { launch(by_query, true, false, first); });
        p_.when(d_keys.present || d_values.present, [&] { launch(by_key, true, true, second); });
      });
    };
    const Expr may_be_short = tiling_.may_be_short(true);
    const Expr is_short = may_be_short && tiling_.is_short(k_.offsets.batch() * v_.size(-2));
    eager_ = may_be_short;
    p_.when(may_be_short,
            [&] { launch_twice(is_short, Tiling::of_short(false), Tiling::of_short(true)); });
    launch_twice(!suffices && !is_short && !takes_turns, tiling_.backward(false),
                 tiling_.backward(true));
    p_.when(may_take_turns,
            [&] { p_.when_needed(takes_turns, [&] { add_in_turns(fused, d_queries); }); });
  }

private:
  /// One launch by key whose programs also add to dQ, between two small ones by query.
  void add_in_turns(Fields by_key, const Array& d_queries) const {
    const Tiles tiles = Tiling::in_turns();
    const Expr heads = q_.values.size(-2), programs = jagged_grid(q_, tiles.step);
    by_key.tickets = p_.scratch(DType::i32, {1});
    by_key.counters = p_.scratch(DType::i32, {heads * programs});
    Fields common{.q = q_,
                  .k = k_,
                  .v = v_,
                  .out = fields_.out,
                  .schedule = p_.scratch(q_.offsets.dtype, {0}),
                  .counters = by_key.counters,
                  .bound = in_.bound,
                  .divisor = in_.divisor,
                  .scale = fields_.scale,
                  .cap = fields_.cap,
                  .dropout = fields_.dropout,
                  .BM = tiles.step,
                  .BD = tiling_.columns};
    Fields opening = common;
    opening.delta = fields_.delta;
    opening.out_gradient = fields_.out_gradient;
    opening.tickets = by_key.tickets;
    p_.launch("attention_open_sums", {programs, 1, heads}, plan::arguments_of(opening));
    launch(by_key, true, true, tiles);
    common.query_gradient = d_queries;
    common.query_sums = by_key.query_sums;
    p_.launch("attention_close_sums", {programs, 1, heads}, plan::arguments_of(common),
              {.checks = false});
  }

  Array flat(const Array& log_sum_exp) const {
    p_.require(log_sum_exp.has_stride(1),
               "the log-sum-exp must be contiguous, but its strides are {}",
               {strides_of(log_sum_exp)}, true);
    return log_sum_exp.strided({log_sum_exp.shape.count()}, {1});
  }

  /// An operator with no bias has the gradient of one only if the caller gives a tensor for it.
  Array bias_gradient() const {
    if (!in_.bias.present.is(0))
      return p_.gradient(3, in_.bias);
    const Array given = p_.given_result(3);
    Array result;
    p_.when(given.present, [&] {
      p_.require(given.shape.rank == 4, "the gradient of the bias must be of rank 4, got {}",
                 {given});
      result = p_.gradient(3, "the bias", dtype_,
                           {k_.offsets.batch(), q_.values.size(-2), given.size(2), given.size(3)});
    });
    return result;
  }

  void launch(Fields fields, bool is_backward, bool by_key, const Tiles& tiles) const {
    const JaggedArray &own = by_key ? k_ : q_, &walked = by_key ? q_ : k_;
    const Expr &width = tiling_.width, &columns = tiling_.columns;
    const Expr first = own.values.size(0);
    const Expr rows = tiles.is_tuned ? tile(0) : tiles.rows;
    const Expr programs =
        tiles.whole_segments
            ? own.offsets.size(0) +
                  max(first, fields.query_gradient.arrays.empty() ? 0 : query_rows_) /
                      spare_rows_each
        : own.values.shape.rank.is(4) ? first * ceil_div(own.values.size(1), rows)
                                      : select(first > 0, jagged_grid(own, rows), 0);
    // Rows of no width still have a log-sum-exp.
    const Expr written = is_backward ? width : v_.size(-1);
    const Expr across = max(ceil_div(written, columns), log_sum_exp_.present);
    fields.log_sum_exp = log_sum_exp_;
    fields.schedule =
        in_.layout.exchanged
            ? p_.scratch(own.offsets.dtype, {0})
            : long_first(p_, own, walked, select(in_.bound < INT64_MAX, in_.bound, in_.longest));
    fields.by_key = by_key;
    // It pays where instructions set the pace of a trip, and needs weights of 16 bits.
    if (!is_backward && !tiles.whole_segments)
      fields.folds_peak = !is_cpu() && plan::has_warpgroups() && !tiling_.is_f32;
    fields.whole_segments = tiles.whole_segments;
    fields.wide = width > columns;
    fields.BM = rows;
    fields.BN = within_page(in_, tiles.is_tuned ? tile(1) : tiles.step);
    fields.BD = columns;
    plan::Arguments arguments = plan::arguments_of(fields);
    arguments.insert(arguments.end(), in_.numbers.begin(), in_.numbers.end());

    const Expr tf32 = uses_tf32(in_.allow_tf32, dtype_);
    const plan::Tuned key{.dtype = dtype_,
                          .widths = {q_.values.size(-2), v_.size(-2), width},
                          .rows = v_.size(0),
                          .batch = k_.offsets.batch(),
                          .bound = select(in_.window > 0, min(in_.bound, in_.window), in_.bound),
                          // Few queries, as in decoding, want other tiles than many do.
                          .flags = {{"few", 8 * query_rows_ < v_.size(0)},
                                    {"causal", in_.causal},
                                    {"keys", by_key},
                                    {"whole", tiles.whole_segments},
                                    {"tf32", tf32}},
                          .tiles = {tiles.rows, tiles.step}};
    for (const auto& [rule, applies] :
         {std::pair(in_.rule, !in_.takes_other), {in_.other_rule, in_.takes_other}})
      p_.when(applies, [&] {
        p_.launch(is_backward ? backward_name(rule) : rule, {programs, across, own.values.size(-2)},
                  arguments,
                  {.warps = tiles.warps,
                   .stages = tiles.stages,
                   .allow_tf32 = tf32,
                   .tuned = tiles.is_tuned ? std::optional(key) : std::nullopt,
                   .checks = fields.tickets.arrays.empty(),
                   .eager = eager_});
      });
  }

  Planner& p_;
  const Attention& in_;
  JaggedArray q_, k_;
  Array v_, log_sum_exp_ = Array().strided({0}, {1});
  Expr dtype_, query_rows_;
  Tiling tiling_;
  /// Whether lengths choose among the launches, so that the first call compiles them all.
  Expr eager_ = false;
  Sizes statistic_shape_;
  Fields fields_;
};

} // namespace

Attention declare_operands(Planner& p, const std::string& suffix, int rank, int k_rank) {
  Attention in{.q = p.input(p["q" + suffix].called("q"), rank),
               .k = p.input(p["k" + suffix].called("k"), k_rank),
               .v = p.input(p["v" + suffix].called("v"), rank),
               .out_shape = p["q" + suffix].of_rank(rank).shape,
               .allow_tf32 = p.number("allow_tf32")};
  p.require_same_dtype(in.q, in.k);
  p.require_same_dtype(in.q, in.v);
  return in;
}

Expr within_page(const Attention& in, const Expr& step) {
  if (in.pages.present.is(0))
    return step;
  const Expr rows = in.k.size(1);
  return min(step, select(rows % 64 == 0, 64, select(rows % 32 == 0, 32, 16)));
}

void plan_forward(Planner& p, const Attention& in) {
  Pass(p, in).forward();
}

void plan_backward(Planner& p, const Attention& in) {
  Pass(p, in).backward();
}

Passes define_attention(const std::string& schema, int gradients,
                        const std::function<Attention(Planner&)>& declare) {
  const Schema parsed(schema);
  std::vector<std::string> differentiable(gradients);
  std::ranges::transform(std::span(parsed.parameters()).first(gradients), differentiable.begin(),
                         &OperatorParameter::name);
  return define_operator({.schema = schema,
                          .forward = [declare](Planner& p) { plan_forward(p, declare(p)); },
                          .differentiable = differentiable,
                          .backward = [declare](Planner& p) { plan_backward(p, declare(p)); },
                          .autocast = gradients});
}

} // namespace serra::ops
