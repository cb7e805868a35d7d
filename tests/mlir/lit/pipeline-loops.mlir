// RUN: serra-opt %s --tile-pipeline-loops=stages=3 | FileCheck %s

// Only a loop whose tokens stay within a block is pipelined.

#layout = #tile.layout<slots [1, 2] lanes [4, 8, 16, 32, 64] warps [128, 256]>
!rows = tensor<8x64xi32, #layout>
!buffer = !tile.shared<1 x tensor<8x64xi32>, #tile.layout<slots [1, 2, 4, 8, 16, 32, 64, 128, 256]>>

// CHECK-LABEL: @loops
// CHECK: tile.alloc {{.*}} !tile.shared<3 x
// CHECK: scf.for
// CHECK: scf.for
// CHECK-NEXT: tile.alloc {{.*}} !tile.shared<1 x
// CHECK: scf.for
// CHECK-NEXT: tile.alloc {{.*}} !tile.shared<1 x
func.func @loops(%x: !tile.ptr<i32>, %rows: i64, %condition: i1) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %width = arith.constant 64 : i64
  %stage = arith.constant 0 : i32
  scf.for %i = %zero to %rows step %one : i64 {
    %buffer = tile.alloc 2048 align 16 : !buffer
    tile.async_copy %x[%i, %zero] shape[%rows, %width] strides[%width, %one] to %buffer[%stage]
        as !rows : !tile.ptr<i32> -> !buffer
    %token = tile.async_commit
    tile.async_wait %token in %buffer : !buffer
  }
  scf.for %i = %zero to %rows step %one : i64 {
    %buffer = tile.alloc 2048 align 16 : !buffer
    tile.async_copy %x[%i, %zero] shape[%rows, %width] strides[%width, %one] to %buffer[%stage]
        as !rows : !tile.ptr<i32> -> !buffer
    %token = tile.async_commit
    scf.if %condition {
      tile.async_wait %token in %buffer : !buffer
    }
  }
  %first = tile.async_commit
  %last = scf.for %i = %zero to %rows step %one iter_args(%old = %first) -> !tile.token : i64 {
    %buffer = tile.alloc 2048 align 16 : !buffer
    tile.async_copy %x[%i, %zero] shape[%rows, %width] strides[%width, %one] to %buffer[%stage]
        as !rows : !tile.ptr<i32> -> !buffer
    %token = tile.async_commit
    scf.yield %token : !tile.token
  }
  return
}
