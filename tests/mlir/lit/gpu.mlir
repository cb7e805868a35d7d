// Two chained products in a loop, the heart of attention, through each pass of the GPU pipeline.

// RUN: serra-opt %s --tile-assign-layouts -o %t.layouts
// RUN: FileCheck %s --check-prefix=LAYOUTS < %t.layouts
// The first result becomes the second left operand with its lanes and warps unchanged.
// LAYOUTS-DAG: #[[LOAD:.*]] = #tile.layout<slots [1, 2, 4, 1024, 2048] lanes [8, 16, 32, 64, 128]
// LAYOUTS-DAG: #[[C:.*]] = #tile.layout<slots [1, 512, 8, 16, 32] lanes [2, 4, 64, 128, 256]
// LAYOUTS: tile.load {{.*}} : tensor<64x64xf16, #[[LOAD]]>
// LAYOUTS: scf.for {{.*}} -> (tensor<64x64xf32, #[[C]]>)
// LAYOUTS-NOT: tile.convert_layout
// LAYOUTS: scf.yield

// RUN: serra-opt %t.layouts --tile-stage-shared -o %t.staged
// RUN: FileCheck %s --check-prefix=STAGED < %t.staged
// STAGED: #tile.layout<slots [1, 2, 4, 8, 16, 32, 72, 144, 288, 512, 1024, 2048]>
// STAGED: tile.async_copy
// STAGED: tile.async_wait
// STAGED: scf.for
// STAGED: tile.async_copy {{.*}} to %[[K:[0-9]+]]
// STAGED-NEXT: %[[COPIED:.*]] = tile.async_commit
// STAGED: tile.async_wait %[[COPIED]] in %[[K]]
// STAGED: tile.mma warp {{.*}}, %[[K]][{{.*}}] transposed
// STAGED: %[[P:.*]] = arith.truncf
// STAGED: tile.mma warp %[[P]][{{.*}}], %[[K]][

// RUN: serra-opt %t.staged --tile-pipeline-loops=stages=3 -o %t.pipelined
// RUN: FileCheck %s --check-prefix=PIPELINED < %t.pipelined
// PIPELINED: %[[K:.*]] = tile.alloc 24576 {{.*}} !tile.shared<3 x
// PIPELINED-COUNT-2: tile.async_copy {{.*}} to %[[K]]
// PIPELINED: %[[LOOP:.*]]:4 = scf.for {{.*}}, %[[OLD:[a-z0-9]+]] = %{{[0-9]+}}, %[[NEXT:[a-z0-9]+]] = %{{[0-9]+}})
// PIPELINED-NEXT: tile.async_wait %[[OLD]] in %{{.*}}, %[[K]]
// PIPELINED: tile.async_copy
// PIPELINED-NEXT: %[[NEW:.*]] = tile.async_commit
// PIPELINED: tile.mma
// PIPELINED: scf.yield {{.*}}, %[[NEXT]], %[[NEW]] :
// PIPELINED: tile.async_wait %[[LOOP]]#3 in %{{.*}}, %[[K]]

// RUN: serra-opt %t.staged --tile-pipeline-loops="stages=4 limit=24576" \
// RUN:   | FileCheck %s --check-prefix=LIMITED
// LIMITED: !tile.shared<2 x

// RUN: serra-opt %t.pipelined --tile-plan-memory --tile-place-barriers -o %t.fenced
// RUN: FileCheck %s --check-prefix=FENCED < %t.fenced
// One barrier serves each trip.
// FENCED: scf.for
// FENCED: tile.barrier
// FENCED-NEXT: tile.async_copy
// FENCED-NOT: tile.barrier
// FENCED: scf.yield

// RUN: serra-opt %t.fenced --tile-lower-to-nvvm | FileCheck %s --check-prefix=NVVM
// NVVM: llvm.func @chain
// NVVM-SAME: nvvm.kernel
// NVVM: nvvm.cp.async.wait.group 1
// NVVM: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg
// NVVM: nvvm.ldmatrix
// NVVM-COUNT-64: nvvm.mma.sync
// NVVM-NOT: nvvm.mma.sync
// NVVM: nvvm.cp.async.wait.group 0

// RUN: not serra-opt %s --tile-lower-to-nvvm 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: a tile has no layout; run tile-assign-layouts

// RUN: serra-opt %s --tile-gpu-pipeline --tile-emit-ptx="arch=90 output=%t.ptx" -o /dev/null
// RUN: FileCheck %s --check-prefix=PTX < %t.ptx
// PTX: .target sm_90a
// PTX: .entry chain
// PTX-DAG: cp.async.cg.shared.global
// PTX-DAG: ldmatrix.sync.aligned.m8n8.x4.trans
// PTX-DAG: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// PTX-DAG: st.global.v4.b32
// PTX-DAG: gpu.mlir"

!half = tensor<64x64xf16>
!full = tensor<64x64xf32>

func.func @chain(%x: !tile.ptr<f16> {tile.divisibility = 16 : i32},
                 %y: !tile.ptr<f16> {tile.divisibility = 16 : i32}, %n: i64) {
  %i = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %d = arith.constant 64 : i64
  %f = arith.constant 0.0 : f16
  %zero = arith.constant dense<0.0> : !full
  %q = tile.load %x[%i, %i] shape [%n, %d] strides [%d, %one] fill %f : !half
  %sum = scf.for %j = %i to %n step %d iter_args(%partial = %zero) -> !full : i64 {
    %k = tile.load %x[%j, %i] shape [%n, %d] strides [%d, %one] fill %f : !half
    %kt = tile.transpose %k [1, 0] : !half -> !half
    %s = tile.dot %q, %kt, %zero : !half, !half -> !full
    %p = arith.truncf %s : !full to !half
    %next = tile.dot %p, %k, %partial : !half, !half -> !full
    scf.yield %next : !full
  }
  %out = arith.truncf %sum : !full to !half
  tile.store %y[%i, %i] shape [%n, %d] strides [%d, %one], %out : !half
  return
}
