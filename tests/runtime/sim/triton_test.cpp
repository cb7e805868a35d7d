// Triton's PTX is known to be right on hardware, so it must give right answers here.

#include "tests/runtime/sim/fixtures.h"
#include "tests/runtime/sim/formats.h"
#include "tests/runtime/sim/harness.h"
#include "tests/support/catch.h"

#include <numeric>

namespace serra::test::sim {
namespace {

template <class... Args>
CUresult run(const Fixture& fixture, const std::string& name, std::array<unsigned, 3> grid,
             const Args&... args) {
  const Kernel kernel(fixture.ptx, name);
  ok(cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                        fixture.shared_bytes));
  return kernel.run({128, grid, fixture.shared_bytes}, args...);
}

/// Random numbers on the device, and the values that a tensor core sees in them.
struct Operand {
  Operand(const std::string& type, size_t count, unsigned seed) {
    const std::vector<float> numbers = random_floats(count, seed);
    const Format format = type == "f16" ? f16 : bf16;
    std::vector<uint16_t> halves;
    for (const float number : numbers) {
      halves.push_back(format.encode(number));
      values.push_back(type == "tf32" ? tf32(number) : format.decode(halves.back()));
    }
    address = type == "tf32" ? Array(numbers).address : Array(halves).address;
  }

  CUdeviceptr address;
  std::vector<double> values;
};

void check_matmul(const Gpu& gpu, const std::string& type, const std::string& variant,
                  unsigned block_n, int n, int k) {
  CAPTURE(gpu.architecture(), type, variant);
  const int m = 80;
  const Operand a(type, m * k, 1);
  const Operand b(type, k * n, 2);
  const Array<float> c(m * n);
  ok(run({gpu.architecture(), "matmul_" + type + "_" + variant}, "matmul",
         {2, (n + block_n - 1) / block_n, 1}, a.address, b.address, c, m, n, k));

  std::vector<double> expected(m * n);
  for (int row = 0; row < m; ++row)
    for (int column = 0; column < n; ++column)
      for (int i = 0; i < k; ++i)
        expected[row * n + column] += a.values[variant[0] == 't' ? i * m + row : row * k + i] *
                                      b.values[variant[1] == 't' ? column * k + i : i * n + column];
  // Only the f32 sums round. Keeping TF32's low bits would be off by about 1e-2.
  CHECK(worst_error(c.read(), expected) < 5e-5);
}

void check_tensor_maps(int block_k, uint32_t schedule) {
  CAPTURE(block_k, schedule);
  const bool is_specialized = block_k == 64;
  // No side is a whole number of boxes.
  const int m = 144, n = 48, k = 5 * block_k + 16;
  const Operand a("bf16", m * k, 1), b("bf16", k * n, 2);
  const Array<float> c(m * n);
  const Array<char> scratch(1 << 16);
  const Fixture fixture("sm_90a", "tensor_maps_" + std::to_string(block_k));
  const Kernel kernel(fixture.ptx, "tensor_maps");
  ok(cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                        fixture.shared_bytes));
  serraSimShuffle(schedule);
  const Shape shape{
      is_specialized ? 384U : 128U, {is_specialized ? 2U : 3U, 2, 1}, fixture.shared_bytes};
  const CUresult status = kernel.run(shape, a.address, b.address, c, m, n, k, scratch);
  serraSimShuffle(0);
  ok(status);
  std::vector<double> expected(m * n);
  for (int row = 0; row < m; ++row)
    for (int column = 0; column < n; ++column)
      for (int i = 0; i < k; ++i)
        expected[row * n + column] += a.values[row * k + i] * b.values[i * n + column];
  CHECK(worst_error(c.read(), expected) < 5e-5);
}

TEST_CASE("Triton's tensor maps, mbarriers and producer warps multiply rightly in any order") {
  const Gpu gpu(1);
  for (const int block_k : {16, 32, 64})
    for (const uint32_t schedule : {0, 1, 2})
      check_tensor_maps(block_k, schedule);
}

