// Makes a rule's two kernels. The library's operators are these rules, for queries i and keys j:
//
//     masked:   C[i, j] = 0 if j < i, else 1
//     biased:   f(S)[i, j] = S[i, j] + bias[b, j, i]
//     ALiBi:    f(S)[i, j] = S[i, j] - slopes[b, head] |distance|
//     HSTU:     f(S) = silu(S) / length, with no softmax

#include "ops/lib/attention/kernels/program.h"

namespace serra {
namespace ops {
namespace {

Kernel make_kernel(const std::string& name, void (*body)(const AttentionInputs&),
                   const AttentionRule& rule = {}, Convention convention = Convention::standard) {
  std::vector<Parameter> parameters = detail::parameters_of<AttentionParameters>();
  const std::size_t shared = parameters.size();
  parameters.insert(parameters.end(), rule.numbers, {Parameter::Kind::scalar, DType::f32});
  return Kernel(name, parameters, [=](const std::vector<TracedArgument>& traced) {
    AttentionInputs in{detail::traced_fields<AttentionParameters>(traced), rule, convention};
    for (const TracedArgument& number : std::span(traced).subspan(shared))
      in.numbers.push_back(std::get<Tile>(number));
    body(in);
  });
}

/// Going forward, and then backward.
std::array<Kernel, 2> make_kernels(const AttentionRule& rule, Convention convention) {
  return {make_kernel(rule.name, attention_forward, rule, convention),
          make_kernel(backward_name(rule.name), attention_backward, rule, convention)};
}

std::array<jit::Definition, 2> define(Convention convention, const AttentionRule& rule) {
  const auto [forward, backward] = make_kernels(rule, convention);
  return {jit::Definition(forward), jit::Definition(backward)};
}

Operand one(const Tile&, const ScoreSite&) {
  return 1;
}

Tile biased(const Tile& score, const ScoreSite& at) {
  return score + at.entries(at.tensors[0][at.segment].transpose());
}

Tile alibi(const Tile& score, const ScoreSite& at) {
  return score - load(at.tensors[0], {at.segment, at.head}) * abs(at.distance);
}

Tile hstu(const Tile& score, const ScoreSite& at) {
  return score * sigmoid(score) * (1 / at.numbers[0]);
}

Tile hstu_derivative(const Tile& score, const ScoreSite& at) {
  const Tile gate = sigmoid(score);
  return gate * (1 + score * (1 - gate)) * (1 / at.numbers[0]);
}

using enum Convention;
[[maybe_unused]] const std::array definitions{
    define(standard, {"jagged_attention"}),
    define(standard, {"jagged_alibi_attention", alibi, one}),
    define(standard, {.name = "jagged_hstu_attention",
                      .logit = hstu,
                      .derivative = hstu_derivative,
                      .softmax = false,
                      .numbers = 1}),
    define(fbgemm, {"jagged_flash_attention_basic"}),
    define(fbgemm, {.name = "jagged_flash_attention_masked",
                    .keep = [](const ScoreSite& at) { return at.distance <= 0; }}),
    define(fbgemm, {"jagged_dense_flash_attention", biased, one}),
    define(pooling, {"jagged_pooling_attention", biased, one}),
};
[[maybe_unused]] const std::array for_any_rule{
    jit::Definition(make_kernel("attention_open_sums", open_query_sums)),
    jit::Definition(make_kernel("attention_close_sums", close_query_sums)),
};

} // namespace
} // namespace ops

ProgrammableAttention::ProgrammableAttention(const AttentionRule& rule) {
  ops::check_rule(rule);
  plans_ = ops::plan_rule(rule, ops::make_kernels(rule, ops::Convention::standard));
}

} // namespace serra
