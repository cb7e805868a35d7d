#include "tests/dsl/run.h"

#include <algorithm>
#include <bit>
#include <cmath>

using namespace serra;
using namespace serra::test;

namespace {

constexpr DType real = DType::f32;

/// The worst error in units of the last place of an f32, or of `floor` for results below that.
double worst_ulps(const Values& actual, const Values& inputs, double (*exact)(double),
                  double floor) {
  double worst = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    double expected = exact(inputs[i]);
    double error = std::abs(actual[i] - expected) / (std::max(std::abs(expected), floor) * 0x1p-23);
    worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
  }
  return worst;
}

} // namespace

DEVICE_TEST_CASE("division truncates, and remainders keep their sign", "[arithmetic]") {
  CHECK(result_of(stream, 8, [] { return (arange(8) - 64) / 32; }) ==
        Values{-2, -1, -1, -1, -1, -1, -1, -1});
  CHECK(result_of(stream, 4, [] { return (arange(4) - 2) % 2; }) == Values{0, -1, 0, 1});
}

DEVICE_TEST_CASE("what a loop carries is not taken for its counter", "[arithmetic]") {
  const Kernel walk("walk",
                    [](const Dense<i64>& x, const Dense<i64>& out, const Scalar<i64>& first) {
                      Tile carried = first;
                      for (Tile trip : range(0, out.rows())) {
                        store(out, {trip, 0}, carried % 7);
                        store(out, {trip, 1}, cast<i64>(carried >= 0));
                        store(out, {trip, 2}, sum(load(x, {carried}, {4})));
                        carried += 11;
                      }
                    });
  const Tensor out = poisoned(stream, DType::i64, {3, 3});
  walk.launch(stream, 1, Tensor::full(stream, DType::i64, {64}, 1).slice(0, 32, 64), out, -24);
  CHECK(download(out) == Values{-3, 0, 0, -6, 0, 0, -2, 0, 2});
}

DEVICE_TEST_CASE("no integer division stops the machine", "[arithmetic]") {
  auto quotient = [](const Tile& x) { return scalar<i32>(lowest<i32>) / x + 7 % x; };
  CHECK(applied(stream, {0, -1, 2}, DType::i32, DType::i32, quotient) ==
        Values{7, -0x1p31, 1 - 0x1p30});
}

DEVICE_TEST_CASE("floats saturate as they become integers", "[arithmetic]") {
  Values inputs = {-1.9, 1.9, 3e9, -3e9, INFINITY, -INFINITY, NAN};
  auto same = [](const Tile& x) { return x; };
  CHECK(applied(stream, inputs, real, DType::i8, same) == Values{-1, 1, 127, -128, 127, -128, 0});
  CHECK(applied(stream, inputs, real, DType::i32, same) ==
        Values{-1, 1, 0x1p31 - 1, -0x1p31, 0x1p31 - 1, -0x1p31, 0});
}

DEVICE_TEST_CASE("a negated truth is -1 as a 16-bit float", "[arithmetic]") {
  // The branch keeps the comparison and the conversion apart until instructions are chosen.
  const Kernel kernel("negated", [](const Dense<i32>& x, const Dense<>& y) {
    const Tile truths = load(x, {0}, {4}) > 0;
    exit_if(y.rows() < 2);
    store(y, {0}, 0 - cast<i32>(truths));
  });
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor y = poisoned(stream, dtype, {4});
    kernel.launch(stream, 1, upload(stream, DType::i32, {4}, {1, 0, 5, -1}), y);
    CHECK(download(y) == Values{-1, 0, -1, 0});
  }
}

