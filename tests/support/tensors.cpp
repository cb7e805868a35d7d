#include "tests/support/tensors.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

namespace serra::test {

Tensor upload(const Stream& stream, DType dtype, const Values& values) {
  return upload(stream, dtype, {std::ssize(values)}, values);
}

Tensor upload(const Stream& stream, DType dtype, const Dims& shape, const Values& values) {
  return Tensor::from_doubles(stream, dtype, shape, values);
}

Values download(const Tensor& tensor) {
  return tensor.to_doubles();
}

Values iota(std::int64_t count, double first) {
  Values values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Values random_values(DType dtype, std::int64_t count, std::uint64_t seed, double low, double high) {
  // The standard fixes this engine's output, but not that of its distributions.
  std::mt19937_64 engine(seed);
  Values values(count);
  for (double& value : values) {
    value = low + (high - low) * std::ldexp(static_cast<double>(engine() >> 11), -53);
    if (!is_floating(dtype))
      value = dtype == DType::boolean ? std::floor(value) != 0 : std::floor(value);
  }
  return download(upload(Device::cpu(), dtype, values));
}

Tensor random_tensor(const Stream& stream, DType dtype, const Dims& shape, std::uint64_t seed,
                     double low, double high) {
  const std::int64_t count = Tensor::placeholder(Device::cpu(), dtype, shape).numel();
  return upload(stream, dtype, shape, random_values(dtype, count, seed, low, high));
}

Tensor offsets_of(const Stream& stream, const std::vector<std::int64_t>& lengths, DType dtype) {
  Values offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return upload(stream, dtype, offsets);
}

Tensor poisoned(const Stream& stream, DType dtype, const Dims& shape) {
  const double integer = dtype == DType::boolean ? 1 : -85;
  return Tensor::full(stream, dtype, shape, is_floating(dtype) ? std::nan("") : integer);
}

double relative_error(const Values& actual, const Values& expected) {
  constexpr double mismatch = std::numeric_limits<double>::infinity();
  if (actual.size() != expected.size())
    return mismatch;
  double error = 0;
  double scale = 0;
  for (std::size_t index = 0; index < actual.size(); ++index) {
    const double got = actual[index];
    const double want = expected[index];
    if (std::isfinite(got) && std::isfinite(want)) {
      error = std::max(error, std::abs(got - want));
      scale = std::max(scale, std::abs(want));
    } else if (got != want && !(std::isnan(got) && std::isnan(want))) {
      return mismatch;
    }
  }
  return error == 0 ? 0 : error / scale;
}

double tolerance(DType dtype, bool tf32) {
  if (dtype == DType::f32)
    return tf32 ? 5e-3 : 2e-5;
  if (dtype == DType::f16)
    return 5e-3;
  return dtype == DType::bf16 ? 4e-2 : 0;
}

} // namespace serra::test
