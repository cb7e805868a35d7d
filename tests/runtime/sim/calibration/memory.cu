// Loads, stores and asynchronous copies of every width. Each kernel runs as one block of 64.
//
// Section s of the output starts at byte 1024 * s, and holds the input's first 64 elements in
// reverse order, where an element has that section's size.

#include <cuda_pipeline.h>

#include <cstdint>

constexpr int threads = 64;
constexpr int section_bytes = 1024;

template <class T>
__device__ void reverse(const char* in, char*& out, char* tile) {
  const int t = threadIdx.x;
  reinterpret_cast<T*>(tile)[t] = reinterpret_cast<const T*>(in)[t];
  __syncthreads();
  reinterpret_cast<T*>(out)[t] = reinterpret_cast<T*>(tile)[threads - 1 - t];
  __syncthreads();
  out += section_bytes;
}

__device__ void reverse_all(const char* in, char* out, char* tile) {
  reverse<uint8_t>(in, out, tile);
  reverse<uint16_t>(in, out, tile);
  reverse<uchar2>(in, out, tile);
  reverse<uint32_t>(in, out, tile);
  reverse<ushort2>(in, out, tile);
  reverse<uchar4>(in, out, tile);
  reverse<uint64_t>(in, out, tile);
  reverse<uint2>(in, out, tile);
  reverse<ushort4>(in, out, tile);
  reverse<uint4>(in, out, tile);
  reverse<ulonglong2>(in, out, tile);
}

extern "C" __global__ void plain(const char* in, char* out) {
  __shared__ __align__(16) char tile[section_bytes];
  reverse_all(in, out, tile);
}

extern "C" __global__ void generic(const char* in, char* out) {
  extern __shared__ __align__(16) char dynamic[];
  char* tile = dynamic;
  // After this the compiler cannot tell which spaces they point to.
  asm volatile("" : "+l"(in), "+l"(out), "+l"(tile));
  reverse_all(in, out, tile);
}

// The same by predicated instructions, which skip every third thread's element.
#define PREDICATED(cache, form, size, type, list)                                                  \
  asm volatile("{ .reg .pred p, q; .reg ." type " a, b, c, d;"                                     \
               "setp.ne.u32 p, %4, 0; setp.ne.u32 q, %5, 0;"                                       \
               "@p ld.global" cache "." form " " list ", [%0];"                                    \
               "@p st.shared." form " [%1], " list "; bar.sync 0;"                                 \
               "@q ld.shared." form " " list ", [%2];"                                             \
               "@q st.global." form " [%3], " list "; bar.sync 0; }" ::"l"(in + t * size),         \
               "r"(base + t * size), "r"(base + u * size), "l"(out + t * size), "r"(t % 3),        \
               "r"(u % 3)                                                                          \
               : "memory");                                                                        \
  out += section_bytes

#define PREDICATED_KERNEL(name, cache)                                                             \
  extern "C" __global__ void name(const char* in, char* out) {                                     \
    __shared__ __align__(16) char tile[section_bytes];                                             \
    const unsigned base = __cvta_generic_to_shared(tile);                                          \
    const unsigned t = threadIdx.x;                                                                \
    const unsigned u = threads - 1 - t;                                                            \
    PREDICATED(cache, "b8", 1, "b16", "a");                                                        \
    PREDICATED(cache, "b16", 2, "b16", "a");                                                       \
    PREDICATED(cache, "v2.b8", 2, "b16", "{a, b}");                                                \
    PREDICATED(cache, "b32", 4, "b32", "a");                                                       \
    PREDICATED(cache, "v2.b16", 4, "b16", "{a, b}");                                               \
    PREDICATED(cache, "v4.b8", 4, "b16", "{a, b, c, d}");                                          \
    PREDICATED(cache, "b64", 8, "b64", "a");                                                       \
    PREDICATED(cache, "v2.b32", 8, "b32", "{a, b}");                                               \
    PREDICATED(cache, "v4.b16", 8, "b16", "{a, b, c, d}");                                         \
    PREDICATED(cache, "v4.b32", 16, "b32", "{a, b, c, d}");                                        \
    PREDICATED(cache, "v2.b64", 16, "b64", "{a, b}");                                              \
  }

