#include "jit/lib/autotune/difference.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace serra::jit {
namespace {

template <class T>
double widened(T value) {
  if constexpr (std::is_class_v<T>)
    return static_cast<float>(value);
  else
    return value;
}

template <class T>
std::span<const T> elements(const Tensor& tensor) {
  return {static_cast<const T*>(tensor.data()), static_cast<std::size_t>(tensor.numel())};
}

/// The size that errors are measured against: the largest, but a few huge values, such as those of
/// a mask, must not excuse errors in all the others.
template <class T>
double typical_size(std::span<const T> values) {
  constexpr std::size_t most_samples = 1 << 16;
  constexpr double spread = 256;
  std::vector<double> sizes;
  for (std::size_t i = 0; i < values.size(); i += values.size() / most_samples | 1)
    if (const double size = std::abs(widened(values[i])); std::isnormal(size))
      sizes.push_back(size);
  if (sizes.empty())
    return 0;
  const auto quartile = sizes.begin() + std::ssize(sizes) / 4;
  std::ranges::nth_element(sizes, quartile);
  return std::min(std::ranges::max(sizes), spread * *quartile);
}

/// The position of the first difference, or the number of elements.
template <class T>
i64 compare_floats(const Tensor& actual, const Tensor& expected, double tolerance) {
  const double scale = typical_size(elements<T>(expected));
  const auto close = [&](T left, T right) {
    const auto a = widened(left), b = widened(right);
    if (!std::isfinite(b))
      return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= tolerance * std::max(scale, std::abs(b));
  };
  const auto found = elements<T>(actual);
  return std::ranges::mismatch(found, elements<T>(expected), close).in1 - found.begin();
}

} // namespace

std::string find_difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  const DType dtype = actual.dtype();
  const i64 bytes = actual.numel() * size_of(dtype);
  const auto* left = static_cast<const char*>(actual.data());
  const auto* right = static_cast<const char*>(expected.data());
  if (bytes == 0 || std::memcmp(left, right, bytes) == 0)
    return "";
  const i64 position =
      dtype == DType::f32   ? compare_floats<f32>(actual, expected, tolerance)
      : dtype == DType::f64 ? compare_floats<f64>(actual, expected, tolerance)
      // Any difference in a sum may move an 8-bit float by its whole last place.
      : dtype == DType::f8e4m3 ? compare_floats<f8e4m3>(actual, expected, 0.125)
      : dtype == DType::f8e5m2 ? compare_floats<f8e5m2>(actual, expected, 0.25)
      : dtype == DType::f16    ? compare_floats<f16>(actual, expected, tolerance)
      : dtype == DType::bf16
          ? compare_floats<bf16>(actual, expected, tolerance)
          : (std::mismatch(left, left + bytes, right).first - left) / size_of(dtype);
  if (position == actual.numel())
    return "";
  const auto at = [&](const Tensor& tensor) {
    return tensor.as_strided({1}, {1}, position).to_doubles()[0];
  };
  return fmt::format("element {} of the {}{} is {}, but the default makes it {}", position,
                     to_string(dtype), to_string(actual.shape()), at(actual), at(expected));
}

} // namespace serra::jit
