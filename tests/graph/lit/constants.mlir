// RUN: serra-opt %s --graph-pipeline | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: serra-opt %s --graph-pipeline=gpu=false | FileCheck %s --check-prefixes=CHECK,CPU

// CHECK-LABEL: graph.input "weights"
graph.model version 1 {
  graph.dim "B" from 1 to 8
  %x = graph.input "weights" : f16[B, 13]
  %y = graph.input "y" : f16[4, 13]
  %w = graph.constant "w" : f16[4, 13]
  // CHECK: graph.precompute
  // CHECK-NEXT: graph.map "mul(x0, 2)"
  %scaled = graph.map "mul(x0, 2)" %w : f16[4, 13] -> f16[4, 13]
  // A GPU's weights are padded once and for all, and x once for both gemms.
  // GPU: %[[W:.*]] = graph.precompute : f16[4, 14]
  // GPU: graph.gemm rcr %[[X:.*]], %[[W]] : f16[B, 14]
  // GPU: graph.gemm rcr %[[X]], %{{.*}} : f16[B, 14]
  // CPU: %[[W:.*]] = graph.precompute : f16[13, 4]
  // CPU: graph.gemm rrr %0, %[[W]]
  // CPU: graph.gemm rcr %0, %1
  %p = graph.gemm rcr %x, %scaled : f16[B, 13], f16[4, 13] -> f16[B, 4]
  %q = graph.gemm rcr %x, %y : f16[B, 13], f16[4, 13] -> f16[B, 4]
  graph.output "p" %p : f16[B, 4]
  graph.output "q" %q : f16[B, 4]
}

// CHECK-LABEL: graph.input "not_folded"
// CHECK-NOT: graph.precompute
graph.model version 1 {
  graph.dim "B" from 1 to 8
  %x = graph.input "not_folded" : f32[B]
  %w = graph.constant "w" : f32[8]
  %some = graph.slice %w axis 0 from 0 to B : f32[8] -> f32[B]
  %many = graph.broadcast %w : f32[8] -> f32[1000, 8]
  graph.output "some" %some : f32[B]
  graph.output "many" %many : f32[1000, 8]
}