TEST_CASE("Triton's atomic_add through a tensor map sums boxes that overlap, and is clipped") {
  const Gpu gpu(1);
  const int programs = 3, rows = 27, columns = 16;
  const std::vector<float> terms = random_floats(programs * 512, 1);
  std::vector<float> expected = random_floats(32 * columns, 2);
  const Array sums(expected);
  ok(run({"sm_90a", "tensor_sums"}, "tensor_sums", {programs, 1, 1}, Array(terms), sums, rows,
         columns, Array<char>(1 << 12)));
  for (int program = 0; program < programs; ++program)
    for (int row = 0; row < 16 && program * 8 + row < rows; ++row)
      for (int column = 0; column < columns; ++column)
        expected[(program * 8 + row) * columns + column] +=
            terms[program * 512 + row * 32 + column];
  CHECK(sums.read() == expected);
}

struct Attention {
  static constexpr int rows = 150;
  static constexpr int width = 32;

  CUresult run(const Fixture& fixture) const {
    return sim::run(fixture, "attention", {3, 1, 1}, q.address, k.address, v.address, out, rows);
  }

  double error() const {
    std::vector<double> expected(rows * width);
    for (int row = 0; row < rows; ++row) {
      double total = 0;
      for (int other = 0; other < rows; ++other) {
        const double* query = &q.values[row * width];
        const double share =
            std::exp2(std::inner_product(query, query + width, &k.values[other * width], 0.0));
        total += share;
        for (int i = 0; i < width; ++i)
          expected[row * width + i] += share * v.values[other * width + i];
      }
      for (int i = 0; i < width; ++i)
        expected[row * width + i] /= total;
    }
    std::vector<float> actual;
    for (const uint16_t bits : out.read())
      actual.push_back(bf16.decode(bits));
    return worst_error(actual, expected);
  }

  Operand q{"bf16", rows * width, 1};
  Operand k{"bf16", rows * width, 2};
  Operand v{"bf16", rows * width, 3};
  Array<uint16_t> out{rows * width};
};

TEST_CASE("Triton's elementwise kernel") {
  const Gpu gpu(GENERATE(0, 1));
  const int n = 1200;
  const auto x = random_floats(n, 1);
  const auto y = random_floats(n, 2);
  const Array<float> out(n);
  ok(run({gpu.architecture(), "elementwise"}, "elementwise", {3, 1, 1}, Array(x), Array(y), out,
         n));
  std::vector<double> expected(n);
  for (int i = 0; i < n; ++i)
    expected[i] = x[i] > y[i] ? double{x[i]} * y[i] + 1 : std::exp(double{x[i]}) - y[i];
  CHECK(worst_error(out.read(), expected) < 1e-6);
}

TEST_CASE("Triton's reductions along both axes") {
  const Gpu gpu(GENERATE(0, 1));
  const auto x = random_floats(16 * 64, 1);
  const Array<float> sums(64);
  const Array<float> peaks(16);
  const Array<int> places(16);
  ok(run({gpu.architecture(), "reduce"}, "reduce", {1, 1, 1}, Array(x), sums, peaks, places));
  std::vector<double> expected(64);
  for (size_t i = 0; i < x.size(); ++i)
    expected[i % 64] += x[i];
  CHECK(worst_error(sums.read(), expected) < 2e-6);
  for (int row = 0; row < 16; ++row) {
    const auto first = x.begin() + row * 64;
    CHECK(peaks.read()[row] == *std::max_element(first, first + 64));
    CHECK(places.read()[row] == std::min_element(first, first + 64) - first);
  }
}

TEST_CASE("Triton's scan") {
  const Gpu gpu(GENERATE(0, 1));
  const int n = 437;
  auto x = random_words(n, 1);
  const Array<uint32_t> out(n);
  ok(run({gpu.architecture(), "scan"}, "scan", {1, 1, 1}, Array(x), out, n));
  std::partial_sum(x.begin(), x.end(), x.begin());
  CHECK(out.read() == x);
}

TEST_CASE("Triton's transpose through shared memory") {
  const Gpu gpu(GENERATE(0, 1));
  std::vector<uint16_t> x(32 * 64);
  std::iota(x.begin(), x.end(), 0);
  const Array<uint16_t> out(x.size());
  ok(run({gpu.architecture(), "transpose"}, "transpose", {1, 1, 1}, Array(x), out));
  for (size_t i = 0; i < x.size(); ++i)
    x[i] = i % 32 * 64 + i / 32;
  CHECK(out.read() == x);
}