DEVICE_TEST_CASE("16-bit floats convert as the host's do", "[arithmetic]") {
  // Every value, the midpoints between neighbours, and numbers just off those.
  Values exact, inputs;
  for (unsigned bits = 0; bits < 0x10000; ++bits)
    exact.push_back(static_cast<float>(std::bit_cast<f16>(static_cast<std::uint16_t>(bits))));
  for (std::size_t i = 0; i + 1 < exact.size(); i += 7)
    for (double nudge : {1.0, 1 + 0x1p-22, 1 - 0x1p-22})
      inputs.push_back(static_cast<float>((exact[i] + exact[i + 1]) / 2 * nudge));
  inputs.insert(inputs.end(), {65519, 65520, 1e38, 3.4e38, -1e-40, 257, 259});
  auto same = [](const Tile& x) { return x; };
  auto equal = [](const Values& a, const Values& b) {
    return std::ranges::equal(
        a, b, [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); });
  };
  for (const char* features : {"", "+sse2"}) {
    set_cpu_features(features);
    CHECK(equal(applied(stream, exact, DType::f16, real, same), exact));
    for (DType half : {DType::f16, DType::bf16})
      CHECK(equal(applied(stream, inputs, real, half, same), download(upload({}, half, inputs))));
  }
  set_cpu_features("");
}

