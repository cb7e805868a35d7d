#include "tools/serra/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace serra::cli {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

std::string describe(const Dims& shape, std::int64_t index, auto actual, auto expected) {
  Dims position = shape;
  for (int axis = shape.size() - 1; axis >= 0; index /= shape[axis--])
    position[axis] = index % shape[axis];
  return fmt::format("{} is {}, but should be {}", to_string(position), actual, expected);
}

/// A double cannot hold every i64.
Comparison compare_wide(const Tensor& actual, const Tensor& expected) {
  const auto got = actual.to_vector<i64>();
  const auto wanted = expected.to_vector<i64>();
  const auto [left, right] = std::ranges::mismatch(got, wanted);
  if (left == got.end())
    return {};
  return {infinity, describe(actual.shape(), left - got.begin(), *left, *right)};
}

} // namespace

Comparison compare(std::span<const double> actual, std::span<const double> expected,
                   const Dims& shape, double tolerance) {
  double scale = 0;
  double largest = 0;
  std::size_t worst = 0;
  for (std::size_t index = 0; index < actual.size(); ++index) {
    const double got = actual[index];
    const double wanted = expected[index];
    if (std::isfinite(got) && std::isfinite(wanted)) {
      scale = std::max(scale, std::abs(wanted));
      if (std::abs(got - wanted) > largest) {
        largest = std::abs(got - wanted);
        worst = index;
      }
    } else if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
      return {infinity, describe(shape, index, got, wanted)};
    }
  }
  const double error = largest == 0 ? 0 : largest / scale;
  if (error <= tolerance)
    return {error};
  return {error, describe(shape, worst, actual[worst], expected[worst])};
}

Comparison compare(const Tensor& actual, const Tensor& expected, double tolerance) {
  const bool floating = is_floating(actual.dtype()) && is_floating(expected.dtype());
  if (actual.shape() != expected.shape() || (!floating && actual.dtype() != expected.dtype()))
    return {infinity, fmt::format("it is {}{}, but should be {}{}", to_string(actual.dtype()),
                                  to_string(actual.shape()), to_string(expected.dtype()),
                                  to_string(expected.shape()))};
  if (actual.dtype() == DType::i64)
    return compare_wide(actual, expected);
  return compare(actual.to_doubles(), expected.to_doubles(), actual.shape(),
                 floating ? tolerance : 0);
}

double tolerance_of(DType dtype, bool allow_tf32) {
  switch (dtype) {
  case DType::f32:
    return allow_tf32 ? 5e-3 : 2e-5;
  case DType::f64:
    return 1e-12;
  case DType::f16:
    return 5e-3;
  case DType::bf16:
    return 4e-2;
  default:
    return 0;
  }
}

} // namespace serra::cli
