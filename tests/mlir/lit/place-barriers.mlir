// RUN: serra-opt %s --tile-place-barriers | FileCheck %s

!tile = tensor<32xf32, #tile.layout<slots [] lanes [1, 2, 4, 8, 16] warps []>>
!buffer = !tile.shared<1 x tensor<32xf32>, #tile.layout<slots [1, 2, 4, 8, 16]>>

// CHECK-LABEL: @shared
// CHECK: scf.for
// The trip before may still be reading.
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.shared_store
// CHECK-NEXT: tile.shared_store
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.shared_load
// CHECK-NEXT: tile.shared_load
func.func @shared(%x: !tile, %n: i64) {
  %a = tile.alloc 128 align 128 at 0 : !buffer
  %b = tile.alloc 128 align 128 at 128 : !buffer
  scf.for %i = %n to %n step %n : i64 {
    tile.shared_store %x, %a : !tile -> !buffer
    tile.shared_store %x, %b : !tile -> !buffer
    %0 = tile.shared_load %a : !buffer -> !tile
    %1 = tile.shared_load %b : !buffer -> !tile
  }
  return
}

// CHECK-LABEL: @global
// CHECK-NOT: tile.barrier
// CHECK: tile.load %arg1
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.load %arg0
func.func @global(%p: !tile.ptr<f32>, %q: !tile.ptr<f32>, %x: !tile, %n: i64, %f: f32) {
  %step = arith.constant 32 : i64
  scf.for %i = %n to %n step %step : i64 {
    tile.store %p[%i] shape [%n] strides [%n], %x : !tile
  }
  %0 = tile.load %q[%n] shape [%n] strides [%n] fill %f : !tile
  %1 = tile.load %p[%n] shape [%n] strides [%n] fill %f : !tile
  return
}
