// Variable-length attention with grouped heads: as it is, with ALiBi, as HSTU, or under a caller's
// rule.

#include "jit/lib/export/contents.h"
#include "ops/lib/attention/passes.h"

namespace serra {
namespace {

using namespace ops;

Attention standard(const std::string& rule, Planner& p) {
  Attention in = declare_operands(p, "", 3, 3);
  declare_heads(p, in);
  p.when(p["max_length"].present, [&] { p.bound("max_length"); });
  in.query_offsets = p.offsets(p["q_offsets"], in.q.size(0));
  in.key_offsets = p.offsets(p["k_offsets"], in.k.size(0));
  in.rule = rule;
  in.bound = select(p["max_length"].present, p.number("max_length"), INT64_MAX);
  in.longest = p.number("longest");
  in.knows_longest = p["max_length"].present || p["longest"].present;
  in.dropout = p.number("dropout");
  in.seed = p.number("seed");
  // What is nearer to 1 than this rounds to it in f32.
  p.require(!real_less(in.dropout, Expr::real(0)) && real_less(in.dropout, Expr::real(1 - 0x1p-25)),
            "dropout must be from 0 to below 1, got {}", {as_real(in.dropout)});
  p.require(!real_less(Expr::real(0), in.dropout) || p["seed"].present, "dropout needs a seed");
  return in;
}

Attention plain_rule(Planner& p) {
  Attention in = standard("jagged_attention", p);
  in.is_plain = in.is_light = true;
  return in;
}

Attention alibi(Planner& p) {
  Attention in = standard("jagged_alibi_attention", p);
  p.require(p["slopes"].present, "slopes is undefined");
  declare_slopes(p, in);
  return in;
}

Attention hstu(Planner& p) {
  Attention in = standard("jagged_hstu_attention", p);
  const Expr length = p.number("length");
  p.require(length >= 1, "length must be at least 1, got {}", {length});
  in.softmax = false;
  in.is_light = true;
  in.numbers = {as_real(to_real(length))};
  return in;
}

Attention under_rule(const std::string& rule, Planner& p) {
  Attention in = standard(rule, p);
  p.when(p["tensors"].present, [&] { p.add_input(p["tensors"].called("the rule's tensor")); });
  in.softmax = p.number("softmax");
  in.tensors = given_list(p["tensors"]);
  in.numbers = {given_numbers(p["numbers"])};
  return in;
}

std::string schema_of(std::string_view name, std::string_view own) {
  return fmt::format(
      "{}(Tensor q, Tensor k, Tensor v, Tensor q_offsets, Tensor k_offsets, {}"
      "bool causal=False, float? scale=None, int? window=None, bool allow_tf32=False, "
      "int? longest=None, int? max_length=None, float? softcap=None, float? dropout=None, "
      "int? seed=None) -> Tensor",
      name, own);
}

const Passes plain = define_attention(schema_of("jagged_attention", ""), 3, plain_rule);
const Passes sloped =
    define_attention(schema_of("jagged_alibi_attention", "Tensor slopes, "), 3, alibi);
[[maybe_unused]] const Passes gated =
    define_attention(schema_of("jagged_hstu_attention", "int length, "), 3, hstu);

const Passes& passes_for(const AttentionOptions& options) {
  return options.alibi_slopes.defined() ? sloped : plain;
}

/// Gives `add` each argument of those passes.
void for_each_argument(const JaggedTensor& q, const JaggedTensor& k, const Tensor& v,
                       const AttentionOptions& options, const auto& add) {
  for (const Tensor* tensor : {&q.values, &k.values, &v, &q.offsets, &k.offsets})
    add(*tensor);
  if (options.alibi_slopes.defined())
    add(options.alibi_slopes);
  const auto add_all = [&](const auto&... each) { (add(each), ...); };
  add_all(options.causal, options.scale, options.window, options.allow_tf32, options.longest,
          options.max_length, options.softcap,
          options.dropout != 0 ? std::optional(options.dropout) : std::nullopt, options.seed);
}

std::vector<Argument> arguments_of(const JaggedTensor& q, const JaggedTensor& k, const Tensor& v,
                                   const AttentionOptions& options) {
  std::vector<Argument> arguments;
  for_each_argument(q, k, v, options, [&](const auto& each) {
    if constexpr (requires { each.has_value(); })
      arguments.push_back(each ? Argument(*each) : Argument());
    else
      arguments.emplace_back(each);
  });
  return arguments;
}

ArgumentValues values_of(const JaggedTensor& q, const JaggedTensor& k, const Tensor& v,
                         const AttentionOptions& options) {
  ArgumentValues values({}, {});
  for_each_argument(q, k, v, options, [&](const auto& each) { values.add(each); });
  return values;
}

std::string plan_name(const AttentionRule& rule, bool is_backward) {
  return (is_backward ? "rule.backward:" : "rule:") + rule.name;
}

std::shared_ptr<const plan::Executable> plan_pass(const AttentionRule& rule, bool is_backward,
                                                  std::span<const Kernel> kernels) {
  std::vector<std::string> names = plain.forward_plan->own()->plan->parameters;
  names.insert(names.begin() + rule_parameters_at, {"softmax", "tensors", "numbers"});
  Planner p(is_backward ? backward_parameters(names) : names);
  (is_backward ? plan_backward : plan_forward)(p, under_rule(rule.name, p));
  return std::make_shared<plan::Executable>(plan_name(rule, is_backward), std::move(p).finish(),
                                            kernels);
}

} // namespace

AttentionProblem jagged_attention_problem(const JaggedTensor& q, const JaggedTensor& k,
                                          const Tensor& v, const AttentionOptions& options) {
  return AttentionProblem(
      {"jagged_attention", passes_for(options), arguments_of(q, k, v, options)});
}

Tensor jagged_attention(const Stream& stream, const JaggedTensor& q, const JaggedTensor& k,
                        const Tensor& v, const AttentionOptions& options) {
  return passes_for(options)(__func__, stream, values_of(q, k, v, options));
}

void jagged_attention_into(const Stream& stream, const Tensor& out, const JaggedTensor& q,
                           const JaggedTensor& k, const Tensor& v,
                           const AttentionOptions& options) {
  passes_for(options).into("jagged_attention", stream, {out}, values_of(q, k, v, options));
}

void ops::declare_heads(Planner& p, Attention& in) {
  const int last = static_cast<int>(in.k.strides.size()) - 1;
  for (int axis = 0; axis < last; ++axis)
    p.require_same_size(in.k, axis, in.v, axis);
  p.require_same_size(in.q, 2, in.k, last);
  in.out_shape = {in.q.size(0), in.q.size(1), in.v.size(last)};
  const Expr heads = in.q.size(1), key_heads = in.k.size(-2), window = p.number("window");
  p.require(select(key_heads == 0, heads, heads % key_heads) == 0,
            "the {} heads of q are not a multiple of the {} of k", {heads, key_heads});
  p.require(!p["window"].present || window >= 1, "the window must be at least 1, got {}", {window});
  in.causal = p.number("causal");
  in.scale = select(p["scale"].present, p.number("scale"),
                    Expr::of(plan::Op::inverse_root, {to_real(max(in.q.size(2), 1))}));
  // No distance reaches this, and positions can be added to it.
  in.window = min(window, i64{1} << 62);
  in.cap = p.number("softcap");
  p.require(!p["softcap"].present ||
                (real_less(Expr::real(0x1p-126), in.cap) && real_less(in.cap, Expr::real(0x1p126))),
            "softcap must be positive and finite, got {}", {as_real(in.cap)});
}

void ops::declare_slopes(Planner& p, Attention& in) {
  const Array given = p["slopes"];
  const Expr batch = in.query_offsets.batch(), heads = in.q.size(1);
  const Expr is_shared = given.shape.rank == 1;
  p.when(given.present, [&] {
    p.add_input(given);
    p.require(given.dtype == DType::f32 &&
                  (same(given.shape, {heads}) || same(given.shape, {batch, heads})),
              "slopes must be f32[{0}] or f32[{1}, {0}], one for each head of q, got {2}",
              {heads, batch, given});
  });
  in.slopes = given.strided({batch, heads}, {select(is_shared, 0, given.stride(0)),
                                             select(is_shared, given.stride(0), given.stride(1))});
  in.tensors = in.slopes;
  in.is_plain = true;
}

void ops::check_rule(const AttentionRule& rule) {
  if (rule.name.empty())
    fail("an attention rule needs a name");
  if (rule.tensors < 0 || rule.numbers < 0)
    fail("{}: a rule cannot take {} tensors and {} numbers", rule.name, rule.tensors, rule.numbers);
  if (rule.derivative && !rule.logit)
    fail("{}: the rule has a derivative, but no logit", rule.name);
}

std::shared_ptr<const RulePlans> ops::plan_rule(const AttentionRule& rule,
                                                std::span<const Kernel> kernels) {
  return std::make_shared<RulePlans>(rule, plan_pass(rule, false, kernels),
                                     plan_pass(rule, true, kernels));
}

ProgrammableAttention::ProgrammableAttention(const Export& file, const AttentionRule& rule) {
  check_rule(rule);
  // It must have the rule's forward kernel. A pass that it has no plan for says so when it is run.
  file.kernel(rule.name);
  const auto find = [&](bool is_backward) {
    if (auto found = jit::ExportContents::of(file).executable(plan_name(rule, is_backward)))
      return found;
    const std::shared_ptr<const plan::Executable> own = plan_pass(rule, is_backward, {});
    return std::make_shared<const plan::Executable>(own->name, own->plan);
  };
  plans_ = std::make_shared<RulePlans>(rule, find(false), find(true));
}

AttentionProblem ProgrammableAttention::problem(const JaggedTensor& q, const JaggedTensor& k,
                                                const Tensor& v, const AttentionOptions& options,
                                                const RuleArguments& arguments) const {
  if (options.alibi_slopes.defined())
    fail("{}: a rule takes no alibi_slopes, but its logit can subtract them", plans_->rule.name);
  return AttentionProblem({plans_->rule.name,
                           {},
                           arguments_of(q, k, v, options),
                           plans_,
                           arguments.tensors,
                           {arguments.numbers.begin(), arguments.numbers.end()}});
}

Tensor ProgrammableAttention::operator()(const Stream& stream, const JaggedTensor& q,
                                         const JaggedTensor& k, const Tensor& v,
                                         const AttentionOptions& options,
                                         const RuleArguments& arguments) const {
  return problem(q, k, v, options, arguments).output(stream);
}

} // namespace serra
