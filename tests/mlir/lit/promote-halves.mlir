// RUN: serra-opt %s --tile-promote-halves | FileCheck %s --check-prefixes=CHECK,KEEP
// RUN: serra-opt %s --tile-promote-halves=dots=true | FileCheck %s --check-prefixes=CHECK,WIDEN

// CHECK-LABEL: @arithmetic
// CHECK: arith.extf
// CHECK: %[[SUM:.*]] = arith.addf {{.*}} : f32
// CHECK: %[[ROUNDED:.*]] = arith.truncf %[[SUM]] : f32 to bf16
// CHECK: arith.select %arg1, %[[ROUNDED]], %arg0 : bf16
func.func @arithmetic(%x: bf16, %c: i1) -> bf16 {
  %0 = arith.addf %x, %x : bf16
  %1 = arith.select %c, %0, %x : bf16
  return %1 : bf16
}

// CHECK-LABEL: @dot
// KEEP: tile.dot {{.*}} : tensor<4x4xf16>, tensor<4x4xf16>
// WIDEN: tile.transpose {{.*}} -> tensor<4x4xf32>
// WIDEN: tile.dot {{.*}} : tensor<4x4xf32>, tensor<4x4xf32>
func.func @dot(%a: tensor<4x4xf16>, %c: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %t = tile.transpose %a [1, 0] : tensor<4x4xf16> -> tensor<4x4xf16>
  %0 = tile.dot %a, %t, %c : tensor<4x4xf16>, tensor<4x4xf16> -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}
