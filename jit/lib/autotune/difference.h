// Whether a candidate's output is the default's.
#pragma once

#include "serra/runtime/tensor.h"

namespace serra::jit {

/// Of two contiguous host tensors of one dtype and shape: the first difference in words, or "".
/// Integers, infinities and NaNs must match, and other floats may be `tolerance` times the largest
/// finite `expected` apart.
std::string find_difference(const Tensor& actual, const Tensor& expected, double tolerance);

} // namespace serra::jit
