// Kernels in Triton's style: what the compiler recovers from them, their promises and their waits.

#include "tests/dsl/run.h"

#include <future>

using namespace serra;
using namespace serra::test;
using Catch::Matchers::Contains;

namespace {

const Kernel product("product", [](const Ptr<>& a, const Ptr<>& b, const Ptr<f32>& c,
                                   const Ptr<i32>& table, const Stride& m, const Stride& k,
                                   const Stride& unit, Const<int> form) {
  Tile rows = expand_dims(program_id(0) * 128 + arange(128), 1), inner = arange(32),
       columns = arange(64);
  Tile taken = form == 1 ? rows % m : form == 2 ? cast<i64>(load(table + rows, rows < m)) : rows;
  Pointer left = a + taken * k + inner * unit, right = b + expand_dims(inner, 1) * 64 + columns;
  Tile total = zeros<f32>({128, 64});
  for (Tile step : range(ceil_div(k, 32))) {
    Tile inside = inner < k - step * 32;
    total += dot(load(left, inside & (rows < m)), cast<f16>(load(right, expand_dims(inside, 1))));
    left += 32 * unit;
    right += 32 * 64;
  }
  store(c + rows * 64 + columns, total, rows < m);
});

std::string latest_ptx() {
  return compiled_kernels().back().ptx;
}

} // namespace

DEVICE_TEST_CASE("masked, wrapped, gathered and dequantised operands are copied ahead", "[ports]") {
  constexpr i64 m = 144, k = 112;
  const Values a = random_values(DType::f16, m * k, 1),
               b = random_values(DType::i8, k * 64, 2, -8, 8);
  const Values order = random_values(DType::i32, m, 3, 0, m);
  for (const auto& [form, dtype] :
       {std::pair(0, DType::f16), {1, DType::f16}, {2, DType::f16}, {0, DType::i8}}) {
    CAPTURE(form, dtype);
    const Tensor c = poisoned(stream, DType::f32, {m, 64});
    product.launch(stream, 2, {.warps = 8, .stages = 3}, upload(stream, DType::f16, a),
                   upload(stream, dtype, b), c, upload(stream, DType::i32, order), m, k, 1, form);
    Values expected(m * 64);
    for (i64 i = 0; i < m * 64; ++i)
      for (i64 p = 0; p < k; ++p)
        expected[i] +=
            a[(form == 2 ? static_cast<i64>(order[i / 64]) : i / 64) * k + p] * b[p * 64 + i % 64];
    CHECK(relative_error(download(c), expected) <= tolerance(DType::f32));
    if (device.is_cpu())
      continue;
    // Only the table is read by plain loads.
    CHECK_THAT(latest_ptx(),
               Contains("cp.async") && !Contains("ld.global.v") && !Contains("ld.global.b16"));
    if (device.compute_capability() == 90 && form == 0 && dtype == DType::f16)
      CHECK_THAT(latest_ptx(), Contains("cp.async.bulk.tensor"));
  }
}

DEVICE_TEST_CASE("a trip that an exit forbids reads nothing ahead", "[ports]") {
  const Tensor x = Tensor::full(stream, DType::f16, {2, 16, 16}, 1),
               y = poisoned(stream, DType::f32, {16, 16});
  Kernel("guarded", [](const Ptr<f16>& in, const Dense<f32>& out, const Scalar<i64>& count) {
    Tile total = zeros<f32>({16, 16}), at = reshape(arange(256), {16, 16});
    for (Tile trip : range(1000)) {
      exit_if(trip == count);
      Tile tile = load(in + trip * 256 + at);
      total = dot(tile, tile, total);
      store(out, {0, 0}, total);
    }
  }).launch(stream, 1, {.stages = 4}, x, y, 2);
  CHECK(download(y) == Values(256, 32));
}

DEVICE_TEST_CASE("a mask with no lower bound reaches before its start", "[ports]") {
  const Tensor x = upload(stream, DType::f32, iota(64)), y = poisoned(stream, DType::f32, {16});
  Kernel("before", [](const Ptr<f32>& in, const Ptr<f32>& out, const Scalar<i32>& start) {
    Tile i = start + arange(16);
    store(out + arange(16), load(in + 32 + i, i < 2, -1));
  }).launch(stream, 1, x, y, -4);
  CHECK(download(y) == Values{28, 29, 30, 31, 32, 33, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1});
}

TEST_CASE("a stride compiles for 1, for multiples of 16 and for the rest", "[ports]") {
  const Kernel spread("spread", [](const Ptr<i32>& out, const Stride& stride) {
    store(out + arange(4) * stride, 1);
  });
  const i64 before = jit_statistics().traced;
  for (const int stride : {1, 16, 32, 3, 2, 1}) {
    const Tensor out = Tensor::zeros({}, DType::i32, {128});
    spread.launch({}, 1, out, stride);
    CHECK(download(out)[3 * stride] == 1);
  }
  CHECK(jit_statistics().traced - before == 3);
}

