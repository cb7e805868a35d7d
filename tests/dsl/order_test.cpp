// Tickets, and sums that programs add to in a fixed order.

#include "tests/dsl/run.h"
#include "tests/ops/reference.h"

using namespace serra;
using namespace serra::test;

namespace {

constexpr int height = 128, width = 64, depth = 32;

/// Each program takes `depth` of the sum, scaled by a number for each column, for all rows.
void split_product(const Dense<>& a, const Dense<>& b, const Dense<f32>& scales, const Dense<>& out,
                   const Ptr<i32>& tickets, const Ptr<i32>& counters, const Scalar<i64>& top) {
  const Tile part = draw_ticket(tickets);
  const Tile right = load(b, {part * depth, 0}, {depth, width});
  for (Tile tile : range(ceil_div(a.rows(), height))) {
    const Tile product = dot(load(a, {tile * height, part * depth}, {height, depth}), right);
    ordered_add(out, {top + tile * height, 0}, product * load(scales, {tile}, {width}),
                counters + tile, part);
  }
}

struct SplitProduct {
  SplitProduct(const Stream& stream, i64 rows, i64 parts)
      : stream(stream), a(integers(DType::bf16, {rows, parts * depth}, 1)),
        b(integers(DType::bf16, {parts * depth, width}, 2)),
        scales(integers(DType::f32, {2 * (width - 3), 1}, 3).as_strided({width - 3}, {2})) {}

  Tensor integers(DType dtype, const Dims& shape, std::uint64_t seed) const {
    return upload(stream, dtype, shape,
                  random_values(DType::i32, shape[0] * shape[1], seed, -2, 3));
  }

  /// Row i of the product goes to row `top + i` of `out`, which starts as NaN.
  void check(const Tensor& out, i64 top = 0) const {
    const i64 parts = a.size(1) / depth, tiles = ceil_div(a.size(0), height);
    const Tensor tickets = Tensor::zeros(stream, DType::i32, {1});
    const Tensor counters = Tensor::zeros(stream, DType::i32, {tiles});
    kernel.launch(stream, parts, {.warps = 8}, a, b, scales, out, tickets, counters, top);
    const Values all = matmul_reference(download(a), download(b), a.size(0), a.size(1), width);
    Values factors = download(scales), expected;
    factors.resize(width + tiles);
    for (i64 row = -top; row < out.size(0) - top; ++row)
      for (i64 column = 0; column < out.size(1); ++column)
        expected.push_back(all.at(row * width + column) * factors[row / height + column]);
    CHECK((download(out) == expected));
    CHECK(download(tickets) == Values(1, parts));
    CHECK(download(counters) == Values(tiles, parts));
  }

  const Kernel kernel{"split_product", split_product};
  Stream stream;
  Tensor a, b, scales;
};

bool last_adds_by_tma() {
  return compiled_kernels().back().ptx.find("cp.reduce.async.bulk") != std::string::npos;
}

} // namespace

DEVICE_TEST_CASE("programs add to one tile in the order of their tickets", "[order]") {
  // The sum of these in f32 is another in almost any other order.
  constexpr int programs = 150, count = 16;
  Values terms = random_values(DType::f32, programs * count, 1);
  for (std::size_t at = 0; at < terms.size(); ++at)
    terms[at] *= 1 << at % 23;
  const Tensor out = poisoned(stream, DType::f32, {count - 1});
  const auto zero = [&] { return Tensor::zeros(stream, DType::i32, {1}); };
  Kernel("in_order", [](const Dense<f32>& x, const Dense<f32>& y, const Ptr<i32>& tickets,
                        const Ptr<i32>& counter) {
    const Tile ticket = draw_ticket(tickets);
    ordered_add(y, {0}, load(x, {ticket * count}, {count}), counter, ticket);
  }).launch(stream, programs, upload(stream, DType::f32, terms), out, zero(), zero());

  Values expected(count - 1);
  for (int column = 0; column < count - 1; ++column)
    for (int program = 0; program < programs; ++program)
      expected[column] = static_cast<float>(expected[column] + terms[program * count + column]);
  CHECK(download(out) == expected);
}

DEVICE_TEST_CASE("a product's parts are added in order, by a producer where there is one",
                 "[order]") {
  const SplitProduct product(stream, 2 * height + 5, 3);
  product.check(poisoned(stream, DType::f32, {2 * height + 5, width}));
  if (!device.is_cpu())
    CHECK(last_adds_by_tma() == (device.compute_capability() == 90));
  // TMA makes neither a store that starts before its matrix, nor one to rows of an odd length.
  product.check(poisoned(stream, DType::f32, {2 * height - 4, width}), -9);
  product.check(poisoned(stream, DType::f32, {height + 1, width}).slice(1, 0, width - 1));
  product.check(poisoned(stream, DType::f32, {height + 1, width}).slice(0, 0, 0));
}

GPU_TEST_CASE("a persistent block's later programs draw tickets too", "[order]") {
  const SplitProduct product(stream, 3, 140);
  product.check(poisoned(stream, DType::f32, {3, width}));
}

GPU_TEST_CASE("a kernel that reads its own sums makes its additions itself", "[order]") {
  const Tensor x = Tensor::full(stream, DType::bf16, {height, width}, 1);
  const Tensor sums = poisoned(stream, DType::f32, {height, width});
  const Tensor copies = poisoned(stream, DType::f32, {2, height, width});
  const Kernel kernel("looks", [](const Dense<>& a, const Dense<>& y, const Dense<>& seen,
                                  const Ptr<i32>& counter) {
    for (Tile k : range(seen.rows())) {
      const Tile product =
          dot(load(a, {0, k * depth}, {height, depth}), load(a, {k, 0}, {depth, width}));
      ordered_add(y, {0, 0}, product, counter, k);
      store(seen[k], {0, 0}, load(y, {0, 0}, {height, width}));
    }
  });
  kernel.launch(stream, 1, {.warps = 8}, x, sums, copies, Tensor::zeros(stream, DType::i32, {1}));
  CHECK_FALSE(last_adds_by_tma());
  Values expected(height * width, depth);
  expected.resize(2 * expected.size(), 2 * depth);
  CHECK((download(copies) == expected));
}

TEST_CASE("a program draws one ticket", "[order]") {
  const Kernel twice("twice", [](const Ptr<i32>& x) { store(x, draw_ticket(x) + draw_ticket(x)); });
  CHECK_THROWS_WITH(twice.precompile(Device::cpu(), Tensor::placeholder({}, DType::i32, {1})),
                    says("draws only one ticket"));
}
