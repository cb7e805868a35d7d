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
