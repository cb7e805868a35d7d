// The matrix instructions' variants that Triton does not emit. Its kernels fix the fragment layouts
// and swizzles; these check that the remaining variants agree with them.

#include <cstdint>

__device__ unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// One warp. The input is 32 rows of 16 bytes, and lane t names row (5 * t + 3) % 32. Registers go
// to the output in the order that they are loaded, 32 words each.
extern "C" __global__ void load_blocks(const uint4* in, unsigned* out) {
  __shared__ uint4 tile[32];
  const unsigned t = threadIdx.x;
  tile[t] = in[t];
  __syncwarp();
  const unsigned row = shared_address(&tile[(5 * t + 3) % 32]);
  unsigned r[14];
#define LOAD(trans, r)                                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x1" trans ".shared.b16 {%0}, [%7];"                     \
               "ldmatrix.sync.aligned.m8n8.x2" trans ".shared.b16 {%1, %2}, [%7];"                 \
               "ldmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 {%3, %4, %5, %6}, [%7];"         \
               : "=&r"((r)[0]), "=&r"((r)[1]), "=&r"((r)[2]), "=&r"((r)[3]), "=&r"((r)[4]),        \
                 "=&r"((r)[5]), "=&r"((r)[6])                                                      \
               : "r"(row)                                                                          \
               : "memory")
  LOAD("", r);
  LOAD(".trans", r + 7);
  for (int i = 0; i < 14; ++i)
    out[32 * i + t] = r[i];
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out[32 * 14 + t]) : "r"(r[0]));
}

// One warp multiplies row-major a[16][8] by the transpose of b[8][8], as f16 with f32 sums, as
// bf16, and as f16 with f16 sums.
extern "C" __global__ void short_products(const unsigned* a, const unsigned* b, float2* wide,
                                          unsigned* narrow) {
  const unsigned t = threadIdx.x;
#define PRODUCT(type, out)                                                                         \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5},"     \
      "{%6}, {%7, %7, %7, %7};"                                                                    \
      : "=f"((out)[t].x), "=f"((out)[t].y), "=f"((out)[32 + t].x), "=f"((out)[32 + t].y)           \
      : "r"(a[t]), "r"(a[32 + t]), "r"(b[t]), "f"(0.0F))
  PRODUCT("f16", wide);
  PRODUCT("bf16", wide + 64);
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %5, %5}, {%4, %5},"
      "{%5, %5};"
      : "=r"(narrow[t]), "=r"(narrow[32 + t])
      : "r"(a[t]), "r"(a[32 + t]), "r"(b[t]), "r"(0));
}

#if __CUDA_ARCH__ >= 900
// The inverse of load_blocks: section s of the output is the 32 rows after store s.
extern "C" __global__ void store_blocks(const unsigned* in, uint4* out) {
  __shared__ uint4 tile[6][32];
  const unsigned t = threadIdx.x;
  for (auto& section : tile)
    section[t] = {};
  __syncwarp();
#define STORE(section, form, list)                                                                 \
  asm volatile("stmatrix.sync.aligned.m8n8." form ".shared.b16 [%4], " list ";" ::"r"(in[t]),      \
               "r"(in[32 + t]), "r"(in[64 + t]), "r"(in[96 + t]),                                  \
               "r"(shared_address(&tile[section][(5 * t + 3) % 32]))                               \
               : "memory")
  STORE(0, "x1", "{%0}");
  STORE(1, "x2", "{%0, %1}");
  STORE(2, "x4", "{%0, %1, %2, %3}");
  STORE(3, "x1.trans", "{%0}");
  STORE(4, "x2.trans", "{%0, %1}");
  STORE(5, "x4.trans", "{%0, %1, %2, %3}");
  __syncwarp();
  for (int section = 0; section < 6; ++section)
    out[32 * section + t] = tile[section][t];
}

// One warpgroup computes the row-major -a[64][16] * transpose(b[8][16]) in f16, with no swizzle.
extern "C" __global__ void unswizzled(const uint4* a, const uint4* b, float2* out) {
  // Blocks of 8 rows by 16 bytes, indexed by their place along K and then along M.
  __shared__ uint4 left[2][64];
  __shared__ uint4 right[2][8];
  const unsigned t = threadIdx.x;
  left[t % 2][t / 2] = a[t];
  if (t < 16)
    right[t % 2][t / 2] = b[t];
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  const auto describe = [](const void* start, uint64_t leading) {
    return shared_address(start) / 16 | leading / 16 << 16 | uint64_t{128 / 16} << 32;
  };
  float2* mine = out + t / 32 * 64 + t % 32;
  asm volatile("wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 0, -1,"
               "1, 0, 0; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "=f"(mine[0].x), "=f"(mine[0].y), "=f"(mine[32].x), "=f"(mine[32].y)
               : "l"(describe(left, sizeof(left[0]))), "l"(describe(right, sizeof(right[0])))
               : "memory");
}
#endif
