// Hopper's barriers and bulk copies, as NVIDIA's own libcu++ spells them.

#include <cuda.h>

#include <cuda/barrier>
#include <cuda/ptx>

namespace ptx = cuda::ptx;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

static __device__ unsigned shared(void* place) {
  return __cvta_generic_to_shared(place);
}

// Adds 1 to a box of 8 x 32 words, through maps that the host encoded. It takes 128 threads.
extern "C" __global__ void through_maps(const __grid_constant__ CUtensorMap from,
                                        const __grid_constant__ CUtensorMap to, int x, int y) {
  __shared__ alignas(1024) int box[256];
  __shared__ uint64_t landed;
  const int position[] = {x, y}, origin[] = {0, 0};
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(&landed, 1);
    ptx::fence_proxy_async(ptx::space_shared);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, box, &from, position, &landed);
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &landed,
                                   sizeof box);
  }
  __syncthreads();
  while (!ptx::mbarrier_try_wait_parity(&landed, 0)) {
  }
  box[threadIdx.x] += 1;
  box[threadIdx.x + 128] += 1;
  ptx::fence_proxy_async(ptx::space_shared);
  __syncthreads();
  if (threadIdx.x == 0) {
    ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &to, origin, box);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
  }
}

// Reverses each run of 64 words, which comes by one bulk copy or by each thread's own cp.async.
extern "C" __global__ void reverse_runs(const long long* in, long long* out, int runs) {
  __shared__ alignas(16) long long run[64];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ Barrier barrier;
  if (threadIdx.x == 0) {
    init(&barrier, blockDim.x);
    ptx::fence_proxy_async(ptx::space_shared);
  }
  __syncthreads();
  for (int number = 0; number < runs; ++number, in += 64, out += 64) {
    if (number % 2 == 1)
      cuda::memcpy_async(run + threadIdx.x, in + threadIdx.x, cuda::aligned_size_t<8>(8), barrier);
    else if (threadIdx.x == 0)
      cuda::memcpy_async(run, in, cuda::aligned_size_t<16>(sizeof run), barrier);
    barrier.arrive_and_wait();
    out[threadIdx.x] = static_cast<volatile long long*>(run)[63 - threadIdx.x];
    ptx::fence_proxy_async(ptx::space_shared);
    barrier.arrive_and_wait();
  }
}

// Each block adds its 128 floats, of which those from `count` on are zeros, to a box of 4 x 32 and
// to a run. The blocks take turns, so that the sums have a fixed order. libcu++ has no spelling
// with a state space for the instructions in inline PTX.
extern "C" __global__ void add_in_turn(const __grid_constant__ CUtensorMap box, float* run,
                                       const float* in, unsigned count, unsigned* turn) {
  __shared__ alignas(128) float terms[128];
  __shared__ uint64_t landed;
  if (threadIdx.x == 0)
    ptx::mbarrier_init(&landed, blockDim.x);
  __syncthreads();
  const unsigned index = blockIdx.x * 128 + threadIdx.x;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared(terms + threadIdx.x)),
               "l"(__cvta_generic_to_global(in + index)), "r"(index < count ? 4 : 0)
               : "memory");
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared(&landed))
               : "memory");
  while (!ptx::mbarrier_try_wait_parity(&landed, 0)) {
  }
  if (threadIdx.x != 0)
    return;
  ptx::fence_proxy_async(ptx::space_shared);
  const size_t flag = __cvta_generic_to_global(turn);
  for (unsigned current = ~0U; current != blockIdx.x;)
    asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(current) : "l"(flag) : "memory");
  ptx::fence_proxy_async(ptx::space_global);
  const int origin[] = {0, 0};
  ptx::cp_reduce_async_bulk_tensor(ptx::space_global, ptx::space_shared, ptx::op_add, &box, origin,
                                   terms);
  ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add, run, terms,
                            sizeof terms);
  ptx::cp_async_bulk_commit_group();
  ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  ptx::fence_proxy_async();
  asm volatile("st.release.gpu.global.b32 [%0], %1;" ::"l"(flag), "r"(blockIdx.x + 1) : "memory");
}

template <int rank>
__device__ void copy_and_add(const CUtensorMap& from, const CUtensorMap& to, int* box,
                             uint64_t* landed, unsigned bytes) {
  const int origin[rank] = {};
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, landed,
                                 uint32_t{bytes});
  ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, box, &from, origin, landed);
  while (!ptx::mbarrier_try_wait_parity(landed, 0)) {
  }
  ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &to, origin, box);
  ptx::cp_async_bulk_commit_group();
  ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  ptx::cp_reduce_async_bulk_tensor(ptx::space_global, ptx::space_shared, ptx::op_add, &to, origin,
                                   box);
  ptx::cp_async_bulk_commit_group();
  ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
}

// One thread writes twice the first box of a tensor of any rank to another: a copy, and then a sum.
extern "C" __global__ void double_box(const __grid_constant__ CUtensorMap from,
                                      const __grid_constant__ CUtensorMap to, int rank,
                                      unsigned bytes) {
  __shared__ alignas(128) int box[1024];
  __shared__ uint64_t landed;
  ptx::mbarrier_init(&landed, 1);
  ptx::fence_proxy_async(ptx::space_shared);
  if (rank == 1)
    copy_and_add<1>(from, to, box, &landed, bytes);
  else if (rank == 2)
    copy_and_add<2>(from, to, box, &landed, bytes);
  else if (rank == 3)
    copy_and_add<3>(from, to, box, &landed, bytes);
  else if (rank == 4)
    copy_and_add<4>(from, to, box, &landed, bytes);
  else
    copy_and_add<5>(from, to, box, &landed, bytes);
}

// Code for clusters, in a cluster of one block. Each thread writes a word of block `rank`, arrives
// at that block's barrier, and reads another's word. It takes 64 threads.
extern "C" __global__ void in_cluster(const __grid_constant__ CUtensorMap map, unsigned* out,
                                      unsigned rank) {
  __shared__ unsigned words[64];
  __shared__ uint64_t written;
  if (threadIdx.x == 0) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
    ptx::mbarrier_init(&written, ptx::get_sreg_cluster_nctarank() * blockDim.x);
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }
  __syncthreads();
  const dim3 place = __clusterRelativeBlockIdx(), size = __clusterDim();
  *static_cast<unsigned*>(__cluster_map_shared_rank(words + threadIdx.x, rank)) =
      threadIdx.x * size.x * size.y * size.z + place.x + place.y + place.z;
  asm volatile("{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1;"
               "mbarrier.arrive.shared::cluster.b64 _, [far]; }" ::"r"(shared(&written)),
               "r"(ptx::get_sreg_cluster_ctarank())
               : "memory");
  while (!ptx::mbarrier_try_wait_parity(&written, 0)) {
  }
  out[blockIdx.x * 64 + threadIdx.x] = words[63 - threadIdx.x];
}
