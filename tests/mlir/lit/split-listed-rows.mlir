// RUN: serra-opt %s --tile-split-listed-rows | FileCheck %s

// CHECK-LABEL: @listed
// CHECK-SAME: %[[X:[^:]*]]: !tile.ptr<f32>, %[[N:[^:]*]]: i64, %[[COLUMN:[^:]*]]: i64
// CHECK: %[[SUM:.*]] = scf.if
// CHECK:   scf.for
// CHECK:     %[[FROM:.*]] = tile.advance %[[X]], %[[COLUMN]]
// CHECK:     tile.load %[[FROM]][{{.*}}, %c0_i64{{.*}}] shape[%[[N]], %c32_i64{{.*}}]
// CHECK: else
// CHECK:   scf.for
// CHECK:     tile.load %[[X]][{{.*}}, %[[COLUMN]]] shape[%[[N]], %[[N]]]
// CHECK: return %[[SUM]]
func.func @listed(%x: !tile.ptr<f32>, %n: i64, %column: i64, %list: !tile.ptr<i64>, %yes: i1,
                  %f: f32, %first: tensor<1x32xf32>) -> tensor<1x32xf32> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %sum = scf.for %i = %zero to %n step %one iter_args(%before = %first) -> tensor<1x32xf32> : i64 {
    %r = tile.gather %list[%i] if %yes, %zero : i64
    %t = tile.load %x[%r, %column] shape [%n, %n] strides [%n, %one] fill %f : tensor<1x32xf32>
    %after = arith.addf %before, %t : tensor<1x32xf32>
    scf.yield %after : tensor<1x32xf32>
  }
  return %sum : tensor<1x32xf32>
}

// CHECK-LABEL: @columns_move
// CHECK-NOT: scf.if
func.func @columns_move(%x: !tile.ptr<f32>, %n: i64, %list: !tile.ptr<i64>, %yes: i1, %f: f32) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  scf.for %i = %zero to %n step %one : i64 {
    %r = tile.gather %list[%i] if %yes, %zero : i64
    %t = tile.load %x[%r, %i] shape [%n, %n] strides [%n, %one] fill %f : tensor<1x32xf32>
    tile.store %x[%i, %zero] shape [%n, %n] strides [%n, %one], %t : tensor<1x32xf32>
  }
  return
}

// CHECK-LABEL: @rows_in_order
// CHECK-NOT: scf.if
func.func @rows_in_order(%x: !tile.ptr<f32>, %y: !tile.ptr<f32>, %n: i64, %f: f32) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  scf.for %i = %zero to %n step %one : i64 {
    %t = tile.load %x[%i, %zero] shape [%n, %n] strides [%n, %one] fill %f : tensor<1x32xf32>
    tile.store %y[%i, %zero] shape [%n, %n] strides [%n, %one], %t : tensor<1x32xf32>
  }
  return
}