DEVICE_TEST_CASE("a promise widens accesses, and a broken one fails the launch", "[ports]") {
  if (!in_own_process())
    return;
  const Kernel copy("copy", [](const Ptr<f32>& in, const Ptr<f32>& out, const Scalar<i32>& start) {
    store(out + arange(512), load(in + multiple_of(start, 4) + arange(512)));
  });
  const Tensor x = upload(stream, DType::f32, iota(600)), y = poisoned(stream, DType::f32, {512});
  copy.launch(stream, 1, x, y, 8);
  CHECK(download(y) == iota(512, 8));
  if (!device.is_cpu())
    CHECK_THAT(latest_ptx(), Contains("ld.global.v") && !Contains("ld.global.b32"));
  CHECK_THROWS_AS((copy.launch(stream, 1, x, y, 6), stream.synchronize()), DeviceError);
}

DEVICE_TEST_CASE("a lock and a count of arrivals order plain accesses", "[ports]") {
  constexpr i64 programs = 300;
  const Tensor state = Tensor::zeros(stream, DType::i32, {2}),
               sums = Tensor::zeros(stream, DType::i32, {2, 256});
  Kernel("locked", [](const Ptr<i32>& flags, const Ptr<i32>& out) {
    while_([&] { return atomic_cas(flags, 0, 1) != 0; }, [] {});
    store(out + arange(256), flip(load(out + arange(256)), 0) + 1);
    atomic_exchange(flags, 0);
    if_(atomic_add(flags + 1, 1) == programs - 1,
        [&] { store(out + 256 + arange(256), load(out + arange(256))); });
  }).launch(stream, programs, state, sums);
  CHECK(download(sums) == Values(512, programs));
}

TEST_CASE("relaxed atomics lose no update, on any threads", "[ports]") {
  if (!in_own_process())
    return;
  constexpr i64 bins = 6000, n = 1 << 16, rounds = 20;
  const Kernel count("count", [](const Ptr<>& out, const Ptr<i32>& peaks) {
    Tile i = program_id(0) * 256 + arange(256);
    atomic_add(out + 1 + i % bins, 1, i % 7 != 0);
    atomic_max(peaks + i % 4, i);
  });
  const Tensor peaks = Tensor::zeros({}, DType::i32, {4});
  for (const auto& [threads, launchers] : {std::pair(1, 1), {2, 1}, {1, 2}, {2, 2}})
    for (const DType dtype : {DType::i32, DType::f32, DType::u64}) {
      set_cpu_threads(threads);
      const Tensor out = Tensor::zeros({}, dtype, {bins + 1});
      const auto work = [&] {
        for (int round = 0; round < rounds; ++round)
          count.launch({}, n / 256, out, peaks);
      };
      const auto other =
          std::async(launchers > 1 ? std::launch::async : std::launch::deferred, work);
      work();
      if (launchers > 1)
        other.wait();
      Values expected(bins + 1);
      for (i64 i = 0; i < n; ++i)
        expected[1 + i % bins] += i % 7 != 0 ? rounds * launchers : 0;
      CHECK(download(out) == expected);
    }
  CHECK(download(peaks) == iota(4, n - 4));
}

DEVICE_TEST_CASE("a sort of many keys, with any number of warps", "[ports]") {
  Values keys = random_values(DType::f32, 2048, 1), expected = keys;
  std::ranges::sort(expected);
  for (const int warps : {2, 16}) {
    const Tensor x = upload(stream, DType::f32, keys);
    Kernel("sort", [](const Dense<f32>& values) {
      store(values, {0}, sort(load(values, {0}, {2048}), 0));
    }).launch(stream, 1, {.warps = warps}, x);
    CHECK(download(x) == expected);
  }
}

TEST_CASE("misuse of the rearranging functions names its cause", "[ports]") {
  const auto refusal = [](const std::function<Tile()>& body) { return result_of({}, 1, body); };
  CHECK_THROWS_WITH(refusal([] { return topk(arange(8), 3); }),
                    Contains("power of two up to 8, but has 3"));
  CHECK_THROWS_WITH(refusal([] { return concat(arange(8), arange(4), 0); }),
                    Contains("[8] and [4]"));
  CHECK_THROWS_WITH(refusal([] { return split(arange(4))[0]; }),
                    Contains("size 2, but has i32[4]"));
  CHECK_THROWS_WITH(refusal([] { return gather(arange(4), zeros<f32>({4}), 0); }),
                    Contains("integer indices"));
  CHECK_THROWS_WITH(refusal([] { return histogram(arange(4), 5); }), Contains("powers of two"));
  CHECK_THROWS_WITH(refusal([] { return sort(zeros<u8>({4}), 1); }), Contains("no axis 1"));
  CHECK_THROWS_WITH(refusal([] { return multiple_of(arange(4), 3); }), Contains("power of two"));
}

