// RUN: serra-opt %s --tile-hoist-scalars | FileCheck %s

// CHECK-LABEL: @bound_before_work
// CHECK-NEXT: arith.addi
// CHECK-NEXT: tile.iota
// CHECK-NEXT: tile.exit_if
// A division may trap, so it stays behind the exit that guards it.
// CHECK-NEXT: arith.divsi
func.func @bound_before_work(%p: !tile.ptr<i32>, %n: i64, %done: i1) {
  %i = tile.iota : tensor<8xi32>
  tile.exit_if %done
  %end = arith.addi %n, %n : i64
  %start = arith.divsi %n, %n : i64
  tile.store %p[%start] shape [%end] strides [%n], %i : tensor<8xi32>
  return
}
