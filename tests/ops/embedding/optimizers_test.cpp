// Adam, the options of an update, and tables in a caller's buffer.

#include "serra/ops/flat_tables.h"
#include "tests/ops/embedding/model.h"
#include "tests/support/process.h"

#include <cmath>
#include <numeric>

namespace serra::test {
namespace {

using enum TableOptimizer;

constexpr double rate = 0.25, eps = 0.125;

/// One row and its optimizer's state, in float64.
struct Row {
  void step(Values g, TableOptimizer optimizer, const UpdateOptions& options, int number) {
    const double decay = options.decay_mode == DecayMode::none ? 0 : options.weight_decay;
    const bool is_l2 = options.decay_mode == DecayMode::l2, is_adam = optimizer >= adam;
    const auto square = [](const Values& x) {
      return std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
    };
    for (std::size_t at = 0; at < w.size(); ++at)
      g[at] += is_l2 ? decay * w[at] : 0;
    const double mean = square(g) / static_cast<double>(g.size());
    for (std::size_t at = 0; at < w.size(); ++at) {
      const double term = optimizer == adagrad || optimizer == adam ? g[at] * g[at] : mean;
      m[at] = options.beta1 * m[at] + (1 - options.beta1) * g[at];
      v[at] = is_adam ? options.beta2 * v[at] + (1 - options.beta2) * term : v[at] + term;
      const double direction =
          is_adam ? m[at] / (1 - std::pow(options.beta1, number)) /
                        (std::sqrt(v[at] / (1 - std::pow(options.beta2, number))) + eps)
                  : g[at] / (optimizer == sgd ? 1 : std::sqrt(v[at]) + eps);
      w[at] -= rate * (direction + (is_l2 ? 0 : decay * w[at]));
    }
    const double scale = std::min(1.0, options.max_norm / std::sqrt(square(w)));
    for (double& weight : w)
      weight *= scale;
  }

