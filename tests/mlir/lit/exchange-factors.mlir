// RUN: serra-opt %s --tile-exchange-factors=features=+avx | FileCheck %s
// RUN: serra-opt %s --tile-exchange-factors=features=+avx512f | FileCheck %s --check-prefix=WIDE

// CHECK: tile.transpose {{.*}} -> tensor<64x8xf32>
// CHECK: tile.dot {{.*}} : tensor<32x64xf32>, tensor<64x8xf32> -> tensor<32x8xf32>
// CHECK: tile.transpose {{.*}} -> tensor<8x32xf32>
// Eight rows would fill only half of a vector.
// WIDE: tile.dot {{.*}} -> tensor<8x32xf32>
func.func @few_rows(%x: !tile.ptr<f32>, %y: !tile.ptr<f32>, %n: i64) {
  %i = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %f = arith.constant 0.0 : f32
  %c = arith.constant dense<0.0> : tensor<8x32xf32>
  %a = tile.load %x[%i, %i] shape [%n, %n] strides [%n, %one] fill %f : tensor<8x64xf32>
  %b = tile.load %x[%n, %i] shape [%n, %n] strides [%n, %one] fill %f : tensor<32x64xf32>
  %t = tile.transpose %b [1, 0] : tensor<32x64xf32> -> tensor<64x32xf32>
  %0 = tile.dot %a, %t, %c : tensor<8x64xf32>, tensor<64x32xf32> -> tensor<8x32xf32>
  tile.store %y[%i, %i] shape [%n, %n] strides [%n, %one], %0 : tensor<8x32xf32>
  return
}
