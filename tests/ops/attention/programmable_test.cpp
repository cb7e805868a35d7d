// Attention under a caller's rule. The first three are the examples of docs/attention.md.

#include "tests/ops/attention/model.h"
#include "tests/support/devices.h"

#include <cmath>

using namespace serra;
using namespace serra::test;

namespace {

const ProgrammableAttention sliding_window({
    .name = "sliding_window",
    .logit = [](const Tile& score,
                const ScoreSite& at) { return select(at.distance < 40, score, -inf<f32>); },
    .derivative = [](const Tile&, const ScoreSite&) { return 1; },
});

const ProgrammableAttention alibi({
    .name = "alibi",
    .logit =
        [](const Tile& score, const ScoreSite& at) {
          return score - load(at.tensors[0], {at.head}) * abs(at.distance);
        },
    .derivative = [](const Tile&, const ScoreSite&) { return 1; },
    .tensors = 1,
});

const ProgrammableAttention hstu({
    .name = "hstu",
    .logit = [](const Tile& s, const ScoreSite& at) { return s * sigmoid(s) / at.numbers[0]; },
    .derivative =
        [](const Tile& s, const ScoreSite& at) {
          return sigmoid(s) * (1 + s * (1 - sigmoid(s))) / at.numbers[0];
        },
    .softmax = false,
    .numbers = 1,
});

Batch small(const AttentionOptions& options) {
  return {DType::f32, {70, 0, 9, 40}, {70, 3, 135, 5}, 4, 2, 16, options};
}

} // namespace

DEVICE_TEST_CASE("a rule makes a sliding window", "[attention]") {
  // Some queries of the last segment see no key.
  Trial trial = trial_of(stream, small({.causal = true}), &sliding_window);
  trial.model.visible = [](const Position& at) { return at.distance >= 0 && at.distance < 40; };
  check_against_model(stream, trial);
}

DEVICE_TEST_CASE("a rule makes ALiBi", "[attention]") {
  const Values slopes = {0.25, 0.0625, 0.015625, 0.00390625};
  Batch batch = small({});
  batch.dtype = DType::bf16;
  Trial trial = trial_of(stream, batch, &alibi, {.tensors = {upload(stream, DType::f32, slopes)}});
  trial.model.logit = [&](double score, const Position& at) {
    return score - slopes[at.head] * static_cast<double>(std::abs(at.distance));
  };
  check_against_model(stream, trial);
}

DEVICE_TEST_CASE("a rule makes HSTU's attention, with no softmax", "[attention]") {
  const Batch batch = small({.causal = true, .scale = 0.3});
  Trial trial = trial_of(stream, batch, &hstu, {.numbers = {135}});
  trial.model.softmax = false;
  trial.model.logit = [](double s, const Position&) { return s / (1 + std::exp(-s)) / 135; };
  check_against_model(stream, trial);
  CHECK(!trial.problem(trial.operands).infer().log_sum_exp.defined());

  const auto before = jit_statistics().traced;
  check_against_differences(
      stream, trial_of(stream, {DType::f32, {9}, {12}, 2, 1, 16, batch.options}, &hstu, {{}, {7}}));
  CHECK(jit_statistics().traced == before);
}

DEVICE_TEST_CASE("a rule reads a bias, which has a gradient, and drops weights", "[attention]") {
  const ProgrammableAttention attention({
      .name = "capped",
      .logit =
          [](const Tile& score, const ScoreSite& at) {
            return tanh(score) + at.entries(at.tensors[0][at.segment][at.head]);
          },
      .derivative = [](const Tile& s, const ScoreSite&) { return 1 - tanh(s) * tanh(s); },
      .keep = [](const ScoreSite& at) { return (at.query + 2 * at.key + at.keys) % 5 != 0; },
      .tensors = 1,
  });
  const Batch batch = small({.causal = true});
  Trial trial = trial_of(stream, batch, &attention);
  trial.operands.bias = random_tensor(stream, DType::f32, {4, 4, 72, 136}, 5);
  trial.model.bias = [](i64 b, i64 h, i64 i, i64 j) { return ((b * 4 + h) * 72 + i) * 136 + j; };
  trial.model.logit = [](double score, const Position&) { return std::tanh(score); };
  trial.model.factor = [&](const Position& at) {
    return (at.query + 2 * at.key + batch.keys[at.segment]) % 5 != 0;
  };
  check_against_model(stream, trial);
}

TEST_CASE("a query whose keys a rule all hides gives zeros", "[attention]") {
  Stream stream;
  const ProgrammableAttention attention({
      .name = "odd_queries",
      .logit = [](const Tile& score,
                  const ScoreSite& at) { return select(at.query % 2 == 1, score, -inf<f32>); },
      .derivative = [](const Tile&, const ScoreSite&) { return 1; },
  });
  Trial trial = trial_of(stream, small({}), &attention);
  trial.model.visible = [](const Position& at) { return at.query % 2 == 1; };
  check_against_model(stream, trial);
}

TEST_CASE("a misused rule is a named error", "[attention]") {
  Stream stream;
  const Tensor x = Tensor::zeros(stream, DType::f32, {4, 1, 16});
  const JaggedTensor rows = {x, offsets_of(stream, {4})};
  CHECK_THROWS_WITH(alibi(stream, rows, rows, x),
                    says("alibi: the rule takes 1 tensors and 0 numbers, got 0 and 0"));
  CHECK_THROWS_WITH(alibi(stream, rows, rows, x, {}, {.tensors = {Tensor()}}),
                    says("the rule's tensor 0 is undefined"));
  CHECK_THROWS_WITH(ProgrammableAttention(AttentionRule()), says("needs a name"));

  const ProgrammableAttention forward_only(
      {.name = "doubled", .logit = [](const Tile& score, const ScoreSite&) { return 2 * score; }});
  CHECK_THROWS_WITH(forward_only.problem(rows, rows, x).backward(stream, {x}, x),
                    says("doubled: the backward pass needs the derivative"));
}