  Values w, m = Values(w.size()), v = m;
};

/// Row 1 is hot, and row 2 is never named.
void check_steps(const Stream& stream, i64 width, EmbeddingOptions options) {
  CAPTURE(width, to_string(options.optimizer), to_string(options.update.decay_mode));
  options.learning_rate = rate;
  options.eps = eps;
  EmbeddingTables tables(stream, {{3, width}}, options);
  tables.randomize(stream, -1, 1, 1);
  std::vector<Row> rows;
  rows.reserve(3);
  for (i64 row = 0; row < 3; ++row)
    rows.push_back({download(tables.table(0).select(0, row))});
  Values indices(302, 1);
  indices[0] = 0;
  const Bags bags{upload(stream, DType::i64, indices), offsets_of(stream, {2, 300})};
  const TemporaryDirectory folder;
  for (int step = 1; step <= 3; ++step) {
    const Tensor gradient = random_tensor(stream, DType::f32, {2, width}, step);
    tables.prefetch(stream, bags);
    tables.backward(stream, bags, gradient);
    Values g = download(gradient);
    for (double& each : g)
      each = std::clamp(each, -options.update.max_gradient, options.update.max_gradient);
    const Values first(g.begin(), g.begin() + width);
    Values second(width);
    for (i64 at = 0; at < width; ++at)
      second[at] = g[at] + 300 * g[width + at];
    rows[0].step(first, options.optimizer, options.update, step);
    rows[1].step(second, options.optimizer, options.update, step);
    // The next step needs every option, both states and the number of steps from the file.
    tables.save(stream, folder.path() / "tables");
    tables = EmbeddingTables::load(stream, folder.path() / "tables");
  }
  for (i64 row = 0; row < 3; ++row)
    CHECK(relative_error(download(tables.table(0).select(0, row)), rows[row].w) <=
          tolerance(DType::f32));
}

} // namespace

DEVICE_TEST_CASE("Adam, weight decay and the limits follow their formulas", "[embedding]") {
  const UpdateOptions l2{.weight_decay = 0.5, .decay_mode = DecayMode::l2};
  check_steps(stream, 20, {.optimizer = adam});
  check_steps(stream, 300,
              {.optimizer = adam, .update = {.beta1 = 0, .beta2 = 0.5, .weight_decay = 0.5}});
  check_steps(stream, 300, {.optimizer = partial_rowwise_adam, .update = l2});
  check_steps(stream, 20, {.optimizer = rowwise_adagrad, .update = l2});
  check_steps(stream, 300,
              {.optimizer = rowwise_adagrad,
               .location = TableLocation::managed_caching,
               .update = {.weight_decay = 0.5, .max_gradient = 0.25, .max_norm = 2}});
  CHECK_THROWS_WITH(EmbeddingTables(stream, {{3, 4}}, {.update = {.beta2 = 1}}), says("each beta"));
}

DEVICE_TEST_CASE("tables in a caller's buffer are read and updated in place", "[embedding]") {
  // A table of [2, 3] that two features share, and one of [3, 2].
  const FlatFeature shared{.start = 1, .rows = 2, .width = 3};
  const FlatTables tables(stream,
                          {shared, {.start = 7, .rows = 3, .width = 2, .first_row = 2}, shared});
  const Tensor weights = upload(stream, DType::f32, iota(14)),
               out = poisoned(stream, DType::f32, {10});
  const Bags bags{.indices = upload(stream, DType::i32, {1, 2, 0, 0, 1, 1}),
                  .offsets = offsets_of(stream, {1, 2, 1, 2}),
                  .batch_sizes = {1, 2, 1},
                  .block_order = {1, 2, 0}};
  tables.forward_into(stream, out, weights, bags);
  CHECK(download(out) == Values{18, 20, 7, 8, 8, 10, 12, 4, 5, 6});

  const Tensor gradient = upload(stream, DType::f32, iota(10)),
               dense = poisoned(stream, DType::f32, {14});
  tables.tables_gradient(stream, bags, gradient, dense);
  CHECK(download(dense) == Values{0, 0, 0, 0, 15, 18, 21, 2, 4, 0, 0, 0, 1, 0});
  tables.backward(stream, weights, {}, bags, gradient, {.learning_rate = 1});
  CHECK(download(weights) == Values{0, 1, 2, 3, -11, -13, -15, 5, 4, 9, 10, 11, 11, 13});

  CHECK_THROWS_WITH(tables.forward_into(stream, out, weights.slice(0, 0, 12), bags),
                    says("at least [13]"));
  CHECK_THROWS_WITH(tables.backward(stream, weights, weights.slice(0, 0, 5), bags, gradient,
                                    {.optimizer = rowwise_adagrad}),
                    says("overlap"));
  const FlatTables overlapping(
      stream, {shared, {.start = 6, .rows = 3, .width = 2, .first_row = 2}, shared});
  CHECK_THROWS_WITH(overlapping.backward(stream, weights, {}, bags, gradient, {}),
                    says("must not overlap"));

  const FlatTables repairing(stream, {shared}, {.bounds = BoundsMode::warning});
  const Tensor indices = upload(stream, DType::i64, {1, 2, -7}),
               count = poisoned(stream, DType::i64, {1});
  repairing.check_bounds(stream, {indices, offsets_of(stream, {3})}, count);
  CHECK(download(count) == Values{2});
  CHECK(download(indices) == Values{1, 0, 0});
}

DEVICE_TEST_CASE("FBGEMM's quantised rows are read where they are", "[embedding]") {
  // Each row has an f16 scale of 2 and bias of -1, and four bytes of codes.
  const Tensor bytes =
      upload(stream, DType::i8, {0, 64, 0, -68, 33, 67, 0, -1, 0, 64, 0, -68, 1, 0, 0, 0});
  const Bags bags{upload(stream, DType::i64, {0, 1, -1}), offsets_of(stream, {3})};
  for (const auto& [precision, expected] :
       {std::pair(TablePrecision::int8, Values{66, 132, -2, 508}),
        {TablePrecision::int4, {2, 2, 4, 6, -2, -2, 28, 28}}}) {
    const Tensor out = poisoned(stream, DType::f16, {1, std::ssize(expected)});
    FlatTables(stream, {{.rows = 2, .width = std::ssize(expected)}}, {.precision = precision})
        .forward_into(stream, out, bytes, bags);
    CHECK(download(out) == expected);
  }
}

} // namespace serra::test
