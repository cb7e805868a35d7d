// The operators' kernels. Their checks and launches are apart from them, and use none of the DSL.
#pragma once

#include "serra/jit/kernel.h"

#include <bit>

namespace serra::ops {

/// The one kernel of `body`. It is never destroyed, so the destructors of globals may launch it.
template <auto body>
const Kernel& lasting_kernel(const char* name, SourceLocation where = SourceLocation::current()) {
  static const auto* kernel = new Kernel(name, body, where);
  return *kernel;
}

/// A kernel that writes a run of blocks has one program for this many of their elements, so its
/// grid follows their true sizes, though the host knows only their total.
inline constexpr i64 block_share = 4096;
inline i64 block_grid(const JaggedTensor& blocks) {
  return jagged_grid(blocks, block_share);
}

// The products take BM, BN and BK last.

/// (a, b, out), over (ceil(M / BM), ceil(N / BN)).
const Kernel& matmul_kernel();
/// (jagged a, dense b, out, bound), over (jagged_grid(a, BM), ceil(N / BN)).
const Kernel& jagged_dense_product_kernel();
/// (jagged a, b, out, bound, schedule), over (B, ceil(M / BM), ceil(N / BN)).
const Kernel& jagged_jagged_product_kernel();
/// (blocks a, jagged b, jagged out, bound, schedule, transposed), over
/// (jagged_grid(out, BM), ceil(N / BN)).
const Kernel& array_product_kernel();
/// (jagged a, jagged b, blocks out, bound), over block_grid(out).
const Kernel& block_product_kernel();

// The softmaxes take (inputs, jagged out, bound, ...). The inputs are {x} for the softmax itself,
// and {its output, that output's gradient} for its gradient.

/// (..., schedule, BM, BD), over (B + 1, ceil(D / BD)).
const Kernel& softmax_kernel();
/// (..., axis, BM, BN), over block_grid(out).
const Kernel& block_softmax_kernel();

// Those that move or combine rows take BM and BD last.

/// (jagged out, {x} or {}, {padded} or {}), over (jagged_grid(out, BM), ceil(D / BD)).
const Kernel& add_rows_kernel();
/// (jagged x, out, padding), over (ceil(D / BD), ceil(N / BM), B).
const Kernel& pad_rows_kernel();

// Those that move or combine blocks take BM and BN last.

/// (blocks x, out, padding), over (ceil(N / BN), ceil(N / BM), B).
const Kernel& pad_blocks_kernel();
/// (padded, blocks out), over block_grid(out).
const Kernel& unpad_blocks_kernel();
/// (x, y, blocks out, bound), over block_grid(out).
const Kernel& scale_blocks_kernel();
/// (jagged a, blocks out, bound), over block_grid(out).
const Kernel& differences_kernel();

/// How a padding value is passed. No one scalar type holds both every i64 and every f32.
inline i64 encode_padding(DType dtype, double value) {
  return is_floating(dtype) ? std::bit_cast<i32>(static_cast<f32>(value)) : static_cast<i64>(value);
}

/// (heads, jagged tails, out, out_offsets, bound, BM), over jagged_grid(tails, BM).
const Kernel& prepend_kernel();

/// (lengths, sums, chunk, BM), over the chunks.
const Kernel& chunk_sums_kernel();
/// (lengths, sums, offsets, chunk, BM), over the chunks. The last chunk's sum is not needed.
const Kernel& running_sum_kernel();

/// A segment is long if it has more than this many times the mean of the rows.
inline constexpr i64 long_factor = 4;
/// (jagged tiled, jagged walked, contiguous schedule, BM), as one program.
const Kernel& long_first_kernel();

} // namespace serra::ops
