// The operators' formulas in float64, written for clarity alone.
#pragma once

#include "tests/support/tensors.h"

namespace serra::test {

using Lengths = std::vector<std::int64_t>;

std::int64_t total(const Lengths& lengths);

/// The inputs are row-major with `width` columns. Rows that take no part give 0.
Values softmax_reference(const Values& x, const Lengths& lengths, std::int64_t width,
                         std::int64_t bound);
Values attention_reference(const Values& q, const Values& k, const Values& v,
                           const Lengths& lengths, std::int64_t width, std::int64_t bound,
                           bool use_mask);

/// [m, k] times [k, n].
Values matmul_reference(const Values& a, const Values& b, std::int64_t m, std::int64_t k,
                        std::int64_t n);

} // namespace serra::test
