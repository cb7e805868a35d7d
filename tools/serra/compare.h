// Whether a result is close enough to what was expected.
#pragma once

#include "serra/runtime/tensor.h"

#include <span>

namespace serra::cli {

struct Comparison {
  bool passed() const { return problem.empty(); }

  /// max |actual - expected| over the largest finite |expected|. Infinite for any mismatch that
  /// is not one of rounding.
  double error = 0;
  /// The worst position and both its values; empty if there is no mismatch.
  std::string problem;
};

/// Shapes, integers, infinities and NaNs must match exactly. Floating dtypes may differ.
Comparison compare(const Tensor& actual, const Tensor& expected, double tolerance);
/// The same for two lists of one length, which are the elements of `shape` in row-major order.
Comparison compare(std::span<const double> actual, std::span<const double> expected,
                   const Dims& shape, double tolerance);

/// The most error that an operator may have with inputs of `dtype`.
double tolerance_of(DType dtype, bool allow_tf32);

} // namespace serra::cli
