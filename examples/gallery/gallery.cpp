#include "gallery.h"

#include <cstdio>
#include <random>

namespace gallery {

Tensor random_tensor(const Stream& stream, DType dtype, const Dims& shape, unsigned seed,
                     double low, double high) {
  std::mt19937 engine(seed);
  Numbers values(Tensor::placeholder(stream.device(), dtype, shape).numel());
  for (double& value : values) {
    value = std::uniform_real_distribution(low, high)(engine);
    value = is_floating(dtype) ? value : std::floor(value);
  }
  return Tensor::from_doubles(stream, dtype, shape, values);
}

bool is_close(const Tensor& result, const Numbers& expected, double tolerance) {
  const Numbers actual = result.to_doubles();
  for (std::size_t i = 0; i < actual.size(); ++i)
    if (!(std::abs(actual[i] - expected.at(i)) <= tolerance)) {
      std::printf("element %zu is %g, not %g\n", i, actual[i], expected[i]);
      return false;
    }
  return actual.size() == expected.size();
}

Numbers product(const Numbers& a, const Numbers& b, i64 m, i64 n, i64 k) {
  Numbers c(m * n);
  for (i64 i = 0; i < m * n; ++i)
    for (i64 p = 0; p < k; ++p)
      c[i] += a[i / n * k + p] * b[p * n + i % n];
  return c;
}

} // namespace gallery