PREDICATED_KERNEL(predicated, "")
PREDICATED_KERNEL(read_only, ".nc")

// Copies only the first `t % (size + 1)` bytes of element t, and fills the rest with zeros.
template <int size, bool bypass>
__device__ void copy_part(const char* in, char* tile) {
  const int t = threadIdx.x;
  const unsigned to = __cvta_generic_to_shared(tile + t * size);
  const int length = t % (size + 1);
  const char* from = length ? in + t * size : nullptr;
  if constexpr (bypass)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(length));
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(size),
                 "r"(length));
}

template <class T>
__device__ void drain(int section, char* out, const char* tile) {
  __syncthreads();
  reinterpret_cast<T*>(out + section * section_bytes)[threadIdx.x] =
      reinterpret_cast<const T*>(tile + section * section_bytes)[threads - 1 - threadIdx.x];
}

extern "C" __global__ void copies(const char* in, char* out) {
  __shared__ __align__(16) char tile[7 * section_bytes];
  for (int i = 0; i < 3; ++i) {
    const int at = threadIdx.x * (4 << i);
    __pipeline_memcpy_async(tile + i * section_bytes + at, in + at, 4 << i);
    __pipeline_commit();
  }
  copy_part<4, false>(in, tile + 3 * section_bytes);
  copy_part<8, false>(in, tile + 4 * section_bytes);
  copy_part<16, false>(in, tile + 5 * section_bytes);
  copy_part<16, true>(in, tile + 6 * section_bytes);
  __pipeline_wait_prior(2);
  drain<uint32_t>(0, out, tile);
  __pipeline_wait_prior(1);
  drain<uint2>(1, out, tile);
  __pipeline_wait_prior(0);
  drain<uint4>(2, out, tile);
  asm volatile("cp.async.wait_all;" ::: "memory");
  drain<uint32_t>(3, out, tile);
  drain<uint2>(4, out, tile);
  drain<uint4>(5, out, tile);
  drain<uint4>(6, out, tile);
}

// Signed loads from every space, each of a negative number into a wider register.
struct Narrow {
  int8_t byte;
  int16_t half;
  int32_t word;
};

__constant__ Narrow constant_values[2] = {{-1, -2, -3}, {-4, -500, -60000}};

#define EXTEND(space, address)                                                                     \
  asm volatile("ld." space ".s8 %0, [%3]; ld." space ".s16 %1, [%3+2]; ld." space                  \
               ".s32 %2, [%3+4];"                                                                  \
               : "=&l"(a), "=&l"(b), "=&l"(c)                                                      \
               : "l"(address)                                                                      \
               : "memory");                                                                        \
  *out++ = a, *out++ = b, *out++ = c

extern "C" __global__ void extend(const Narrow* in, int64_t* out, int8_t byte, int16_t half,
                                  int32_t word, uint8_t index, uint16_t offset) {
  __shared__ Narrow shared;
  shared = *in;
  Narrow local = *in;
  int64_t a, b, c;
  EXTEND("global", __cvta_generic_to_global(in));
  EXTEND("global.nc", __cvta_generic_to_global(in));
  EXTEND("shared", __cvta_generic_to_shared(&shared));
  EXTEND("local", __cvta_generic_to_local(&local));
  EXTEND("const", __cvta_generic_to_constant(&constant_values[index]));
  out[offset] = byte, out[offset + 1] = half, out[offset + 2] = word;
}

// An index known only at run time keeps these arrays in local memory.
template <class T>
__device__ void spill(const char* in, char*& out, int last) {
  T values[threads];
#pragma unroll 1
  for (int i = 0; i <= last; ++i)
    values[i] = reinterpret_cast<const T*>(in)[i];
  reinterpret_cast<T*>(out)[threadIdx.x] = values[last - threadIdx.x];
  out += section_bytes;
}

extern "C" __global__ void local(const char* in, char* out) {
  const int last = blockDim.x - 1;
  spill<uint8_t>(in, out, last);
  spill<uint16_t>(in, out, last);
  spill<uint32_t>(in, out, last);
  spill<uint64_t>(in, out, last);
  spill<uint2>(in, out, last);
  spill<uint4>(in, out, last);
  spill<ulonglong2>(in, out, last);
}
