// The operators' kernels. Their checks and launches are apart from them, and use none of the DSL.
#pragma once

#include "serra/jit/kernel.h"

namespace serra::ops {

/// (q, k, v, out, bound, use_mask, BM, BN, BD, wide), over (jagged_grid(q, BM), ceil(D / BD)).
/// `wide` says that D may exceed BD.
const Kernel& attention_kernel();

/// (a, b, out, BM, BN, BK), over (ceil(M / BM), ceil(N / BN)).
const Kernel& matmul_kernel();

/// (x, out, bound, BM, BD), over (B + 1, ceil(D / BD)).
const Kernel& softmax_kernel();

} // namespace serra::ops
