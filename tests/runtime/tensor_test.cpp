#include "serra/runtime/error.h"
#include "tests/support/devices.h"
#include "tests/support/tensors.h"

#include <cmath>
#include <random>
#include <set>

namespace serra::test {
namespace {

/// The distance of each element from the first, in row-major order.
std::vector<i64> positions(const Tensor& tensor) {
  std::vector<i64> result(tensor.numel());
  for (i64 index = 0; index < tensor.numel(); ++index) {
    i64 rest = index;
    for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
      result[index] += rest % tensor.size(axis) * tensor.stride(axis);
      rest /= tensor.size(axis);
    }
  }
  return result;
}

} // namespace

DEVICE_TEST_CASE("values of every dtype come back as they went", "[tensor]") {
  const DType dtype = GENERATE(DType::boolean, DType::i8, DType::i16, DType::i32, DType::i64,
                               DType::f16, DType::bf16, DType::f32);
  const Values values = random_values(dtype, 30, 1, -100, 100);
  CHECK(download(upload(stream, dtype, {5, 6}, values)) == values);
  CHECK(download(Tensor::full(stream, dtype, {3}, 1)) == Values{1, 1, 1});
  CHECK(download(Tensor::zeros(stream, dtype, {})) == Values{0});
  CHECK(download(Tensor::zeros(stream, dtype, {3, 0})).empty());
}

DEVICE_TEST_CASE("typed vectors keep every bit", "[tensor]") {
  const std::vector<i64> wide{(i64{1} << 62) + 1, -1};
  CHECK(Tensor::from_vector(stream, wide).to_vector<i64>() == wide);
  const std::vector<bool> flags{true, false, true};
  CHECK(Tensor::from_vector(stream, flags).to_vector<bool>() == flags);
  CHECK_THROWS_WITH(Tensor::from_vector(stream, wide).to_vector<f32>(), says("as f32"));
}

TEST_CASE("narrow floats round once, to nearest even", "[tensor]") {
  const double tiny = std::ldexp(1, -40);
  CHECK(download(upload({}, DType::bf16, {257, 259, 257 + tiny})) == Values{256, 260, 258});
  CHECK(download(upload({}, DType::f16, {2049, 2049 + tiny, 65520})) ==
        Values{2048, 2050, INFINITY});
  CHECK(std::isnan(static_cast<float>(bf16(NAN))));
  CHECK_THROWS_WITH(upload({}, DType::i8, {128}), says("i8 cannot hold the value 128"));
  CHECK_THROWS_WITH(upload({}, DType::i32, {0.5}), says("cannot hold the value 0.5"));
}

DEVICE_TEST_CASE("views read and write the elements that they name", "[tensor]") {
  const Tensor matrix = upload(stream, DType::f16, {3, 4}, iota(12));
  CHECK(download(matrix.slice(1, 1, 4, 2)) == Values{1, 3, 5, 7, 9, 11});
  CHECK(download(matrix.transpose(0, 1).select(0, 2)) == Values{2, 6, 10});
  CHECK(download(matrix.reshape({-1, 6}).slice(1, 5, 6)) == Values{5, 11});
  CHECK(download(matrix.select(1, 0).unsqueeze(1).expand({3, 2})) == Values{0, 0, 4, 4, 8, 8});

  copy(stream, matrix.slice(1, 0, 2), matrix.slice(1, 2, 4));
  CHECK(download(matrix) == Values{2, 3, 2, 3, 6, 7, 6, 7, 10, 11, 10, 11});
  copy(stream, matrix.select(1, 1), upload({}, DType::f16, {-1}).expand({3}));
  CHECK(download(matrix.to(Stream())) == Values{2, -1, 2, 3, 6, -1, 6, 7, 10, -1, 10, 11});
}

