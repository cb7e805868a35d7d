// What jagged_attention shares with FlashAttention: soft caps, ALiBi, dropout and a value's width.

#include "tests/ops/attention/model.h"
#include "tests/support/devices.h"

#include <cmath>
#include <numeric>

namespace serra::test {
namespace {

/// The weights of [S, heads, keys] that dropout leaves of equal ones, where each is 0 or 1.
Values dropout_mask(const Stream& stream, const Lengths& queries, i64 heads, i64 keys,
                    double chance, i64 seed) {
  const Lengths lengths(queries.size(), keys);
  Values identity(total(lengths) * keys);
  for (i64 row = 0; row < total(lengths); ++row)
    identity[row * keys + row % keys] = 1;
  const auto zeros = [&](const Lengths& rows, i64 count) {
    return JaggedTensor{Tensor::zeros(stream, DType::f32, {total(rows), count, 4}),
                        offsets_of(stream, rows)};
  };
  Values mask =
      download(jagged_attention(stream, zeros(queries, heads), zeros(lengths, 1),
                                upload(stream, DType::f32, {total(lengths), 1, keys}, identity),
                                {.dropout = chance, .seed = seed}));
  const double kept = 1 / (static_cast<double>(keys) * (1 - chance));
  CHECK(
      std::ranges::all_of(mask, [&](double x) { return x == 0 || std::abs(x / kept - 1) < 1e-5; }));
  for (double& weight : mask)
    weight = weight != 0;
  return mask;
}

/// The share of positions at which two masks agree.
double agreement(std::span<const double> a, std::span<const double> b) {
  const std::size_t count = std::min(a.size(), b.size());
  return std::inner_product(a.begin(), a.begin() + count, b.begin(), 0.0, std::plus(),
                            std::equal_to()) /
         static_cast<double>(count);
}

} // namespace

DEVICE_TEST_CASE("values may have another width than keys", "[attention]") {
  const Lengths queries{70, 0, 3}, keys{75, 2, 9};
  check_against_model(stream, trial_of(stream, {DType::bf16, queries, keys, 2, 1, 24, {}, 2, 40}));
  check_against_model(stream, trial_of(stream, {DType::f16, queries, keys, 1, 1, 264, {}, 0, 8}));
}

DEVICE_TEST_CASE("a soft cap, slopes and dropout combine in both passes", "[attention]") {
  const Lengths queries{40, 0, 3}, keys{60, 2, 9};
  const AttentionOptions options{
      .causal = true,
      .softcap = 1.5,
      .alibi_slopes = upload(stream, DType::f32, {3, 2}, {0.01, 0.02, 9, 9, 0.3, 0.1}),
      .dropout = 0.25,
      .seed = -7};
  // The second has tiles of its own on Hopper.
  const auto [dtype, width] = GENERATE(std::pair(DType::f32, 16), std::pair(DType::f16, 128));
  Trial trial = trial_of(stream, {dtype, queries, keys, 2, 1, width, options});
  // The CPU's mask, at other lengths of keys and other widths.
  const Values mask = dropout_mask({}, queries, 2, 64, 0.25, -7);
  const Locate place = jagged_rows(queries, 2, 64);
  trial.model.factor = [&](const Position& at) {
    return mask[place(at.segment, at.head, at.query, at.key)] / 0.75;
  };
  check_against_model(stream, trial);
  check_output(trial.problem(trial.operands).output(stream), trial);
}

TEST_CASE("dropout keeps its share, and no two weights go together", "[attention]") {
  const Values mask = dropout_mask({}, {500, 500}, 2, 64, 0.5, 1);
  // Over 128,000 weights, this is more than four standard deviations.
  constexpr double slack = 0.006;
  CHECK(std::abs(agreement(mask, Values(mask.size(), 1)) - 0.5) < slack);
  CHECK(std::abs(agreement(mask, dropout_mask({}, {500, 500}, 2, 64, 0.5, 2)) - 0.5) < slack);
  // The next keys, the next head and the next query.
  for (const int apart : {1, 2, 16, 64, 128})
    CHECK(std::abs(agreement(mask, std::span(mask).subspan(apart)) - 0.5) < slack);
  const Values most = dropout_mask({}, {1000}, 2, 64, 0.1, 1);
  CHECK(std::abs(agreement(most, Values(most.size(), 1)) - 0.9) < slack);
}

TEST_CASE("a rule sees the capped score", "[attention]") {
  const ProgrammableAttention doubled(
      {.name = "doubled",
       .logit = [](const Tile& s, const ScoreSite&) { return 2 * s; },
       .derivative = [](const Tile&, const ScoreSite&) { return 2; }});
  Trial trial = trial_of({}, {DType::f32, {9}, {20}, 1, 1, 16, {.softcap = 0.5}}, &doubled);
  trial.model.logit = [](double score, const Position&) { return std::tanh(2 * score); };
  check_against_model({}, trial);
}

TEST_CASE("wrong options of attention are named", "[attention]") {
  const JaggedTensor x{Tensor::zeros({}, DType::f32, {4, 2, 16}), offsets_of({}, {4})};
  const auto attend = [&](const AttentionOptions& options) {
    jagged_attention({}, x, x, x.values, options);
  };
  for (const double cap : {0.0, -1.0, double{INFINITY}, double{NAN}})
    CHECK_THROWS_WITH(attend({.softcap = cap}), says("softcap must be positive and finite"));
  for (const double chance : {-0.1, 1.0, double{NAN}})
    CHECK_THROWS_WITH(attend({.dropout = chance, .seed = 1}), says("from 0 to below 1"));
  CHECK_THROWS_WITH(attend({.dropout = 0.1}), says("dropout needs a seed"));
  CHECK_THROWS_WITH(attend({.alibi_slopes = Tensor::zeros({}, DType::f32, {2, 2})}),
                    says("slopes must be f32[2] or f32[1, 2]"));
  CHECK_THROWS_WITH(jagged_attention({}, x, x, x.values.slice(0, 0, 3)),
                    says("[4, 2, 16] and [3, 2, 16]"));
}

} // namespace serra::test
