//     ALiBi:  softmax(scale Q Kᵀ - slopes[head] |distance|) V
//     HSTU:   silu(scale Q Kᵀ) V / length

#include "python/binding/attention_forms.h"

#include "serra/dsl/math.h"
#include "serra/ops/programmable_attention.h"
#include "serra/runtime/error.h"

#include <fmt/format.h>

namespace serra::python {
namespace {

template <class T>
std::optional<T> optional(const Argument& argument) {
  const T* value = std::get_if<T>(&argument);
  return value ? std::optional(*value) : std::nullopt;
}

AttentionProblem under(const ProgrammableAttention& rule, const Arguments& in,
                       const RuleArguments& extras) {
  return rule.problem({in.tensor("q"), in.tensor("q_offsets")},
                      {in.tensor("k"), in.tensor("k_offsets")}, in.tensor("v"),
                      {.causal = in.boolean("causal"),
                       .scale = optional<double>(in["scale"]),
                       .window = optional<i64>(in["window"]),
                       .allow_tf32 = in.boolean("allow_tf32"),
                       .longest = optional<i64>(in["longest"]),
                       .max_length = optional<i64>(in["max_length"])},
                      extras);
}

AttentionProblem alibi(const Arguments& in) {
  static const auto& rule = *new ProgrammableAttention({
      .name = in.schema().name(),
      .logit =
          [](const Tile& score, const ScoreSite& at) {
            return score - load(at.tensors[0], {at.head}) * abs(at.distance);
          },
      .derivative = [](const Tile&, const ScoreSite&) { return 1; },
      .tensors = 1,
  });
  const Tensor q = in.tensor("q"), slopes = in.tensor("slopes");
  if (q.rank() == 3 && (slopes.dtype() != DType::f32 || slopes.shape() != Dims{q.size(1)}))
    throw ArgumentError(fmt::format("{}: slopes must be f32[{}], one for each head of q, got {}",
                                    in.schema().name(), q.size(1), to_string(slopes)));
  return under(rule, in, {.tensors = {slopes}});
}

AttentionProblem hstu(const Arguments& in) {
  static const auto& rule = *new ProgrammableAttention({
      .name = in.schema().name(),
      .logit = [](const Tile& s, const ScoreSite& at) { return s * sigmoid(s) / at.numbers[0]; },
      .derivative =
          [](const Tile& s, const ScoreSite& at) {
            const Tile gate = sigmoid(s);
            return gate * (1 + s * (1 - gate)) / at.numbers[0];
          },
      .softmax = false,
      .numbers = 1,
  });
  const i64 length = in.integer("length");
  if (length < 1)
    throw ArgumentError(
        fmt::format("{}: length must be at least 1, got {}", in.schema().name(), length));
  return under(rule, in, {.numbers = {static_cast<double>(length)}});
}

AttentionResult result_of(const Results& results) {
  return {results.outputs.at(0), results.saved.empty() ? Tensor() : results.saved[0]};
}

template <AttentionProblem (*problem)(const Arguments&)>
Operator form(std::string_view name, std::string_view parameter) {
  std::string text = find_operator("jagged_attention").schema.text();
  text.insert(text.find("bool causal"), fmt::format("{}, ", parameter));
  text.replace(0, text.find('('), name);
  return {
      .schema = Schema(text),
      .infer = [](const Arguments& in) -> Results {
        const auto [out, log_sum_exp] = problem(in).infer();
        return {{out}, log_sum_exp.defined() ? std::vector{log_sum_exp} : std::vector<Tensor>()};
      },
      .forward = [](const Stream& stream, const Arguments& in,
                    const Results& out) { problem(in).forward_into(stream, result_of(out)); },
      .differentiable = {"q", "k", "v"},
      .backward =
          [](const Stream& stream, const Arguments& in, const Results& out, const Tensor& gradient,
             const Gradients& gradients) {
            Gradients wanted = gradients;
            problem(in).backward_into(stream, {wanted["q"], wanted["k"], wanted["v"]},
                                      result_of(out), gradient);
          },
  };
}

} // namespace

std::vector<Operator> attention_forms() {
  return {form<alibi>("jagged_alibi_attention", "Tensor slopes"),
          form<hstu>("jagged_hstu_attention", "int length")};
}

} // namespace serra::python
