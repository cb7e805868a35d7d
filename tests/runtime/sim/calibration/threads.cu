// How threads work together: shuffles, votes, barriers, atomics, divergence, printing, asserting.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>
#include <cstdint>
#include <cstdio>

constexpr unsigned whole_warp = 0xFFFFFFFF;

// One warp. Result k of lane t goes to out[32 * k + t].
extern "C" __global__ void exchange(const unsigned* in, unsigned* out) {
  const unsigned t = threadIdx.x;
  const unsigned x = in[t];
  const auto put = [&](unsigned value) { out[t] = value, out += 32; };
  put(__shfl_sync(whole_warp, x, x));
  put(__shfl_sync(whole_warp, x, 3, 8));
  put(__shfl_up_sync(whole_warp, x, 5));
  put(__shfl_up_sync(whole_warp, x, 3, 16));
  put(__shfl_down_sync(whole_warp, x, 7));
  put(__shfl_down_sync(whole_warp, x, 2, 4));
  put(__shfl_xor_sync(whole_warp, x, 21));
  put(__ballot_sync(whole_warp, x & 1));
  put(__any_sync(whole_warp, t == 9) | __any_sync(whole_warp, t > 40) << 1 |
      __all_sync(whole_warp, t != 9) << 2 | __all_sync(whole_warp, t < 40) << 3 |
      __uni_sync(whole_warp, t > 40) << 4 | __uni_sync(whole_warp, t > 9) << 5);
  put(__match_any_sync(whole_warp, x % 4));
  put(__reduce_add_sync(whole_warp, x));
  put(__reduce_add_sync(t < 12 ? 0xFFF : ~0xFFF, static_cast<int>(x)));
  put(__reduce_min_sync(whole_warp, x));
  put(__reduce_max_sync(whole_warp, x));
  put(__reduce_min_sync(whole_warp, static_cast<int>(x)));
  put(__reduce_max_sync(whole_warp, static_cast<int>(x)));
  put(__reduce_and_sync(whole_warp, x | 0xF0F0));
  put(__reduce_or_sync(whole_warp, x & 0xF0F0));
  put(__reduce_xor_sync(whole_warp, x));
  put(__activemask());
}

// 96 threads. Each writes four results.
extern "C" __global__ void barriers(unsigned* out) {
  __shared__ unsigned tile[96];
  const unsigned t = threadIdx.x;
  out += 4 * t;
  tile[t] = t * t;
  __syncwarp();
  out[0] = tile[t ^ 1];
  out[1] = __syncthreads_count(t % 5 == 0) + 100 * __syncthreads_and(t < 95) +
           1000 * __syncthreads_or(t == 95);
  tile[t] = 3 * t;
  __barrier_sync(1);
  out[2] = tile[95 - t];
  __syncthreads();
  // The first warp hands values to the last, while the middle one takes no part.
  if (t < 32) {
    tile[t] = 7 * t;
    asm volatile("bar.arrive 2, 64;" ::: "memory");
  } else if (t >= 64) {
    asm volatile("bar.sync 2, 64;" ::: "memory");
  }
  out[3] = t >= 64 ? tile[t - 64] : 0;
}

struct Totals {
  unsigned u32[10];
  int s32[2];
  unsigned long long u64[8];
  long long s64[2];
  double f64;
  float f32;
  __half2 f16x2;
  __nv_bfloat162 bf16x2;
  __half f16;
  __nv_bfloat16 bf16;
  unsigned short u16;
};

template <class T>
__device__ void add_by_swapping(T* target, T amount) {
  for (T seen = 0, guess = 1; seen != guess;) {
    guess = seen;
    seen = atomicCAS(target, guess, static_cast<T>(guess + amount));
  }
}

__device__ __forceinline__ void update(Totals* totals, unsigned x, unsigned long long wide) {
  atomicAdd(&totals->u32[0], x);
  atomicMin(&totals->u32[1], x);
  atomicMax(&totals->u32[2], x);
  atomicAnd(&totals->u32[3], x | 0xF0F0);
  atomicOr(&totals->u32[4], x & 0xF0F0);
  atomicXor(&totals->u32[5], x);
  atomicInc(&totals->u32[6], 9);
  atomicDec(&totals->u32[7], 9);
  add_by_swapping(&totals->u32[8], x);
  // Whatever is swapped out is added back, so that the order does not matter.
  atomicAdd(&totals->u32[9], atomicExch(&totals->u32[9], x));
  atomicMin(&totals->s32[0], static_cast<int>(x));
  atomicMax(&totals->s32[1], static_cast<int>(x));
  atomicAdd(&totals->u64[0], atomicExch(&totals->u64[0], wide));
  atomicMin(&totals->u64[1], wide);
  atomicMax(&totals->u64[2], wide);
  atomicAnd(&totals->u64[3], wide | 0xF0F0ULL << 32);
  atomicOr(&totals->u64[4], wide & 0xF0F0ULL << 32);
  atomicXor(&totals->u64[5], wide);
  add_by_swapping(&totals->u64[6], wide);
  atomicAdd(&totals->u64[7], wide);
  atomicMin(&totals->s64[0], static_cast<long long>(wide));
  atomicMax(&totals->s64[1], static_cast<long long>(wide));
  // These sums are exact in every format.
  const float small = x % 4;
  atomicAdd(&totals->f64, small);
  atomicAdd(&totals->f32, small);
  atomicAdd(&totals->f16x2, __floats2half2_rn(small, -1));
  atomicAdd(&totals->bf16x2, __floats2bfloat162_rn(small, -1));
  atomicAdd(&totals->f16, __float2half(small));
  atomicAdd(&totals->bf16, __float2bfloat16(small));
  add_by_swapping<unsigned short>(&totals->u16, x);
}

