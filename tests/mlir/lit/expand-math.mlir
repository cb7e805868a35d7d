// RUN: serra-opt %s --tile-expand-math | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: serra-opt %s --tile-expand-math=gpu=true | FileCheck %s --check-prefixes=CHECK,GPU

// CHECK-LABEL: @exp
// CHECK-NOT: math.exp
// CPU: llvm.intr.fmuladd
// GPU: llvm.nvvm.ex2.approx.ftz
// CHECK: arith.mulf %{{.*}}, %arg0 fastmath<contract>
func.func @exp(%x: f32) -> f32 {
  %0 = math.exp %x : f32
  %1 = arith.mulf %0, %x : f32
  return %1 : f32
}