TEST_CASE("Triton's atomics") {
  const Gpu gpu(GENERATE(0, 1));
  const auto x = random_floats(384, 1);
  auto bins = random_words(x.size(), 2);
  std::vector<double> expected_sums(97);
  std::vector<float> expected_peaks(97, -2);
  std::vector<int> expected_counts(97);
  const Array sums(std::vector<float>(97));
  const Array peaks(expected_peaks);
  const Array counts(expected_counts);
  for (size_t i = 0; i < x.size(); ++i) {
    const uint32_t bin = bins[i] %= 97;
    expected_sums[bin] += x[i];
    expected_peaks[bin] = std::max(expected_peaks[bin], x[i]);
    ++expected_counts[bin];
  }
  ok(run({gpu.architecture(), "atomics"}, "atomics", {3, 1, 1}, Array(bins), Array(x), sums, peaks,
         counts));
  CHECK(worst_error(sums.read(), expected_sums) < 2e-6);
  CHECK(peaks.read() == expected_peaks);
  CHECK(counts.read() == expected_counts);
}

TEST_CASE("Triton's tensor-core matmul in each type, with each operand transposed") {
  const Gpu gpu(GENERATE(0, 1));
  const std::string type = GENERATE("f16", "bf16", "tf32");
  const std::string variant = GENERATE("nn", "nt", "tn", "tt");
  check_matmul(gpu, type, variant, type == "bf16" ? 32 : 16, 48, 144);
}

TEST_CASE("Triton's tensor-core matmul of bytes") {
  const Gpu gpu(GENERATE(0, 1));
  const bool transposed = GENERATE(false, true);
  const int m = 80, n = 48, k = 144;
  const auto bytes = [](size_t count, unsigned seed) {
    const std::vector<uint32_t> words = random_words(count, seed);
    return std::vector<int8_t>(words.begin(), words.end());
  };
  const std::vector<int8_t> a = bytes(m * k, 1), b = bytes(k * n, 2);
  const Array<int> c(m * n);
  ok(run({gpu.architecture(), transposed ? "matmul_s8_nt" : "matmul_s8_nn"}, "matmul", {2, 3, 1},
         Array(a), Array(b), c, m, n, k));
  std::vector<int> expected(m * n);
  for (int at = 0; at < m * n; ++at)
    for (int i = 0; i < k; ++i)
      expected[at] += a[at / n * k + i] * b[transposed ? at % n * k + i : i * n + at % n];
  CHECK(c.read() == expected);
}

/// The finite numbers of an 8-bit format that are not negative, in the order of their bits.
std::vector<double> fp8_numbers(const std::string& name) {
  const bool is_e4m3 = name == "e4m3";
  const int steps = is_e4m3 ? 8 : 4;
  std::vector<double> numbers{0};
  for (double step = is_e4m3 ? 0x1p-9 : 0x1p-16; numbers.back() < (is_e4m3 ? 448 : 57344);) {
    numbers.push_back(numbers.back() + step);
    step *= numbers.back() == 2 * steps * step ? 2 : 1;
  }
  return numbers;
}

TEST_CASE("Triton's matmul of 8-bit floats, by warps and by warpgroups") {
  const Gpu gpu(1);
  constexpr int m = 80, n = 32, k = 96;
  for (const std::string name : {"e4m3", "e5m2"}) {
    const std::vector<double> numbers = fp8_numbers(name);
    const auto value = [&](uint8_t bits) {
      return (bits & 0x80 ? -1 : 1) * numbers.at(bits & 0x7F);
    };
    std::vector<uint8_t> a, b;
    for (const uint32_t word : random_words(m * k, 1)) {
      a.push_back(word & 0xBF);
      b.push_back(word >> 8 & 0xBF);
    }
    std::vector<double> expected(m * n);
    for (int i = 0; i < m * n; ++i)
      for (int p = 0; p < k; ++p)
        expected[i] += value(a[i / n * k + p]) * value(b[i % n * k + p]);
    for (const char* architecture : {"sm_89", "sm_90a"}) {
      const Array<float> c(m * n);
      ok(run({architecture, "matmul_" + name + "_nt"}, "matmul", {2, 2, 1}, Array(a).address,
             Array(b).address, c, m, n, k));
      CHECK(worst_error(c.read(), expected) < 5e-5);
    }
  }
}

