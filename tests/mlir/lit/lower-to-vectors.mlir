// RUN: serra-opt %s --tile-lower-to-vectors=features=+avx512f,+avx512bw \
// RUN:   | FileCheck %s -DW=16 -DSWEEP=16
// RUN: serra-opt %s --tile-lower-to-vectors=features=+avx | FileCheck %s -DW=8 -DSWEEP=32
// RUN: serra-opt %s --tile-cpu-pipeline | FileCheck %s --check-prefix=LLVM

// An elementwise chain is one loop, with no buffer for its tiles.
// CHECK-LABEL: llvm.func @fused
// CHECK-NOT: tile.alloc 4096
// CHECK: scf.for
// CHECK: math.exp {{.*}} : vector<[[SWEEP]]xf32>
// CHECK-NOT: {{tile.alloc 4096|scf.for}}
// CHECK: llvm.return
// LLVM-NOT: {{arith\.|math\.|scf\.|tensor<}}
func.func @fused(%x: !tile.ptr<f32>, %y: !tile.ptr<f32>, %n: i64, %f: f32) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %0 = tile.load %x[%zero] shape [%n] strides [%one] fill %f : tensor<1024xf32>
  %1 = math.exp %0 : tensor<1024xf32>
  %2 = arith.mulf %1, %1 : tensor<1024xf32>
  tile.store %y[%zero] shape [%n] strides [%one], %2 : tensor<1024xf32>
  return
}

// A shift within one array must read everything before it writes.
// CHECK-LABEL: llvm.func @shift
// CHECK: tile.alloc 4096
func.func @shift(%x: !tile.ptr<f32>, %n: i64, %f: f32) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %0 = tile.load %x[%zero] shape [%n] strides [%one] fill %f : tensor<1024xf32>
  tile.store %x[%one] shape [%n] strides [%one], %0 : tensor<1024xf32>
  return
}

// A product stops at the end of the rows that are stored, and of the depth that is not zero fill.
// CHECK-LABEL: llvm.func @product
// CHECK: tile.alloc 16384
// CHECK: tile.alloc 16384
// CHECK: scf.for {{.*}} to %{{[0-9]+}} step {{.*}} iter_args({{.*}}) -> (vector<[[W]]xf32>
// CHECK: llvm.intr.fmuladd
func.func @product(%x: !tile.ptr<f32>, %y: !tile.ptr<f32>, %n: i64) {
  %i = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %f = arith.constant 0.0 : f32
  %c = arith.constant dense<0.0> : tensor<64x64xf32>
  %a = tile.load %x[%i, %i] shape [%n, %n] strides [%n, %one] fill %f : tensor<64x64xf32>
  %0 = tile.dot %a, %a, %c : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>
  tile.store %y[%i, %i] shape [%n, %n] strides [%n, %one], %0 : tensor<64x64xf32>
  return
}

// A loop over a list of rows looks ahead in the list, but only within the tensor that holds it.
// CHECK-LABEL: llvm.func @listed_rows
// CHECK: llvm.icmp "ule"
// CHECK: scf.if
// CHECK: llvm.load
// CHECK: llvm.intr.prefetch
func.func @listed_rows(%list: !tile.ptr<i64> {tile.rank = 1 : i32}, %size: i64, %stride: i64,
                       %x: !tile.ptr<f32>, %y: !tile.ptr<f32>, %n: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %yes = arith.constant true
  %fill = arith.constant 0.0 : f32
  scf.for %i = %zero to %n step %one : i64 {
    %r = tile.gather %list[%i] if %yes, %zero : i64
    %t = tile.load %x[%r, %zero] shape [%n, %n] strides [%n, %one] fill %fill : tensor<1x32xf32>
    tile.store %y[%i, %zero] shape [%n, %n] strides [%n, %one], %t : tensor<1x32xf32>
  }
  return
}

// A short row that a loop carries is on the stack, and no loop walks it, so it can be in registers.
// CHECK-LABEL: llvm.func @carried_row
// CHECK: llvm.alloca
// CHECK: scf.for
// CHECK-NOT: {{tile.alloc [0-9][0-9][0-9]|scf.for}}
// CHECK: llvm.return
func.func @carried_row(%x: !tile.ptr<f32>, %y: !tile.ptr<f32>, %n: i64, %f: f32) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %none = arith.constant dense<0.0> : tensor<1x64xf32>
  %sum = scf.for %i = %zero to %n step %one iter_args(%before = %none) -> tensor<1x64xf32> : i64 {
    %t = tile.load %x[%i, %zero] shape [%n, %n] strides [%n, %one] fill %f : tensor<1x64xf32>
    %after = arith.addf %before, %t : tensor<1x64xf32>
    scf.yield %after : tensor<1x64xf32>
  }
  tile.store %y[%zero, %zero] shape [%n, %n] strides [%n, %one], %sum : tensor<1x64xf32>
  return
}

// A product that only a difference reads is fused with it here, whatever blocks LLVM would make.
// CHECK-LABEL: llvm.func @multiply_add
// CHECK: %[[MINUS:.*]] = arith.negf
// CHECK: llvm.intr.fmuladd(%[[MINUS]],
// CHECK-NOT: arith.subf
// CHECK: llvm.return
func.func @multiply_add(%x: !tile.ptr<f32>, %y: !tile.ptr<f32>, %n: i64, %f: f32) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %0 = tile.load %x[%zero] shape [%n] strides [%one] fill %f : tensor<8xf32>
  %1 = arith.mulf %0, %0 : tensor<8xf32>
  %2 = arith.subf %0, %1 : tensor<8xf32>
  tile.store %y[%zero] shape [%n] strides [%one], %2 : tensor<8xf32>
  return
}
