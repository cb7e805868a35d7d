// RUN: serra-opt %s --allow-unregistered-dialect --tile-plan-memory | FileCheck %s
// RUN: not serra-opt %s --allow-unregistered-dialect --tile-plan-memory=limit=600 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LIMIT

// CHECK-LABEL: @dead_bytes_are_reused
// CHECK-SAME: tile.memory = 512
// CHECK: tile.alloc 512 align 16 at 0
// CHECK: tile.alloc 256 align 16 at 0
func.func @dead_bytes_are_reused() {
  %a = tile.alloc 512 align 16 : !llvm.ptr
  "test.use"(%a) : (!llvm.ptr) -> ()
  %b = tile.alloc 256 align 16 : !llvm.ptr
  "test.use"(%b) : (!llvm.ptr) -> ()
  return
}

// CHECK-LABEL: @a_use_in_a_loop_lasts_the_loop
// CHECK: tile.alloc 500 align 16 at 0
// CHECK: tile.alloc 256 align 128 at 512
// LIMIT: needs 768 bytes of shared memory, but the device has 600
func.func @a_use_in_a_loop_lasts_the_loop(%n: i64) {
  %a = tile.alloc 500 align 16 : !llvm.ptr
  scf.for %i = %n to %n step %n : i64 {
    "test.use"(%a) : (!llvm.ptr) -> ()
    %b = tile.alloc 256 align 128 : !llvm.ptr
    "test.use"(%b) : (!llvm.ptr) -> ()
  }
  return
}
