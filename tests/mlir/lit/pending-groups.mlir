// RUN: serra-opt %s --tile-lower-to-nvvm | FileCheck %s

// A wait leaves pending only the groups that follow its tokens on every path.

!buffer = !tile.shared<1 x tensor<4xi32>, #tile.layout<slots [1, 2]>>

// CHECK-LABEL: @straight
// CHECK: wait.group 2
// CHECK: wait.group 1
// CHECK: wait.group 2
func.func @straight(%condition: i1) attributes {tile.warps = 1 : i32, tile.memory = 16 : i64} {
  %buffer = tile.alloc 16 align 16 at 0 : !buffer
  %first = tile.async_commit
  %second = tile.async_commit
  %third = tile.async_commit
  tile.async_wait %first in %buffer : !buffer
  tile.async_wait %first, %second in %buffer : !buffer
  scf.if %condition {
    %perhaps = tile.async_commit
  }
  tile.async_wait %first in %buffer : !buffer
  return
}

// The first trip has fewer groups after its token than the later ones, and so does no trip at all.
// CHECK-LABEL: @first_trip
// CHECK: wait.group 1
// CHECK: wait.group 0
func.func @first_trip(%from: i32, %to: i32, %step: i32)
    attributes {tile.warps = 1 : i32, tile.memory = 16 : i64} {
  %buffer = tile.alloc 16 align 16 at 0 : !buffer
  %first = tile.async_commit
  %last = scf.for %i = %from to %to step %step iter_args(%old = %first) -> !tile.token : i32 {
    %new = tile.async_commit
    tile.async_wait %old in %buffer : !buffer
    %other = tile.async_commit
    scf.yield %new : !tile.token
  }
  tile.async_wait %last in %buffer : !buffer
  return
}

// Here the later trips have fewer.
// CHECK-LABEL: @later_trips
// CHECK: wait.group 0
// CHECK: wait.group 1
func.func @later_trips(%from: i32, %to: i32, %step: i32)
    attributes {tile.warps = 1 : i32, tile.memory = 16 : i64} {
  %buffer = tile.alloc 16 align 16 at 0 : !buffer
  %first = tile.async_commit
  %other = tile.async_commit
  %last:2 = scf.for %i = %from to %to step %step iter_args(%old = %first, %same = %first)
      -> (!tile.token, !tile.token) : i32 {
    tile.async_wait %old in %buffer : !buffer
    tile.async_wait %same in %buffer : !buffer
    %new = tile.async_commit
    scf.yield %new, %same : !tile.token, !tile.token
  }
  return
}
