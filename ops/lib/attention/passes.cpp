#include "ops/lib/attention/passes.h"

#include "ops/lib/schedule/schedule.h"

namespace serra::ops {
namespace {

using Fields = AttentionParameters<plan::Planned>;

struct Tiles {
  Expr rows, step, columns, warps, stages = 2;
};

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

/// An operator's arguments, arranged for the kernels.
class Pass {
public:
  Pass(Planner& p, const Attention& in)
      : p_(p), in_(in), q_{in.layout.q(in.q), in.query_offsets},
        k_{in.layout.k(in.k), in.key_offsets}, v_(in.layout.v(in.v)), dtype_(v_.dtype),
        is_f32_(dtype_ == DType::f32), width_(max(v_.size(-1), q_.values.size(-1))),
        columns_(tile_size(width_, 16, select(is_cpu(), 256, 128))) {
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
    may_decode_ = in_.is_plain ? !saves && can_decode(in_) : false;
    const Expr has_output = out.shape.count() > 0;
    const Expr decodes = may_decode_ && has_few_queries(in_);
    p_.when(may_decode_,
            [&] { p_.when_needed(has_output && decodes, [&] { plan_decode(p_, in_, out); }); });
    p_.when_needed(!decodes && (has_output || (log_sum_exp_.present && log_sum_exp_.size(0) > 0)),
                   [&] { launch(fields_, false, false, forward_tiles()); });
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

    Expr is_fused = false;
    p_.when(!in_.layout.exchanged && is_cpu() && d_queries.present && d_keys.present &&
                !d_bias.present && width_ <= columns_,
            [&] {
              is_fused = p_.call(Host::Kind::work, "whole_segments_suffice",
                                 {q_.offsets, k_.offsets, v_.size(1)});
              Fields fused = by_key;
              fused.query_gradient = d_queries;
              fused.query_sums = p_.scratch(DType::f32, d_queries.shape.sizes).only_if(!is_f32_);
              p_.when_needed(is_fused, [&] { launch(fused, true, true, backward_tiles(true)); });
            });
    p_.when_needed(!is_fused, [&] {
      // The backward kernel writes only the tiles of it that it visits.
      p_.when(d_bias.present, [&] {
        p_.launch("clear_bias_gradient",
                  {d_bias.size(0), d_bias.size(1), ceil_div(d_bias.size(2), clear_bias_side)},
                  {d_bias}, {.checks = false});
      });
      p_.when(d_queries.present || d_bias.present || (in_.softmax && d_keys.present),
              [&] { launch(by_query, true, false, backward_tiles(false)); });
      p_.when(d_keys.present || d_values.present,
              [&] { launch(by_key, true, true, backward_tiles(true)); });
    });
  }

private:
  /// Whether the products are warpgroups', and the scores of a longer step still fit in registers.
  Expr takes_long_steps() const {
    return Expr(in_.is_light) && !is_cpu() && plan::has_warpgroups() && !is_f32_ && width_ > 64 &&
           width_ <= 128 && !real_less(Expr::real(0), in_.dropout) &&
           !real_less(Expr::real(0), in_.cap);
  }

  Tiles forward_tiles() const {
    // Each block of keys is transposed once for a block of queries, so the CPU takes many queries.
    // On a GPU these keep the accumulators in registers, and the buffers within 99 KB of shared
    // memory. Narrow keys are not worth sharing between warps, and small tiles waste less of short
    // segments. A warp of mma.sync shares its loads of the keys between 32 rows, which wgmma has no
    // need of. Up to width 64, several programs of one warpgroup hide each other's start better
    // than one with a producer does.
    const Expr is_narrow = width_ <= 8;
    const Expr is_low = is_f32_ || (columns_ <= 64 && plan::has_warpgroups());
    return {select(is_cpu(), select(width_ > 64, 256, 128),
                   select(is_narrow, 16, select(is_low, 64, 128))),
            select(!is_cpu() && (is_narrow || is_f32_), 32,
                   select(takes_long_steps() || (is_cpu() && width_ > 64), 128, 64)),
            columns_,
            select(is_cpu(), 4, select(is_narrow, 1, select(!is_f32_ && columns_ > 64, 8, 4)))};
  }

  Tiles backward_tiles(bool by_key) const {
    // On a GPU a program holds twice the operands that it does going forward, and by key twice the
    // sums. With 16 rows for each warp, a product's result is the next one's operand where it lies.
    const Expr is_wide = columns_ > 64, is_wide_half = !is_cpu() && is_wide && !is_f32_;
    const Expr is_long =
        takes_long_steps() && dtype_ == DType::bf16 && !(Expr(by_key) && in_.window > 0);
    return {select(is_cpu(), select(is_wide, 128, 256),
                   select(is_wide_half, 128, select(is_wide, 32, 64))),
            select(is_cpu(), 64, select(by_key && is_wide_half, 16, 32) * select(is_long, 2, 1)),
            columns_, select(is_wide_half, 8, 4), select(is_long, 3, 2)};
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

  /// The tiles' columns decide which launches a pass makes, so they are not tuned.
  void launch(Fields fields, bool is_backward, bool by_key, const Tiles& tiles) const {
    const JaggedArray &own = by_key ? k_ : q_, &walked = by_key ? q_ : k_;
    const bool is_fused = !fields.query_gradient.arrays.empty();
    const Expr first = own.values.size(0);
    const Expr programs = is_fused ? own.offsets.size(0)
                          : own.values.shape.rank.is(4)
                              ? first * ceil_div(own.values.size(1), tile(0))
                              : select(first > 0, jagged_grid(own, tile(0)), 0);
    // Rows of no width still have a log-sum-exp.
    const Expr written = is_backward ? width_ : v_.size(-1);
    const Expr across = max(ceil_div(written, tiles.columns), log_sum_exp_.present);
    fields.log_sum_exp = log_sum_exp_;
    fields.schedule =
        in_.layout.exchanged
            ? p_.scratch(own.offsets.dtype, {0})
            : long_first(p_, own, walked, select(in_.bound < INT64_MAX, in_.bound, in_.longest));
    fields.by_key = by_key;
    fields.wide = width_ > tiles.columns;
    fields.BM = tile(0);
    fields.BN = within_page(in_, tile(1));
    fields.BD = tiles.columns;
    plan::Arguments arguments = plan::arguments_of(fields);
    arguments.insert(arguments.end(), in_.numbers.begin(), in_.numbers.end());

    const Expr tf32 = uses_tf32(in_.allow_tf32, dtype_);
    const plan::Tuned key{.dtype = dtype_,
                          .widths = {q_.values.size(-2), v_.size(-2), width_},
                          .rows = v_.size(0),
                          .batch = k_.offsets.batch(),
                          .bound = select(in_.window > 0, min(in_.bound, in_.window), in_.bound),
                          // Few queries, as in decoding, want other tiles than many do.
                          .flags = {{"few", 8 * query_rows_ < v_.size(0)},
                                    {"causal", in_.causal},
                                    {"keys", by_key},
                                    {"fused", is_fused},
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
                   .tuned = key,
                   .eager = may_decode_});
      });
  }

  Planner& p_;
  const Attention& in_;
  JaggedArray q_, k_;
  Array v_, log_sum_exp_ = Array().strided({0}, {1});
  Expr dtype_, is_f32_, width_, columns_, query_rows_, may_decode_ = false;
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
