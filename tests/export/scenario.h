// What one test program exports, and another runs with no compiler.
//
// The files in released/ were made from it by earlier releases. Add to it, but change nothing.
#pragma once

#include "serra/ops/programmable_attention.h"
#include "tests/ops/problems.h"

namespace serra::test::scenario {

/// Names the file, for both programs.
inline constexpr const char* file_variable = "SERRA_TEST_EXPORT";
/// The exporting program's targets, with commas between.
inline constexpr const char* targets_variable = "SERRA_TEST_TARGETS";

/// The jagged operators are exported for CPUs, at these widths and an odd bound.
inline Sizes jagged_sizes(Lengths lengths, i64 bound) {
  return {std::move(lengths), bound, 8, 12};
}

/// Causal attention in f32 is exported for all targets: as it is in both directions, and under
/// this rule going forward, whose logits are `score * numbers[0]`. The keys' offsets are i32.
inline constexpr i64 attention_width = 16;
inline AttentionRule rule_outline() {
  return {.name = "tempered", .numbers = 1};
}

// For CPUs, in f32: matmul of odd sizes, group_norm of 4 channels in 2 groups, and both passes of
// embedding tables of width 8 with the default options and i64 indices.
//
// Also for all targets: the kernel "axpy" (x, y, a, block), which sets y += a x in blocks of 64;
// and the model "small", whose output "y" is relu(x · w) padded to [B, 4, 3], for a jagged input
// "x" of [S, 2] and w = [[1, 2, 3], [-1, 0, 1]].

} // namespace serra::test::scenario
