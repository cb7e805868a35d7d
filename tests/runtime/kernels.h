// Kernels written without the compiler, for testing the runtime alone.
#pragma once

#include "runtime/cpu/launch.h"
#include "runtime/cuda/function.h"
#include "serra/runtime/tensor.h"

namespace serra::test {

/// Each program adds 1 to the i32 at its own place in the grid, axis 0 fastest.
inline void count_on_cpu(const cpu::Program* program) {
  const auto& [x, y, z] = program->id;
  const std::int64_t place = (std::int64_t{z} * program->count[1] + y) * program->count[0] + x;
  ++reinterpret_cast<i32*>(program->arguments[0])[place];
}

/// The same in PTX.
inline constexpr const char* count_ptx = R"(
.version 8.0
.target sm_80
.address_size 64
.visible .entry count(.param .u64 counts, .param .u32 origin_y, .param .u32 origin_z,
                      .param .u32 count_y, .param .u32 count_z)
{
  .reg .b32 %r<8>;
  .reg .b64 %rd<2>;
  ld.param.u64 %rd0, [counts];
  ld.param.u32 %r0, [origin_y];
  ld.param.u32 %r1, [origin_z];
  ld.param.u32 %r2, [count_y];
  mov.u32 %r3, %ctaid.y;
  add.s32 %r0, %r0, %r3;
  mov.u32 %r3, %ctaid.z;
  add.s32 %r1, %r1, %r3;
  mad.lo.s32 %r4, %r1, %r2, %r0;
  mov.u32 %r5, %nctaid.x;
  mov.u32 %r6, %ctaid.x;
  mad.lo.s32 %r4, %r4, %r5, %r6;
  mul.wide.s32 %rd1, %r4, 4;
  add.s64 %rd0, %rd0, %rd1;
  ld.global.u32 %r7, [%rd0];
  add.s32 %r7, %r7, 1;
  st.global.u32 [%rd0], %r7;
  ret;
}
)";

using Grid = std::array<std::int32_t, 3>;

inline void count(const Tensor& counts, Grid grid, std::size_t scratch_bytes = 0) {
  const auto argument = reinterpret_cast<std::uint64_t>(counts.data());
  cpu::launch(count_on_cpu, &argument, grid, scratch_bytes);
}

inline void count(const cuda::Function& function, const Stream& stream, const Tensor& counts,
                  Grid grid) {
  void* data = counts.data();
  std::array<void*, 1 + cuda::grid_parameter_count> parameters{static_cast<void*>(&data)};
  function.launch(stream, grid, parameters);
}

} // namespace serra::test