TEST_CASE("Triton's conversions of 8-bit floats round to even, and saturate") {
  const Gpu gpu(1);
  for (const int which : {0, 1}) {
    const std::vector<double> numbers = fp8_numbers(which ? "e5m2" : "e4m3");
    // Each number, and three between it and the next.
    std::vector<float> x(512, -1e9F);
    std::vector<uint8_t> expected(512, 0x80 | (numbers.size() - 1));
    for (size_t i = 0; i < 4 * (numbers.size() - 1); ++i) {
      x[i] = static_cast<float>(
          std::lerp(numbers[i / 4], numbers[i / 4 + 1], 0.25 * static_cast<double>(i % 4)));
      expected[i] = i / 4 + (i % 4 == 3 || i % 8 == 6);
    }
    const std::array bytes{Array<uint8_t>(512), Array<uint8_t>(512)};
    const Array<uint16_t> back(1024);
    ok(run({"sm_90a", "convert_fp8"}, "convert_fp8", {1, 1, 1}, Array(x).address, bytes[0],
           bytes[1], back));
    CHECK(bytes.at(which).read() == expected);
    const std::vector<uint16_t> halves = back.read();
    for (size_t i = 0; i < x.size(); ++i)
      REQUIRE(f16.decode(halves[2 * i + which]) ==
              std::copysign(numbers[expected[i] & 0x7F], x[i]));
  }
}

TEST_CASE("Triton's lock, volatile loads, histogram and wide atomics") {
  const Gpu gpu;
  const Array lock(std::vector{0}), counts(std::vector<int>(32));
  const Array words(std::vector<uint32_t>{1, ~0U});
  const Array longs(std::vector<uint64_t>{1, ~0ULL});
  const Array doubles(std::vector{0.0, 0x1p-40, 0.0});
  ok(run({"sm_80", "waits"}, "waits", {3, 1, 1}, lock, counts, words, longs, doubles,
         Array(std::vector<uint8_t>{200, 1}).address));
  CHECK(lock.read() == std::vector{0});
  CHECK(counts.read() == std::vector(32, 12));
  CHECK(words.read() == std::vector(2, 31U << 27));
  CHECK(longs.read() == std::vector(2, uint64_t{31} << 59));
  CHECK(doubles.read() == std::vector{3 * (200 + 0x1p-40), 0x1p-40, 3.0 * 456});
}

TEST_CASE("Triton's matmul with a wide tile") {
  check_matmul(Gpu(GENERATE(0, 1)), "f16", "wide", 128, 144, 272);
}

TEST_CASE("Triton's flash attention") {
  const Gpu gpu(GENERATE(0, 1));
  const Attention attention;
  ok(attention.run({gpu.architecture(), "attention"}));
  // The shares and the result each round to bf16, and the values are below 1.
  CHECK(attention.error() < 0x1p-8);
}

/// Whether the synchronisation at this place in Triton's attention guards nothing.
bool is_spare(int device, const std::string& ptx, size_t at) {
  // On Hopper, the fence before the first product also covers the second's operand.
  if (device == 1)
    return at == ptx.rfind("\nfence.proxy");
  // On Ampere, the epilogue reuses only the queries' buffer, which the loop's last barrier freed.
  const size_t last_wait = ptx.rfind("\ncp.async.wait");
  return at == last_wait || at == ptx.find("\nbar.", last_wait);
}

TEST_CASE("taking out any one barrier, wait or fence that attention needs is caught") {
  const int device = GENERATE(0, 1);
  const Fixture whole(Gpu(device).architecture(), "attention");
  int caught = 0;
  for (const char* opcode :
       {"\nbar.", "\ncp.async.wait", "\nwgmma.wait", "\nwgmma.fence", "\nfence"}) {
    for (size_t at = 0; (at = whole.ptx.find(opcode, at + 1)) != std::string::npos;) {
      CAPTURE(device, opcode, at);
      const Gpu gpu(device);
      Fixture broken = whole;
      broken.ptx.insert(at + 1, "//");
      const CUresult status = forked([&] { return Attention().run(broken); }).status;
      CHECK(status == (is_spare(device, whole.ptx, at) ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED));
      caught += status != CUDA_SUCCESS;
    }
  }
  CHECK(caught >= 4);
}

} // namespace
} // namespace serra::test::sim