DEVICE_TEST_CASE("math functions are accurate", "[arithmetic]") {
  struct Case {
    const char* name;
    Tile (*traced)(const Operand&);
    double (*exact)(double);
    double low, high, ulps;
    double floor = 0;
  };
  // A GPU's exp rounds x * log2(e) first, which costs up to |x| units.
  for (const Case& c : std::vector<Case>{
           {"exp", exp, std::exp, -87, 88, device.is_cpu() ? 4.0 : 88.0},
           {"exp2", exp2, std::exp2, -125, 127, 4},
           {"log", log, std::log, 1e-3, 4, 4},
           {"log2", log2, std::log2, 1, 1e30, 4},
           {"sqrt", sqrt, std::sqrt, 0, 100, 0.5},
           {"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, 1e-3, 100, 4},
           {"sin", sin, std::sin, -1e6, 1e6, 2, 1},
           {"cos", cos, std::cos, -7, 7, 2, 1},
           {"tanh", tanh, std::tanh, -3, 3, 4},
           {"erf", erf, std::erf, -4, 4, 4},
           {"sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, -8, 8, 12}}) {
    CAPTURE(c.name);
    Values inputs = random_values(real, 4096, 1, c.low, c.high);
    CHECK(worst_ulps(applied(stream, inputs, real, real, c.traced), inputs, c.exact, c.floor) <=
          c.ulps);
  }
}

DEVICE_TEST_CASE("math functions know their special values", "[arithmetic]") {
  Values inputs = {0, -INFINITY, INFINITY, NAN, -1e30};
  auto check = [&](Tile (*function)(const Operand&), const Values& expected) {
    CHECK(relative_error(applied(stream, inputs, real, real, function), expected) == 0);
  };
  check(exp, {1, 0, INFINITY, NAN, 0});
  check(log, {-INFINITY, NAN, INFINITY, NAN, NAN});
  check(tanh, {0, -1, 1, NAN, -1});
  check(erf, {0, -1, 1, NAN, -1});
  inputs = {0, INFINITY, NAN};
  check(cos, {1, NAN, NAN});
  inputs = {0x1p-140};
  check(log2, {-140});
}

TEST_CASE("an exponential is finite and not 0 over all the normal numbers") {
  const auto natural = [](const Tile& x) { return exp(x); };
  const auto binary = [](const Tile& x) { return exp2(x); };
  Values inputs = {-87.3365, -87, 88.5, 88.72283};
  for (double& input : inputs)
    input = static_cast<float>(input);
  CHECK(worst_ulps(applied({}, inputs, real, real, natural), inputs, std::exp, 0) <= 4);
  CHECK(applied({}, {-87.34, 88.72284}, real, real, natural) == Values{0, INFINITY});
  CHECK(applied({}, {-126.01, -126, -1e-30, 127, 128}, real, real, binary) ==
        Values{0, 0x1p-126, 1, 0x1p127, INFINITY});
}

DEVICE_TEST_CASE("sines are accurate for every magnitude", "[arithmetic]") {
  Values inputs = random_values(real, 2048, 1);
  for (int i = 0; double& input : inputs)
    input = std::ldexp(input, i++ % 129);
  const auto sine = [](const Tile& x) { return sin(x); };
  const auto cosine = [](const Tile& x) { return cos(x); };
  CHECK(worst_ulps(applied(stream, inputs, real, real, sine), inputs, std::sin, 1) <= 2);
  CHECK(worst_ulps(applied(stream, inputs, real, real, cosine), inputs, std::cos, 1) <= 2);
}

DEVICE_TEST_CASE("a 16-bit float meets an integer or a tiny number in f32", "[arithmetic]") {
  const Tensor out = poisoned(stream, DType::f32, {4});
  const Kernel kernel("mixed", [](const Dense<f32>& y, const Scalar<f16>& x, const Scalar<i32>& n) {
    store(y, {0}, x / n);
    store(y, {1}, x * 0 * n);
    store(y, {2}, cast<bf16>(n) < n + 1);
    store(y, {3}, x * 1e-7);
  });
  kernel.launch(stream, 1, out, 1000, 128256);
  const Values rounded = download(upload({}, DType::f16, {1000.0 / 128256, 1e-4}));
  CHECK(download(out) == Values{rounded[0], 0, 1, rounded[1]});
  CHECK_THROWS_WITH(kernel.launch(stream, 1, out, 65520, 1), says("65520 does not fit f16"));
}

DEVICE_TEST_CASE("folding a constant changes no bit of a result", "[arithmetic]") {
  const Values special = {0, -0.0, 1, -1, 0x1p-140, INFINITY, -INFINITY, NAN};
  using enum detail::Binary;
  const std::array operations = {add,   subtract,  multiply, divide,     minimum, maximum,
                                 equal, not_equal, less,     less_equal, greater, greater_equal};
  const auto run = [&](bool folds) {
    const Tensor out = poisoned(stream, real, {std::ssize(operations), 8, 3, 8});
    const Tensor numbers = upload(stream, real, special);
    Kernel("folds", [&](const Dense<f32>& x, const Dense<f32>& again, const Dense<f32>& y) {
      const Tile all = load(x, {0}, {8}), same = folds ? all : load(again, {0}, {8});
      for (int row = 0; const detail::Binary operation : operations) {
        for (int i = 0; i < 8; ++i) {
          const Tile number = folds ? scalar<f32>(special[i]) : load(x, {i});
          store(y[row][i][0], {0}, detail::apply(operation, all, number));
          store(y[row][i][1], {0}, detail::apply(operation, number, all));
        }
        store(y[row++][0][2], {0}, detail::apply(operation, all, same));
      }
    }).launch(stream, 1, {.warps = 1}, numbers, numbers, out);
    return download(out);
  };
  const Values folded = run(true), computed = run(false);
  for (std::size_t i = 0; i < folded.size(); ++i) {
    const detail::Binary operation = operations.at(i / (folded.size() / operations.size()));
    CAPTURE(i, folded[i], computed[i]);
    // Of two zeros, these may give either.
    const bool keeps_sign = std::signbit(folded[i]) == std::signbit(computed[i]) ||
                            operation == minimum || operation == maximum;
    CHECK(
        (std::isnan(computed[i]) ? std::isnan(folded[i]) : folded[i] == computed[i] && keeps_sign));
  }
}

DEVICE_TEST_CASE("a mask of positions is right at both ends of the integers", "[arithmetic]") {
  constexpr i64 most = highest<i64>.integer(), least = lowest<i64>.integer();
  const Kernel kernel("mask",
                      [](const Dense<i32>& y, const Scalar<i64>& start, const Scalar<i64>& end) {
                        store(y, {0}, (start + arange(8) < end) + 2 * (start + arange(8) >= end));
                      });
  for (const i64 start : {least, i64{-3}, i64{5}, most - 7, most - 2})
    for (const i64 end : {least, least + 2, i64{0}, i64{8}, most - 1, most}) {
      CAPTURE(start, end);
      const Tensor out = poisoned(stream, DType::i32, {8});
      kernel.launch(stream, 1, out, start, end);
      Values expected;
      for (std::uint64_t i = 0; i < 8; ++i)
        expected.push_back(static_cast<i64>(start + i) < end ? 1 : 2);
      CHECK(download(out) == expected);
    }
}

TEST_CASE("dtypes promote as documented", "[arithmetic]") {
  result_of({}, 1, [] {
    auto of = [](DType dtype) { return zeros({2}, dtype); };
    CHECK((of(DType::f16) * 2.5).dtype() == DType::f16);
    CHECK((of(DType::f16) / 100000).dtype() == DType::f32);
    CHECK((of(DType::f16) * 1e-8).dtype() == DType::f32);
    CHECK(maximum(of(DType::f16), -inf<f32>).dtype() == DType::f16);
    CHECK((of(DType::f16) + of(DType::bf16)).dtype() == DType::f32);
    CHECK((of(DType::i64) + of(DType::f16)).dtype() == DType::f16);
    CHECK((of(DType::i8) + 100).dtype() == DType::i8);
    CHECK((of(DType::i8) + 300).dtype() == DType::i32);
    CHECK((of(DType::i32) + 0.5).dtype() == DType::f32);
    CHECK((of(DType::i32) + program_id(0)).dtype() == DType::i64);
    CHECK((of(DType::boolean) + of(DType::boolean)).dtype() == DType::i32);
    CHECK(to_string(zeros<f32>({4, 1}) < arange(8)) == "bool[4, 8]");
    Tile narrow = of(DType::bf16);
    narrow += of(DType::f32);
    CHECK(narrow.dtype() == DType::bf16);
    return scalar<f32>(0);
  });
}

DEVICE_TEST_CASE("random numbers are Philox's, and are distributed as promised", "[arithmetic]") {
  // The known answer for a zero key and counter, from the Random123 library's test vectors.
  auto words = [] {
    auto [a, b, c, d] = random_words(0, 0);
    Tile i = arange(4);
    return cast<i64>(select(i == 0, a, select(i == 1, b, select(i == 2, c, d)))) & 0xffffffffLL;
  };
  CHECK(result_of(stream, 4, words, DType::i64) ==
        Values{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});

  constexpr int count = 16384;
  auto check_moments = [&](Tile (*draw)(const Operand&, const Operand&), double mean,
                           double variance) {
    Values drawn =
        applied(stream, iota(count), DType::i64, real, [&](const Tile& i) { return draw(42, i); });
    CHECK(std::abs(std::reduce(drawn.begin(), drawn.end()) / count - mean) <
          4 * std::sqrt(variance / count));
    double square = std::inner_product(drawn.begin(), drawn.end(), drawn.begin(), 0.0) / count;
    CHECK(std::abs(square - mean * mean - variance) < 0.1 * variance);
  };
  check_moments(random_uniform, 0.5, 1.0 / 12);
  check_moments(random_normal, 0, 1);
}

DEVICE_TEST_CASE("bf16 beyond the range of f16 can be brought into it in f32", "[arithmetic]") {
  const auto to_half = [&](double x, const std::function<Tile(const Tile&)>& function) {
    return applied(stream, {x, -x}, DType::bf16, DType::f16, function);
  };
  CHECK(to_half(0x1p20, [](const Tile& x) { return cast<f32>(x) * 0x1p-8; }) ==
        Values{4096, -4096});
  CHECK(to_half(0x1p-30, [](const Tile& x) { return cast<f32>(x) * 1024; }) ==
        Values{0x1p-20, -0x1p-20});
  CHECK(to_half(0x1p20, [](const Tile& x) { return 256 / cast<f64>(x); }) ==
        Values{0x1p-12, -0x1p-12});
  CHECK(to_half(0x1p16, [](const Tile& x) { return cast<f32>(x) - 0x1p15; }) ==
        Values{0x1p15, -INFINITY});
}

DEVICE_TEST_CASE("a 16-bit product is rounded before a sum takes it", "[arithmetic]") {
  const auto square_less = [&](DType dtype, double x, double amount) {
    return applied(stream, {x}, dtype, dtype, [=](const Tile& t) { return t * t - amount; })[0];
  };
  CHECK(square_less(DType::f16, 1 + 0x1p-10, 1 + 0x1p-9) == 0);
  CHECK(square_less(DType::bf16, 1 + 0x1p-7, 1 + 0x1p-6) == 0);
  CHECK(std::isnan(square_less(DType::f16, 1000, INFINITY)));
}
