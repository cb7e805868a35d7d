// Checks and launches the dense matrix product.

#include "serra/ops/matmul.h"

#include "ops/lib/kernels/kernels.h"
#include "ops/lib/operators.h"
#include "serra/dsl/math.h"

namespace serra {

Tensor ops::matmul(Call& call, const Tensor& a, const Tensor& b, bool allow_tf32) {
  call.input({"a", a}, 2);
  call.input({"b", b}, 2);
  call.check_same_dtype({"a", a}, {"b", b});
  if (a.size(1) != b.size(0))
    call.refuse("cannot multiply {} by {}", to_string(a.shape()), to_string(b.shape()));
  Tensor out = call.output(a.dtype(), {a.size(0), b.size(1)});
  if (!call.writes(out))
    return out;

  constexpr int side = 128;
  Device device = call.stream().device();
  int depth = side;
  LaunchOptions options;
  if (!device.is_cpu()) {
    depth = a.dtype() == DType::f32 ? 16 : 32;
    options = {.warps = 8, .stages = 3, .allow_tf32 = allow_tf32 && has_tf32(device, a.dtype())};
  }
  Grid grid(ceil_div(out.size(0), side), ceil_div(out.size(1), side));
  matmul_kernel().launch(call.stream(), grid, options, a, b, out, side, side, depth);
  return out;
}

Tensor matmul(const Stream& stream, const Tensor& a, const Tensor& b, bool allow_tf32) {
  ops::Call call(__func__, stream);
  return ops::matmul(call, a, b, allow_tf32);
}

void matmul_into(const Stream& stream, const Tensor& out, const Tensor& a, const Tensor& b,
                 bool allow_tf32) {
  ops::Call call(__func__, stream, {out});
  ops::matmul(call, a, b, allow_tf32);
}

} // namespace serra
