// Rewrites that look as if they apply, and would change what a graph does.
// RUN: serra-opt %s --split-input-file --graph-pipeline | FileCheck %s

// A constant's row at a dynamic position is not a constant.
// CHECK-LABEL: graph.input "positions"
// CHECK-NOT: graph.precompute
// CHECK: graph.slice
graph.model version 1 {
  graph.dim "L" from 1 to 7
  %x = graph.input "positions" : f32[L, 2]
  %w = graph.constant "w" : f32[8, 2]
  %row = graph.slice %w axis 0 from L to L + 1 : f32[8, 2] -> f32[1, 2]
  %y = graph.map "add(x0, x1)" %x, %row : f32[L, 2], f32[1, 2] -> f32[L, 2]
  graph.output "y" %y : f32[L, 2]
}

// -----

// The softmax has offsets of its own, which only it would check.
// CHECK-LABEL: graph.input "queries"
// CHECK-NOT: jagged_attention
// CHECK: sll_jagged2_softmax
graph.model version 1 {
  %q = graph.input "queries" : f32[5, 8]
  %o = graph.input "o" divides 5 : i64[3]
  %other = graph.input "other" : i64[3]
  %l = graph.input "l" : i64[2]
  %a = graph.input "a" : i64[2]
  %z = graph.input "z" : i64[3]
  %s = graph.call "sll_jagged_jagged_bmm_jagged_out"(x = %q, y = %q, x_lengths = %l, x_offsets = %o,
      y_lengths = %l, y_offsets = %o, z_lengths = %a, z_offsets = %z, max_seq_len = 4,
      allow_tf32 = false)
      : f32[5, 8], f32[5, 8], i64[2], i64[3], i64[2], i64[3], i64[2], i64[3] -> f32[13]
  %p = graph.call "sll_jagged2_softmax"(x = %s, offsets = %other, offsets_total = %z,
      max_seq_len = 4, transpose = false) : f32[13], i64[3], i64[3] -> f32[13]
  %y = graph.call "sll_array_jagged_bmm_jagged_out"(x = %p, y = %q, x_lengths = %a, x_offsets = %z,
      y_lengths = %l, y_offsets = %o, z_lengths = %l, z_offsets = %o, max_seq_len = 4,
      allow_tf32 = false)
      : f32[13], f32[5, 8], i64[2], i64[3], i64[2], i64[3], i64[2], i64[3] -> f32[5, 8]
  graph.output "y" %y : f32[5, 8]
}
