// Lesson 6: running the compiler's passes by hand.
//
// `Kernel::ir` and `serra run --dump` give a kernel as text like that below. `serra-opt` runs any
// pass or pipeline on it. Each RUN line is a command to try, with this file as %s; FileCheck then
// looks in its output for the lines that follow.

// A pass alone. The load wants 16 bytes for each thread, and the rest follows its layout.
// RUN: serra-opt %s --tile-assign-layouts | FileCheck %s --check-prefix=LAYOUT
// LAYOUT: #tile.layout<slots [1, 2, 512] lanes [4, 8, 16, 32, 64] warps [128, 256]>

// A pipeline of your own, in MLIR's notation. With AVX, one vector spans four registers.
// RUN: serra-opt %s --pass-pipeline='builtin.module(func.func(cse, tile-hoist-scalars), \
// RUN:   tile-lower-to-vectors{features=+avx})' | FileCheck %s --check-prefix=VECTORS
// VECTORS: arith.addf {{.*}} : vector<32xf32>

// All the way to PTX. Add --mlir-print-ir-after-all to see each step.
// RUN: serra-opt %s --tile-gpu-pipeline --tile-emit-ptx -o /dev/null \
// RUN:   | FileCheck %s --check-prefix=PTX
// PTX: ld.global.v4.b32
// PTX: add.f32
// PTX: st.global.v4.b32

func.func @twice(%x: !tile.ptr<f32> {tile.divisibility = 16 : i32}, %n: i64) {
  %one = arith.constant 1 : i64
  %block = arith.constant 1024 : i64
  %zero = arith.constant 0.0 : f32
  %program = tile.program_id 0
  %start = arith.muli %program, %block : i64
  %tile = tile.load %x[%start] shape [%n] strides [%one] fill %zero : tensor<1024xf32>
  %sum = arith.addf %tile, %tile : tensor<1024xf32>
  tile.store %x[%start] shape [%n] strides [%one], %sum : tensor<1024xf32>
  return
}
