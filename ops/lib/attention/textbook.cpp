// Variable-length attention with grouped heads, as it is or under a caller's rule.

#include "jit/lib/kernel_state.h"
#include "ops/lib/attention/plan.h"
#include "serra/jit/export.h"

#include <cmath>

namespace serra {
namespace {

using namespace ops;

void declare_extras(Call& call, const AttentionRule& rule, const RuleArguments& extras) {
  if (std::ssize(extras.tensors) != rule.tensors || std::ssize(extras.numbers) != rule.numbers)
    call.refuse("the rule takes {} tensors and {} numbers, got {} and {}", rule.tensors,
                rule.numbers, extras.tensors.size(), extras.numbers.size());
  for (int position = 0; const Tensor& tensor : extras.tensors)
    call.input({fmt::format("the rule's tensor {}", position++), tensor}, tensor.dtype(),
               tensor.shape());
}

AttentionProblem make_problem(const SharedKernels& kernels, const JaggedTensor& queries,
                              const JaggedTensor& keys, const Tensor& v,
                              const AttentionOptions& options, const RuleArguments& extras) {
  auto declare = [=](Call& call) -> AttentionOperands {
    const Tensor &q = queries.values, &k = keys.values;
    declare_operands(call, {"q", q}, {"k", k}, {"v", v}, 3, 3);
    call.check_same_shape({"k", k}, {"v", v});
    call.check_same_size({"q", q}, 2, {"k", k}, 2);
    if ((k.size(1) == 0 ? q.size(1) : q.size(1) % k.size(1)) != 0)
      call.refuse("the {} heads of q are not a multiple of the {} of k", q.size(1), k.size(1));
    if (options.window && *options.window < 1)
      call.refuse("the window must be at least 1, got {}", *options.window);
    call.check_bound(options.max_length.value_or(1));
    call.offsets({"q_offsets", queries.offsets}, q.size(0));
    call.offsets({"k_offsets", keys.offsets}, k.size(0));
    declare_extras(call, kernels->rule(), extras);

    AttentionLaunch launch = {
        .q = queries,
        .k = keys,
        .extras = extras,
        .longest = options.longest,
        .scale = options.scale.value_or(1 / std::sqrt(std::max<i64>(q.size(2), 1))),
        .causal = options.causal,
        .allow_tf32 = options.allow_tf32};
    launch.bound = options.max_length.value_or(launch.bound);
    // No distance reaches this, and positions can be added to it.
    if (options.window)
      launch.window = std::min(*options.window, i64(1) << 62);
    return {*kernels, q, k, v, {}, q.shape(), {}, std::move(launch)};
  };
  return AttentionProblem({kernels->rule().name, declare});
}

} // namespace

AttentionProblem jagged_attention_problem(const JaggedTensor& q, const JaggedTensor& k,
                                          const Tensor& v, const AttentionOptions& options) {
  return make_problem(attention_kernels(LibraryRule::textbook), q, k, v, options, {});
}

Tensor jagged_attention(const Stream& stream, const JaggedTensor& q, const JaggedTensor& k,
                        const Tensor& v, const AttentionOptions& options) {
  return jagged_attention_problem(q, k, v, options).output(stream);
}

void jagged_attention_into(const Stream& stream, const Tensor& out, const JaggedTensor& q,
                           const JaggedTensor& k, const Tensor& v,
                           const AttentionOptions& options) {
  jagged_attention_problem(q, k, v, options).forward_into(stream, {out});
}

void ops::check_rule(const AttentionRule& rule) {
  if (rule.name.empty())
    fail("an attention rule needs a name");
  if (rule.tensors < 0 || rule.numbers < 0)
    fail("{}: a rule cannot take {} tensors and {} numbers", rule.name, rule.tensors, rule.numbers);
  if (rule.derivative && !rule.logit)
    fail("{}: the rule has a derivative, but no logit", rule.name);
}

ProgrammableAttention::ProgrammableAttention(const Export& file, const AttentionRule& rule) {
  check_rule(rule);
  const std::string backward = backward_name(rule);
  const bool trains = std::ranges::any_of(file.entries(), [&](const Export::Entry& entry) {
    return entry.kind == Export::Entry::Kind::kernel && entry.name == backward;
  });
  kernels_ = std::make_shared<AttentionKernels>(
      rule, file.kernel(rule.name),
      trains ? file.kernel(backward)
             : jit::KernelState::make({backward, attention_parameters(rule)}));
}

AttentionProblem ProgrammableAttention::problem(const JaggedTensor& q, const JaggedTensor& k,
                                                const Tensor& v, const AttentionOptions& options,
                                                const RuleArguments& arguments) const {
  return make_problem(kernels_, q, k, v, options, arguments);
}

Tensor ProgrammableAttention::operator()(const Stream& stream, const JaggedTensor& q,
                                         const JaggedTensor& k, const Tensor& v,
                                         const AttentionOptions& options,
                                         const RuleArguments& arguments) const {
  return problem(q, k, v, options, arguments).output(stream);
}

} // namespace serra