// 64 threads update totals[0] where it is, and totals[1] in shared memory.
extern "C" __global__ void atomics(const unsigned* in, Totals* totals) {
  __shared__ Totals shared;
  if (threadIdx.x == 0)
    shared = totals[1];
  __syncthreads();
  const unsigned x = in[threadIdx.x];
  update(totals, x, 0x100000001ULL * x);
  update(&shared, x, 0x100000001ULL * x);
  __syncthreads();
  if (threadIdx.x == 0)
    totals[1] = shared;
}

// CUDA C++ has no spelling for these. Cell i is 8 bytes, and each thread applies its value to it.
#define RED(form, letter, value)                                                                   \
  asm volatile("red.global." form " [%0], %1;" ::"l"(cells++), letter(value) : "memory")
#define ATOM(form, letter, value)                                                                  \
  if (auto old = value; true)                                                                      \
  asm volatile("atom.global." form " %0, [%1], %0;" : "+" letter(old) : "l"(cells++) : "memory")
#define BOTH(form, letter, value)                                                                  \
  RED(form, letter, value);                                                                        \
  ATOM(form, letter, value)

extern "C" __global__ void reductions(const unsigned* in, uint64_t* cells) {
  const unsigned x = in[threadIdx.x];
  const uint64_t wide = 0x100000001ULL * x;
  const float small = x % 4;
  const unsigned short f16 = __half_as_ushort(__float2half(small));
  BOTH("add.u32", "r", x);
  BOTH("add.s32", "r", x);
  RED("min.u32", "r", x);
  RED("max.u32", "r", x);
  RED("min.s32", "r", x);
  RED("max.s32", "r", x);
  RED("and.b32", "r", x | 0xF0F0);
  RED("or.b32", "r", x & 0xF0F0);
  RED("xor.b32", "r", x);
  RED("add.u64", "l", wide);
  RED("min.s64", "l", wide);
  RED("max.s64", "l", wide);
  RED("add.f32", "f", small);
  RED("add.f64", "d", double{small});
  BOTH("add.noftz.f16", "h", f16);
  BOTH("add.noftz.f16x2", "r", f16 * 0x10001U);
#if __CUDA_ARCH__ >= 900
  const unsigned short bf16 = __float_as_uint(small) >> 16;
  BOTH("add.noftz.bf16", "h", bf16);
  BOTH("add.noftz.bf16x2", "r", bf16 * 0x10001U);
#endif
}

// Every thread takes a spin lock, which lanes of one warp can only do if they run independently.
extern "C" __global__ void lock(int* mutex, volatile int* counter) {
  while (atomicCAS(mutex, 0, 1) != 0)
    __nanosleep(10);
  __threadfence();
  *counter = *counter + 1;
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
  atomicExch(mutex, 0);
}

__device__ __noinline__ unsigned collatz_steps(unsigned long long n) {
  unsigned steps = 0;
  for (; n != 1; ++steps)
    n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}

// The lanes leave the loop at different times, some for good, and the rest meet in a vote.
extern "C" __global__ void diverge(unsigned* out, unsigned n) {
  const unsigned t = threadIdx.x;
  if (t > n)
    return;
  if (t == n)
    asm volatile("exit;");
  const unsigned steps = t % 2 ? collatz_steps(t + 1) : collatz_steps(3 * t + 1);
  out[t] = steps + 1000 * __popc(__ballot_sync(whole_warp, steps > 20));
}

extern "C" __global__ void print(int number, long long big, float real) {
  if (threadIdx.x % 32 == 1)
    printf("%u: %5d|%-4x|%lld|%.3f|%e|%s|%c|100%%\n", threadIdx.x, number, 255, big, real, 1e-7,
           "text", 'z');
}

extern "C" __global__ void check(unsigned limit) {
  assert(threadIdx.x < limit);
  if (limit == 1000)
    __trap();
}