SIM_TEST_CASE("a tensor moves from one GPU to another", "[tensor]") {
  const Device other = Device::sim(1 - device.index());
  const Tensor moved = upload(stream, DType::i32, {2, 2}, iota(4)).transpose(0, 1).to(other);
  CHECK(moved.device() == other);
  CHECK(download(moved) == Values{0, 2, 1, 3});
}

TEST_CASE("a placeholder has a layout and no memory", "[tensor]") {
  const Tensor view =
      Tensor::placeholder(Device::cuda(9), DType::bf16, {1 << 20, 4096}).slice(1, 0, 4096, 2);
  CHECK(view.is_placeholder());
  CHECK(view.numel() == i64{1} << 31);
  CHECK(view.strides() == Dims{4096, 2});
  CHECK_THROWS_WITH(view.to_doubles(), says("is a placeholder"));
}

TEST_CASE("misuse of a tensor names the cause", "[tensor]") {
  const Tensor matrix = Tensor::zeros({}, DType::f32, {3, 4});
  CHECK_THROWS_AS(matrix.size(2), ArgumentError);
  CHECK_THROWS_WITH(Tensor::empty({}, DType::f32, {2, -1}), says("negative size"));
  CHECK_THROWS_WITH(Tensor::empty({}, DType::f32, {i64{1} << 40, 1 << 30}), says("overflows"));
  CHECK_THROWS_WITH(Dims({1, 1, 1, 1, 1, 1, 1, 1, 1}), says("at most 8 axes"));
  CHECK_THROWS_WITH(upload({}, DType::f32, {3}, {1, 2}), says("3 elements, but 2 values"));
  CHECK_THROWS_WITH(matrix.slice(0, 2, 4), says("2 to 4 from axis 0 of f32[3, 4] on cpu"));
  CHECK_THROWS_WITH(matrix.reshape({5, -1}), says("of 12 elements, to [5, -1]"));
  CHECK_THROWS_WITH(matrix.transpose(0, 1).reshape({12}), says("without a copy"));
  CHECK_THROWS_WITH(matrix.as_strided({3, 4}, {4, 1}, 1), says("leaves the 48 bytes"));
  CHECK_THROWS_WITH(matrix.expand({6, 4}), says("cannot expand"));
  CHECK_THROWS_WITH(copy({}, matrix, matrix), says("they overlap"));
  CHECK_THROWS_WITH(copy({}, matrix, matrix.select(0, 0)), says("shapes must match"));
  CHECK_THROWS_WITH(Tensor::wrap({}, static_cast<char*>(matrix.data()) + 2, DType::f32, {1}),
                    says("aligned to 4 bytes"));
}

TEST_CASE("overlap and reshape agree with brute force", "[tensor]") {
  const Tensor base = Tensor::empty({}, DType::i16, {256});
  std::mt19937 random(1);
  const auto below = [&](unsigned bound) { return static_cast<i64>(random() % bound); };
  const auto view = [&](i64 start) {
    return base.as_strided({1 + below(4), 1 + below(3), 1 + below(4)},
                           {below(25), below(9), below(4)}, start);
  };
  int reshaped = 0;
  for (int round = 0; round < 2000; ++round) {
    const i64 start = below(40);
    const Tensor a = view(0);
    const Tensor b = view(start);
    const std::vector<i64> in_a = positions(a);
    const std::set<i64> distinct(in_a.begin(), in_a.end());
    const bool shared = std::ranges::any_of(
        positions(b), [&](i64 position) { return distinct.contains(start + position); });
    REQUIRE(overlaps(a, b) == shared);
    REQUIRE((overlaps_itself(a) || distinct.size() == in_a.size()));
    try {
      const Tensor merged = a.reshape({a.size(0), -1});
      REQUIRE(positions(merged) == in_a);
      ++reshaped;
    } catch (const ArgumentError&) {
      REQUIRE(a.stride(1) != a.stride(2) * a.size(2));
    }
  }
  CHECK(reshaped > 500);
}

} // namespace serra::test