TEST_CASE("a carried value that changes its type names both lines", "[ports]") {
  const int line = __LINE__;
  const auto changes = [] {
    Tile total = zeros<u8>({4});
    for (Tile i : range(4))
      for (Tile j : range(i))
        total = total + j;
    return total;
  };
  const auto at = [&](int further) {
    return std::string(__FILE__) + ":" + std::to_string(line + further);
  };
  CHECK_THROWS_WITH(result_of({}, 1, changes), Contains("u8[4] before") &&
                                                   Contains("made at " + at(2)) &&
                                                   Contains("became i64[4] at " + at(5)));
}

DEVICE_TEST_CASE("numbers of every type reach a kernel whole", "[ports]") {
  const Tensor wide = poisoned(stream, DType::f64, {3}),
               whole = Tensor::zeros(stream, DType::u64, {2});
  const Kernel numbers("numbers", [](const Ptr<f64>& reals, const Ptr<u64>& integers,
                                     const OptionalPtr<f64>& absent, const Scalar<f64>& real,
                                     const Scalar<u64>& large, const Scalar<f8e4m3>& small) {
    store(absent ? *absent : reals, real * 0.1);
    store(reals + 1, large);
    store(reals + 2, small);
    store(integers, large / 3);
    store(integers + 1, large > 0x8000000000000000ULL);
  });
  numbers.launch(stream, 1, wide, whole, std::nullopt, 1e300, ~u64{0}, 448);
  CHECK(download(wide) == Values{1e300 * 0.1, 0x1p64, 448});
  CHECK(whole.to_vector<u64>() == std::vector<u64>{0x5555555555555555, 1});
  CHECK_THROWS_WITH(numbers.launch(stream, 1, wide, whole, std::nullopt, 1, -1, 1),
                    Contains("-1 does not fit u64"));
  CHECK_THROWS_WITH(numbers.launch(stream, 1, wide, whole, std::nullopt, 1, 1, 500),
                    Contains("500 does not fit f8e4m3"));
}

DEVICE_TEST_CASE("the host rounds to 8-bit floats as kernels do", "[ports]") {
  Values inputs;
  for (int bits = 0; bits < 1 << 16; bits += 16)
    inputs.push_back(static_cast<float>(std::bit_cast<f16>(static_cast<u16>(bits))));
  for (const DType dtype : {DType::f8e4m3, DType::f8e5m2}) {
    const Values rounded = applied(stream, inputs, DType::f32, DType::f32,
                                   [&](const Tile& x) { return cast(x, dtype); });
    CHECK(relative_error(rounded, download(upload({}, dtype, inputs))) == 0);
  }
}

DEVICE_TEST_CASE("a mask that wraps around hides what it says, and stores keep their order",
                 "[ports]") {
  const Tensor x = Tensor::full(stream, DType::f32, {32}, 1),
               y = Tensor::zeros(stream, DType::f32, {32});
  Kernel("wraps", [](const Ptr<>& in, const Ptr<>& out, const Scalar<i32>& n) {
    Tile j = n + arange(32);
    store(out, sum(load(in + (j - n), j >= 0)));
  }).launch(stream, 1, x, y, INT32_MAX - 7);
  CHECK(download(y)[0] == 8);

  Kernel("meets", [](const Ptr<>& out) {
    Tile at = expand_dims(arange(2), 1) * 15 + 2 * arange(8);
    store(out + at, 1);
    store(out + at + 1, 2);
  }).launch(stream, 1, y);
  CHECK(download(y)[15] == 2);
}

DEVICE_TEST_CASE("offsets from an address do not wrap at 32 bits", "[ports]") {
  // The address is 2^32 bytes before the tensor.
  const Tensor x = Tensor::full(stream, DType::u8, {16}, 7),
               y = Tensor::zeros(stream, DType::u8, {16});
  Kernel("far", [](const Ptr<u64>& table, const Ptr<u8>& out, const Scalar<i32>& root) {
    store(out + arange(16),
          load(pointer_at<u8>(load(table) - (u64{1} << 32)) + root * root + arange(16)));
  }).launch(stream, 1, address_table(stream, {x}), y, 65536);
  CHECK(download(y) == Values(16, 7));
}
