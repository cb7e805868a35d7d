// Kernels of eight warps on sm_90a: their partitions, and the schedules of their consumers' loops.

// RUN: serra-opt %s --tile-assign-layouts=arch=90 --tile-stage-shared \
// RUN:   --tile-specialize-warps=stages=3 --tile-plan-memory --tile-place-barriers \
// RUN:   --tile-schedule-loops | FileCheck %s
// RUN: serra-opt %s --tile-gpu-pipeline="arch=90 specialize=false" \
// RUN:   --tile-emit-ptx="arch=90 output=%t.ptx" -o /dev/null
// RUN: FileCheck %s --check-prefix=PLAIN < %t.ptx
// PLAIN-NOT: mbarrier

!rows = tensor<128x64xf16>
!square = tensor<64x64xf16>
!sums = tensor<128x64xf32>

// The tensor maps are written once, and a trip's product runs on into the next trip.
// CHECK-LABEL: @accumulate
// CHECK: tile.partitions{{.*}} producer
// CHECK-COUNT-2: tile.tensor_map
// CHECK: scf.for
// CHECK-COUNT-2: tile.send
// CHECK: consumers
// CHECK: scf.for
// CHECK-COUNT-2: tile.receive
// CHECK: tile.mma warpgroup async
// CHECK-NEXT: tile.mma_wait {{.*}}pending 1
// CHECK-COUNT-2: tile.release
// CHECK: tile.mma_wait {{.*}}pending 0
// CHECK-COUNT-2: tile.release
func.func @accumulate(%x: !tile.ptr<f16> {tile.divisibility = 16 : i32}, %y: !tile.ptr<f32>, %n: i64)
    attributes {tile.warps = 8 : i32} {
  %i = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %d = arith.constant 64 : i64
  %f = arith.constant 0.0 : f16
  %zero = arith.constant dense<0.0> : !sums
  %sum = scf.for %j = %i to %n step %d iter_args(%partial = %zero) -> !sums : i64 {
    %a = tile.load %x[%j, %i] shape [%n, %d] strides [%d, %one] fill %f : !rows
    %b = tile.load %x[%j, %i] shape [%n, %d] strides [%d, %one] fill %f : !square
    %next = tile.dot %a, %b, %partial : !rows, !square -> !sums
    scf.yield %next : !sums
  }
  tile.store %y[%i, %i] shape [%n, %d] strides [%d, %one], %sum : !sums
  return
}

// The exponentials come before the wait for the last trip's second product.
// CHECK-LABEL: @chain
// CHECK: consumers
// CHECK: scf.while
// CHECK: math.exp2
// CHECK: scf.condition
// CHECK: tile.mma_wait {{.*}}pending 0
// CHECK: tile.take_turn
// CHECK-COUNT-2: tile.mma warpgroup async
// CHECK-NEXT: tile.pass_turn
// CHECK-NEXT: tile.mma_wait {{.*}}pending 1
func.func @chain(%x: !tile.ptr<f16> {tile.divisibility = 16 : i32}, %y: !tile.ptr<f32>, %n: i64)
    attributes {tile.warps = 8 : i32} {
  %i = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %d = arith.constant 64 : i64
  %f = arith.constant 0.0 : f16
  %zero = arith.constant dense<0.0> : !sums
  %q = tile.load %x[%i, %i] shape [%n, %d] strides [%d, %one] fill %f : !rows
  %sum = scf.for %j = %i to %n step %d iter_args(%partial = %zero) -> !sums : i64 {
    %k = tile.load %x[%j, %i] shape [%n, %d] strides [%d, %one] fill %f : !square
    %s = tile.dot %q, %k, %zero : !rows, !square -> !sums
    %e = math.exp2 %s : !sums
    %p = arith.truncf %e : !sums to !rows
    %next = tile.dot %p, %k, %partial : !rows, !square -> !sums
    scf.yield %next : !sums
  }
  tile.store %y[%i, %i] shape [%n, %d] strides [%d, %one], %sum : !sums
  return
}

// A matrix that changes with each trip would need a new tensor map for each.
// CHECK-LABEL: @moving
// CHECK-NOT: tile.partitions
// CHECK: tile.async_copy
func.func @moving(%x: !tile.ptr<f16> {tile.divisibility = 16 : i32}, %y: !tile.ptr<f32>, %n: i64)
    attributes {tile.warps = 8 : i32} {
  %i = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %d = arith.constant 64 : i64
  %f = arith.constant 0.0 : f16
  %zero = arith.constant dense<0.0> : !sums
  %q = tile.load %x[%i, %i] shape [%n, %d] strides [%d, %one] fill %f : !rows
  %sum = scf.for %j = %i to %n step %d iter_args(%partial = %zero) -> !sums : i64 {
    %k = tile.load %x[%i, %i] shape [%j, %d] strides [%d, %one] fill %f : !square
    %next = tile.dot %q, %k, %partial : !rows, !square -> !sums
    scf.yield %next : !sums
  }
  tile.store %y[%i, %i] shape [%n, %d] strides [%d, %one], %sum : !sums
  return
}

// A vector travels with the tile before it, and the producer makes the addition.
// CHECK-LABEL: @ordered
// CHECK: producer
// CHECK: tile.ticket
// CHECK: scf.for
// CHECK: tile.send[
// CHECK-NEXT: tile.send_along
// CHECK: tile.drain
// CHECK: consumers
// CHECK: tile.receive
// CHECK: tile.shared_load %{{.*}}[%{{.*}}]
// CHECK: tile.release
// CHECK: tile.offer
// CHECK-NOT: tile.ordered_add
func.func @ordered(%x: !tile.ptr<f16> {tile.divisibility = 16 : i32},
                   %y: !tile.ptr<f32> {tile.divisibility = 16 : i32}, %bias: !tile.ptr<f32>,
                   %tickets: !tile.ptr<i32>, %counters: !tile.ptr<i32>, %n: i64)
    attributes {tile.warps = 8 : i32} {
  %ticket = tile.ticket %tickets
  %i = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %d = arith.constant 64 : i64
  %f = arith.constant 0.0 : f16
  %g = arith.constant 0.0 : f32
  %zero = arith.constant dense<0.0> : !sums
  %q = tile.load %x[%i, %i] shape [%n, %d] strides [%d, %one] fill %f : !rows
  scf.for %j = %i to %n step %d : i64 {
    %k = tile.load %x[%j, %i] shape [%n, %d] strides [%d, %one] fill %f : !square
    %s = tile.dot %q, %k, %zero : !rows, !square -> !sums
    %b = tile.load %bias[%j] shape [%n] strides [%one] fill %g : tensor<64xf32>
    %row = tile.reshape %b : tensor<64xf32> -> tensor<1x64xf32>
    %all = tile.broadcast %row : tensor<1x64xf32> -> !sums
    %sum = arith.addf %s, %all : !sums
    %counter = tile.advance %counters, %j : !tile.ptr<i32>
    tile.ordered_add %y[%j, %i] shape [%n, %d] strides [%d, %one], %sum
        as %ticket of %counter : !sums
  }
  return
}
