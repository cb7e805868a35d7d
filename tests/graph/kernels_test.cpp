// Each op's kernel against float64.

#include "serra/ops/registry.h"
#include "tests/graph/harness.h"

#include <cmath>
#include <numeric>

namespace serra::test {

using Index = Doubles::Index;

PORTABLE_TEST_CASE("every elementwise function is right", "[kernels]") {
  Harness t;
  const Size rows = t.dimension("B", 1, 40, 7);
  const Value x = t.input(F32, {rows, 1, 19}, -3, 3), y = t.input(F32, {3, 19}, 0.5, 2);
  const Doubles a = t.input_values(0), b = t.input_values(1);
  std::vector<Doubles> expected;
  auto expect = [&](const Value& value, double (*function)(double, double)) {
    t.output(value);
    expected.emplace_back(Dims{7, 3, 19}, [&](auto& i) { return function(a[i], b[i]); });
  };
  // All are functions of one value, so they fuse into a few kernels.
  const Value z = x * y;
  expect(z + y - x / y, [](double p, double q) { return p * q + q - p / q; });
  expect(minimum(z, y) * maximum(-z, 0.25),
         [](double p, double q) { return std::min(p * q, q) * std::max(-p * q, 0.25); });
  expect(select(z < y, exp(z), log(abs(z))), [](double p, double q) {
    return p * q < q ? std::exp(p * q) : std::log(std::abs(p * q));
  });
  expect(select(z >= 0, sqrt(z), rsqrt(y)),
         [](double p, double q) { return p >= 0 ? std::sqrt(p * q) : 1 / std::sqrt(q); });
  expect(sin(z) + cos(z) * tanh(z),
         [](double p, double q) { return std::sin(p * q) + std::cos(p * q) * std::tanh(p * q); });
  expect(erf(z) + sigmoid(z),
         [](double p, double q) { return std::erf(p * q) + 1 / (1 + std::exp(-p * q)); });
  expect(gelu(z),
         [](double p, double q) { return p * q * (1 + std::erf(p * q / std::sqrt(2))) / 2; });
  expect(swish(z) + relu(z),
         [](double p, double q) { return p * q / (1 + std::exp(-p * q)) + std::max(p * q, 0.0); });
  expect(cast(z, DType::i32) / 2 * 3, [](double p, double q) { return 3 * std::trunc(p * q / 2); });
  expect(map("or(and(x0, not(x1)), equal(x2, 4))", {z > 0, z > 2, cast(z, DType::i64)}),
         [](double p, double q) { return double((p > 0 && p * q <= 2) || int(p * q) == 4); });
  t.check(stream, expected);
  CHECK(t.report.launches < 4);
}

DEVICE_TEST_CASE("a batched product is right in every layout", "[kernels]") {
  Harness t;
  const Size batch = t.dimension("B", 1, 4, 2);
  constexpr i64 m = 6, n = 18, k = 20;
  std::vector<Doubles> expected;
  for (int bits = 0; bits < 8; ++bits) {
    auto is_column = [&](int matrix) { return (bits >> (2 - matrix) & 1) != 0; };
    auto in_order = [&](int matrix, i64 first, i64 row, i64 column) {
      return is_column(matrix) ? Index{first, column, row} : Index{first, row, column};
    };
    auto operand = [&](int matrix, const Size& first, i64 rows, i64 columns) {
      const Index sizes = in_order(matrix, 0, rows, columns);
      return t.input(BF16, {first, sizes[1], sizes[2]});
    };
    // B is shared by the batch in half of them.
    const Value a = operand(0, batch, m, k), b = operand(1, bits % 3 == 0 ? 1 : batch, k, n);
    t.output(bmm(a, b, std::string{"rc"[is_column(0)], "rc"[is_column(1)], "rc"[is_column(2)]}));
    const Doubles left = t.input_values(2 * bits), right = t.input_values(2 * bits + 1);
    expected.emplace_back(in_order(2, 2, m, n), [&](const Index& at) {
      const Index i = in_order(2, at[0], at[1], at[2]);
      return sum_of(k, [&](i64 j) {
        return left[in_order(0, i[0], i[1], j)] * right[in_order(1, i[0], j, i[2])];
      });
    });
  }
  t.check(stream, expected);
}

PORTABLE_TEST_CASE("a gemm's epilogue broadcasts its extras over several tiles", "[kernels]") {
  Harness t;
  const Size rows = t.dimension("B", 0, 64, 27);
  const Value x = t.input(F32, {rows, 5, 137}), gate = t.input(F32, {rows, 1, 1});
  const Value w = t.weight(F32, {131, 137}), bias = t.weight(F32, {131});
  t.output(relu(gemm(x, w, "rcr") + bias) * gate);
  const Doubles a = t.input_values(0), g = t.input_values(1), b = t.weight_values(0),
                c = t.weight_values(1);
  t.check(stream, {{{27, 5, 131}, [&](auto& i) {
                      const double* row = &a.values[(i[0] * 5 + i[1]) * 137];
                      const double dot =
                          std::inner_product(row, row + 137, &b.values[i[2] * 137], 0.0);
                      return std::max(dot + c[i], 0.0) * g[i];
                    }}});
  CHECK(t.report.launches == 1);
}

PORTABLE_TEST_CASE("reductions and softmax take any axis and any length", "[kernels]") {
  Harness t;
  const Value x =
      t.input(F32, {3, t.dimension("T", 0, 2000, 70), t.dimension("U", 1, 2000, 37)}, -9, 9);
  const Doubles in = t.input_values(0);
  auto fold = [&](int axis, double start, const std::function<double(double, double)>& step) {
    Dims shape = in.shape;
    shape[axis] = 1;
    return Doubles(shape, [&](Index i) {
      double result = start;
      for (; i[axis] < in.shape[axis]; ++i[axis])
        result = step(result, in[i]);
      return result;
    });
  };
  std::vector<Doubles> expected;
  for (const int axis : {1, 2}) {
    t.output(axis == 1 ? sum(x, axis, true) : mean(x, axis, true));
    expected.push_back(
        fold(axis, 0, [&](double s, double v) { return s + v / (axis == 1 ? 1 : 37); }));
    t.output(axis == 1 ? max(x, axis, true) : min(x, axis, true));
    expected.push_back(fold(axis, axis == 1 ? -99 : 99, [&](double s, double v) {
      return axis == 1 ? std::max(s, v) : std::min(s, v);
    }));
    t.output(softmax(x, axis));
    const Doubles mass = fold(axis, 0, [](double s, double v) { return s + std::exp(v); });
    expected.emplace_back(in.shape, [&](auto& i) { return std::exp(in[i]) / mass[i]; });
  }
  t.output(sum(t.input(upload({}, DType::i64, {3}, {0x1p40, -7, 2})), 0));
  expected.emplace_back(Dims{}, [](auto&) { return 0x1p40 - 5; });
  t.check(stream, expected);
}

PORTABLE_TEST_CASE("layer norm is accurate under a large mean", "[kernels]") {
  for (const i64 width : {13, 1100}) {
    Harness t;
    const Value x = t.input(F32, {5, width}, 9999, 10001), factor = t.weight(F32, {width});
    t.output(width < 100 ? layer_norm(x, factor, {}, 0.5) : layer_norm(x, {}, factor, 0.5));
    const Doubles in = t.input_values(0), f = t.weight_values(0);
    const Doubles centre({5, 1}, [&](auto& i) {
      return sum_of(width, [&](i64 k) { return in[{i[0], k}]; }) / width;
    });
    const Doubles variance({5, 1}, [&](auto& i) {
      return sum_of(width, [&](i64 k) { return std::pow(in[{i[0], k}] - centre[i], 2); }) / width;
    });
    t.check(stream, {{in.shape, [&](auto& i) {
                        const double y = (in[i] - centre[i]) / std::sqrt(variance[i] + 0.5);
                        return width < 100 ? y * f[i] : y + f[i];
                      }}});
  }
}

PORTABLE_TEST_CASE("rearrangements compose over dynamic sizes", "[kernels]") {
  Harness t;
  const Size rows = t.dimension("B", 2, 90, 70);
  const Value x = t.input(DType::i32, {rows, 2, 6}, -999, 999);
  const Value turned = transpose(slice(x, 0, 1, rows), {2, 0, 1});
  t.output(reshape(turned, {6 * rows - 6, 2}));
  t.output(concat({slice(x, 0, rows - 1, rows), x, broadcast(slice(x, 0, 0, 1), {3, 2, 6})}, 0));
  for (const Value& piece : split(x, {1, 5}, 2))
    t.output(piece);
  const Doubles in = t.input_values(0);
  t.check(stream, {{{6 * 69, 2}, [&](auto& i) { return in[{i[0] % 69 + 1, i[1], i[0] / 69}]; }},
                   {{74, 2, 6},
                    [&](auto& i) { return in[{i[0] > 70 ? 0 : (i[0] + 69) % 70, i[1], i[2]}]; }},
                   {{70, 2, 1}, [&](auto& i) { return in[i]; }},
                   {{70, 2, 5}, [&](auto& i) { return in[{i[0], i[1], i[2] + 1}]; }}});
}

PORTABLE_TEST_CASE("outputs may be scalars, empty sums, inputs, constants or each other",
                   "[kernels]") {
  Harness t;
  const Value none = t.input(F32, {t.dimension("B", 0, 4, 0), 3}), one = t.input(F32, {});
  const Value weight = t.weight(F32, {2, 3}), twice = one + one;
  for (const Value& value : {one, weight, twice, twice, gemm(none, none, "crr"), sum(none, 0),
                             concat({weight, none, weight}, 0), t.graph.full(DType::i8, {2}, -3)})
    t.output(value);
  const Doubles x = t.input_values(1), w = t.weight_values(0);
  const Doubles doubled({}, [&](auto& i) { return 2 * x[i]; });
  auto zero = [](auto&) { return 0; };
  t.check(stream, {x,
                   w,
                   doubled,
                   doubled,
                   {{3, 3}, zero},
                   {{3}, zero},
                   {{4, 3}, [&](auto& i) { return w[i]; }},
                   {{2}, [](auto&) { return -3; }}});
}

TEST_CASE("every operator of the registry is an op, with symbolic shapes", "[kernels]") {
  Graph g;
  const Size b = g.dimension("B", 1, 8), s = g.dimension("S", 0, 99), q = g.dimension("Q", 0, 999);
  auto floats = [&, n = 0](const Sizes& shape) mutable {
    return g.input(std::to_string(n++), F32, shape);
  };
  const Value at = g.input("offsets", DType::i64, {b + 1}),
              lengths = g.input("lengths", DType::i64, {b});
  const Value rows = floats({s, 8}), line = floats({s}), blocks = floats({q});
  const Value dense = floats({b, 8, 3}), padded = floats({b, 5, 8}), heads = floats({s, 2, 8});
  struct Use {
    std::map<std::string, CallArgument> arguments;
    Sizes result;
  };
  auto all = [](const Value& value) {
    return std::map<std::string, CallArgument>{
        {"q_weights", value}, {"k_weights", value}, {"v_weights", value}};
  };
  const std::map<std::string, CallArgument> pooled{{"q_weights", rows},
                                                   {"k_weights", dense},
                                                   {"v_weights", rows},
                                                   {"attn_bias", floats({b, 5, 3})}};
  const Value pages = floats({7, 16, 1, 8}), ends = g.input("ends", DType::i64, {2});
  // Offsets, lengths and scalars are filled in by name.
  std::map<std::string, Use> uses{
      {"matmul", {{{"a", rows}, {"b", floats({8, b})}}, {s, b}}},
      {"sll_jagged_dense_bmm", {{{"x", rows}, {"y", dense}}, {s, 3}}},
      {"sll_jagged_jagged_bmm", {{{"x", rows}, {"y", rows}}, {b, 8, 8}}},
      {"sll_dense_jagged_cat_jagged_out", {{{"a", floats({b})}, {"b", line}}, {s + b}}},
      {"sll_jagged_self_substraction_jagged_out", {{{"a", line}}, {q}}},
      {"sll_jagged2_to_padded_dense", {{{"values", blocks}}, {b, 5, 5}}},
      {"sll_jagged_dense_elementwise_mul_jagged_out",
       {{{"x", blocks}, {"y", floats({5, 5})}}, {q}}},
      {"sll_jagged_softmax", {{{"x", rows}}, {s, 8}}},
      {"sll_jagged2_softmax", {{{"x", blocks}}, {q}}},
      {"sll_array_jagged_bmm_jagged_out", {{{"x", blocks}, {"y", rows}}, {s, 8}}},
      {"sll_jagged_jagged_bmm_jagged_out", {{{"x", rows}, {"y", rows}}, {q}}},
      {"sll_jagged_dense_elementwise_add", {{{"x", rows}, {"y", padded}}, {s, 8}}},
      {"jagged_to_padded_dense", {{{"values", heads}}, {b, 5, 2, 8}}},
      {"dense_to_jagged", {{{"dense", padded}}, {q, 8}}},
      {"asynchronous_complete_cumsum", {{{"t_in", lengths}}, {b + 1}}},
      {"jagged_attention", {{{"q", heads}, {"k", heads}, {"v", heads}}, {s, 2, 8}}},
      {"jagged_alibi_attention",
       {{{"q", heads}, {"k", heads}, {"v", heads}, {"slopes", floats({2})}}, {s, 2, 8}}},
      {"jagged_hstu_attention", {{{"q", heads}, {"k", heads}, {"v", heads}}, {s, 2, 8}}},
      {"paged_attention",
       {{{"q", heads},
         {"k_cache", pages},
         {"v_cache", pages},
         {"block_table", g.input("table", DType::i32, {b, q})}},
        {s, 2, 8}}},
      {"jagged_index_select", {{{"values", heads}}, {q, 2, 8}}},
      {"permute_sparse_data", {{{"values", line}, {"batch_size", i64(1)}}, {q}}},
      {"select_rows", {{{"x", heads}}, {b + 1, 2, 8}}},
      {"select_columns", {{{"x", rows}}, {s, 5}}},
      {"segment_sum_csr", {{{"values", line}}, {b}}},
      {"asynchronous_inclusive_cumsum", {{}, {b + 1}}},
      {"asynchronous_exclusive_cumsum", {{}, {b + 1}}},
      {"offsets_range", {{}, {5}}},
      {"invert_permute", {{}, {b + 1}}},
      {"expand_into_jagged_permute", {{{"permute", lengths}}, {5}}},
      {"reorder_batched_ad_lengths", {{{"cat_ad_lengths", floats({5 * b})}}, {5 * b}}},
      {"reorder_batched_ad_indices",
       {{{"cat_ad_indices", line}, {"num_ads_in_batch", i64(1)}}, {s}}},
      {"bucketize_sparse_features",
       {{{"block_sizes", g.input("sizes", DType::i64, {1})}}, {b + 1}}},
      {"jagged_unique_indices",
       {{{"hash_size_cumsum", ends}, {"hash_size_offsets", ends}}, {b + 1}}},
      {"sll_jagged_flash_attention_basic", {all(rows), {s, 8}}},
      {"sll_multi_head_jagged_flash_attention", {all(floats({2, s, 8})), {2, s, 8}}},
      {"sll_jagged_dense_flash_attention", {pooled, {b, 3, 8}}},
      {"jagged_pooling_attention", {pooled, {b, 3, 8}}},
      {"embedding_lookup",
       {{{"weights", line}, {"layout", g.input("layout", DType::i64, {1, 6})}}, {b, 5}}},
      {"group_norm", {{{"x", floats({b, s, 2 * q, 10})}}, {b, s, 2 * q, 10}}}};
  for (const Operator& op : operators()) {
    CAPTURE(op.schema.name());
    REQUIRE(uses.contains(op.schema.name()));
    auto& [arguments, result] = uses.at(op.schema.name());
    for (const OperatorParameter& parameter : op.schema.parameters()) {
      const std::array<CallArgument, 4> fillers{parameter.name.ends_with("lengths") ? lengths : at,
                                                i64(5), 0.0, false};
      if (!parameter.default_value)
        arguments.try_emplace(parameter.name, fillers.at(static_cast<int>(parameter.kind) - 1));
    }
    CHECK(to_string(call(op.schema.name(), arguments, q)[0].shape()) == to_string(result));
  }
  CHECK(Graph::parse(g.text()).text() == g.text());
}

} // namespace serra::test
