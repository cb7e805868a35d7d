#include "jit/lib/autotune/difference.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace serra::jit {
namespace {

template <class T>
std::span<const T> elements(const Tensor& tensor) {
  return {static_cast<const T*>(tensor.data()), static_cast<std::size_t>(tensor.numel())};
}

/// The position of the first difference, or the number of elements.
template <class T>
i64 compare_floats(const Tensor& actual, const Tensor& expected, double tolerance) {
  float scale = 0;
  for (const T value : elements<T>(expected))
    if (const float size = std::abs(static_cast<float>(value)); std::isfinite(size))
      scale = std::max(scale, size);
  const auto close = [&](T left, T right) {
    const auto a = static_cast<float>(left), b = static_cast<float>(right);
    return a == b || std::abs(a - b) <= tolerance * scale || (std::isnan(a) && std::isnan(b));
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
      : dtype == DType::f16 ? compare_floats<f16>(actual, expected, tolerance)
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
