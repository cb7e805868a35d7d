// Graphs that other compilers have got wrong.

#include "tests/graph/harness.h"

namespace serra::test {

DEVICE_TEST_CASE("products written through reshapes interleave in a concat", "[cases]") {
  Harness t;
  const Value one = t.input(upload({}, F32, {1, 1}, {1}));
  auto column = [&](const Values& row) {
    return reshape(gemm(one, t.input(upload({}, F32, {1, 2}, row))), {1, 2, 1});
  };
  t.output(concat({column({1, 2}), column({3, 4})}, -1));
  CHECK(download(t.run(stream)[0]) == Values{1, 3, 2, 4});
  CHECK(t.report.launches == 2);
}

DEVICE_TEST_CASE("a piece of a split that is joined again is still an output", "[cases]") {
  Harness t;
  const auto pieces = split(t.input(upload({}, F32, {2, 3}, iota(6))), {1, 2}, 1);
  t.output(concat(pieces, 1));
  t.output(pieces[1]);
  const auto results = t.run(stream);
  CHECK(download(results[0]) == iota(6));
  CHECK(download(results[1]) == Values{1, 2, 4, 5});
}

DEVICE_TEST_CASE("a concat takes an empty input", "[cases]") {
  for (const bool dynamic : {false, true}) {
    Harness t;
    const Size none = dynamic ? t.dimension("T", 0, 9, 0) : 0;
    t.output(
        concat({t.input(F32, {2, none, 4}), t.input(F32, {2, 3, 4}), t.input(F32, {2, 2, 4})}, 1));
    const Doubles b = t.input_values(1), c = t.input_values(2);
    t.check(stream,
            {{{2, 5, 4}, [&](auto& i) { return i[1] < 3 ? b[i] : c[{i[0], i[1] - 3, i[2]}]; }}});
  }
}

PORTABLE_TEST_CASE("a concat takes 1,000 inputs", "[cases]") {
  Harness t;
  std::vector<Value> inputs;
  Values expected(2 * 2000);
  for (i64 n = 0, start = 0; n < 1000; ++n) {
    const i64 width = n % 2 * 2 + 1;
    inputs.push_back(t.input(upload({}, F32, {2, width}, iota(2 * width, 10 * n))));
    for (i64 i = 0; i < 2 * width; ++i)
      expected[i / width * 2000 + start + i % width] = 10 * n + i;
    start += width;
  }
  t.output(concat(inputs, 1));
  const auto allocations = [&] { return memory_use(device).allocations; };
  const Model model = compile(t.graph, device);
  CHECK(model.report().launches == (device.is_cpu() ? 8 : 3));
  Context context(model, stream);
  const NamedTensors given = t.inputs_on(stream), outputs = context.allocate_outputs(given);
  // A launch with too many parameters would pass the rest in a table that it allocates.
  const auto before = allocations();
  context.run_into(outputs, given);
  CHECK(allocations() == before);
  CHECK(download(outputs.at("y0")) == expected);
}

DEVICE_TEST_CASE("padding is zeros, whatever the arena held", "[cases]") {
  Harness t;
  t.output(
      gemm(t.input(Tensor::full({}, F16, {2, 3}, 1)), t.input(Tensor::full({}, F16, {3, 5}, 1))));
  const Tensor product = t.run(stream)[0];
  CHECK(product.shape() == Dims{2, 5});
  CHECK(download(product) == Values(10, 3));
  CHECK(t.report.rewrites["pad-gemm"] == (device.is_cpu() ? 0 : 1));
}

DEVICE_TEST_CASE("group norm does not count a tile's padding", "[cases]") {
  Harness t;
  t.output(graph::group_norm(t.input(upload({}, F32, {1, 1, 1, 3}, {1, 2, 3})), 1));
  CHECK(relative_error(download(t.run(stream)[0]), {-1.2247, 0, 1.2247}) < 5e-5);
}

DEVICE_TEST_CASE("a product of a tensor with its own transpose is padded once", "[cases]") {
  Harness t;
  const Value x = t.input(F16, {2, 5, 7});
  t.output(bmm(x, transpose(x)));
  const Doubles in = t.input_values(0);
  t.check(stream,
          {{{2, 5, 5}, [&](auto& i) {
              return sum_of(7, [&](i64 k) { return in[{i[0], i[1], k}] * in[{i[0], i[2], k}]; });
            }}});
  CHECK(t.report.launches == (device.is_cpu() ? 1 : 2));
}

} // namespace serra::test
