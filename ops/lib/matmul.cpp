// Checks and launches the dense matrix product.

#include "serra/ops/matmul.h"

#include "ops/lib/call.h"
#include "ops/lib/kernels/kernels.h"
#include "serra/dsl/math.h"

namespace serra {
namespace {

constexpr std::string_view name = "matmul";

struct Tiling {
  int rows, columns, depth;
  LaunchOptions options;
};

Tiling choose_tiling(Device device, DType dtype, bool tf32) {
  if (device.is_cpu())
    return {128, 128, 128, {}};
  return {128, 128, dtype == DType::f32 ? 16 : 32, {.warps = 8, .stages = 3, .allow_tf32 = tf32}};
}

Dims infer_shape(const ops::Call& call, const Tensor& a, const Tensor& b) {
  call.check_matrices({{"a", a}, {"b", b}});
  if (a.size(1) != b.size(0))
    call.refuse("cannot multiply {} by {}", to_string(a.shape()), to_string(b.shape()));
  return {a.size(0), b.size(1)};
}

void launch(const Stream& stream, const Tensor& out, const Tensor& a, const Tensor& b,
            bool allow_tf32) {
  Tiling tiles = choose_tiling(stream.device(), a.dtype(),
                               allow_tf32 && ops::has_tf32(stream.device(), a.dtype()));
  Grid grid(ceil_div(out.size(0), tiles.rows), ceil_div(out.size(1), tiles.columns));
  ops::matmul_kernel().launch(stream, grid, tiles.options, a, b, out, tiles.rows, tiles.columns,
                              tiles.depth);
}

} // namespace

Tensor matmul(const Stream& stream, const Tensor& a, const Tensor& b, bool allow_tf32) {
  ops::Call call(name, stream);
  Dims shape = infer_shape(call, a, b);
  Tensor out = call.new_output(a.dtype(), shape);
  launch(stream, out, a, b, allow_tf32);
  return out;
}

void matmul_into(const Stream& stream, const Tensor& out, const Tensor& a, const Tensor& b,
                 bool allow_tf32) {
  ops::Call call(name, stream);
  Dims shape = infer_shape(call, a, b);
  call.check_output(out, a.dtype(), shape, {{"a", a}, {"b", b}});
  launch(stream, out, a, b, allow_tf32);
}

} // namespace serra
