// The operators' kernels. Their checks and launches are apart from them, and use none of the DSL.
#pragma once

#include "jit/lib/library_kernel.h"

#include <bit>

namespace serra::ops {

/// A kernel that writes a run of blocks has one program for this many of their elements, so its
/// grid follows their true sizes, though the host knows only their total.
inline constexpr i64 block_share = 4096;
inline i64 block_grid(const JaggedTensor& blocks) {
  return jagged_grid(blocks, block_share);
}

// The products take BM, BN and BK last.

/// (a, b, out), over (ceil(M / BM), ceil(N / BN)).
inline constinit const jit::LibraryKernel matmul_kernel("matmul");
/// (jagged a, dense b, out, bound), over (jagged_grid(a, BM), ceil(N / BN)).
inline constinit const jit::LibraryKernel jagged_dense_product_kernel("jagged_dense_bmm");
/// (jagged a, b, out, bound, schedule), over (B, ceil(M / BM), ceil(N / BN)).
inline constinit const jit::LibraryKernel jagged_jagged_product_kernel("jagged_jagged_bmm");
/// (blocks a, jagged b, jagged out, bound, schedule, transposed), over
/// (jagged_grid(out, BM), ceil(N / BN)).
inline constinit const jit::LibraryKernel array_product_kernel("array_jagged_bmm_jagged_out");
/// (jagged a, jagged b, blocks out, bound), over block_grid(out).
inline constinit const jit::LibraryKernel block_product_kernel("jagged_jagged_bmm_jagged_out");

// The softmaxes take (inputs, jagged out, bound, ...). The inputs are {x} for the softmax itself,
// and {its output, that output's gradient} for its gradient.

/// (..., schedule, BM, BD), over (B + 1, ceil(D / BD)).
inline constinit const jit::LibraryKernel softmax_kernel("jagged_softmax");
/// (..., axis, BM, BN), over block_grid(out).
inline constinit const jit::LibraryKernel block_softmax_kernel("jagged2_softmax");

// Those that move or combine rows take BM and BD last.

/// (jagged out, {x} or {}, {padded} or {}), over (jagged_grid(out, BM), ceil(D / BD)).
inline constinit const jit::LibraryKernel add_rows_kernel("add_rows");
/// (jagged x, out, padding), over (ceil(D / BD), ceil(N / BM), B).
inline constinit const jit::LibraryKernel pad_rows_kernel("pad_rows");

// Those that move or combine blocks take BM and BN last.

/// (blocks x, out, padding), over (ceil(N / BN), ceil(N / BM), B).
inline constinit const jit::LibraryKernel pad_blocks_kernel("pad_blocks");
/// (padded, blocks out), over block_grid(out).
inline constinit const jit::LibraryKernel unpad_blocks_kernel("unpad_blocks");
/// (x, y, blocks out, bound), over block_grid(out).
inline constinit const jit::LibraryKernel scale_blocks_kernel("scale_blocks");
/// (jagged a, blocks out, bound), over block_grid(out).
inline constinit const jit::LibraryKernel differences_kernel("differences");

/// How a padding value is passed. No one scalar type holds both every i64 and every f32.
inline i64 encode_padding(DType dtype, double value) {
  return is_floating(dtype) ? std::bit_cast<i32>(static_cast<f32>(value)) : static_cast<i64>(value);
}

/// (heads, jagged tails, out, out_offsets, bound, BM), over jagged_grid(tails, BM).
inline constinit const jit::LibraryKernel prepend_kernel("prepend");

/// (lengths, sums, chunk, BM), over the chunks.
inline constinit const jit::LibraryKernel chunk_sums_kernel("chunk_sums");
/// (lengths, sums, offsets, chunk, BM), over the chunks. The last chunk's sum is not needed.
inline constinit const jit::LibraryKernel running_sum_kernel("running_sum");

/// A segment is long if it has more than this many times the mean of the rows.
inline constexpr i64 long_factor = 4;
/// (jagged tiled, jagged walked, contiguous schedule, BM), as one program.
inline constinit const jit::LibraryKernel long_first_kernel("long_first");

} // namespace serra::ops
