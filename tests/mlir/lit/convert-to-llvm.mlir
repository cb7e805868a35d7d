// RUN: serra-opt %s --tile-convert-to-llvm | FileCheck %s

// CHECK-LABEL: @exit_from_a_loop
// CHECK: llvm.getelementptr %arg0
// CHECK: llvm.cond_br %arg2, ^[[EXIT:bb[0-9]+]],
// CHECK: ^[[EXIT]]:
// CHECK-NEXT: llvm.return
llvm.func @exit_from_a_loop(%arena: !llvm.ptr, %n: i64, %done: i1) {
  %a = tile.alloc 8 align 8 in %arena : !llvm.ptr at 64 : !llvm.ptr
  scf.for %i = %n to %n step %n : i64 {
    tile.exit_if %done
    llvm.store %i, %a : i64, !llvm.ptr
  }
  llvm.return
}
