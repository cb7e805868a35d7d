// Checks and launches the dense matrix product.

#include "serra/ops/matmul.h"

#include "ops/lib/kernels/kernels.h"
#include "ops/lib/operators.h"
#include "ops/lib/tuning.h"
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
  static const auto& tuner = *new Autotuner("matmul", neighbours(3));
  const TuningKey key{
      .dtype = a.dtype(),
      .widths = b.shape(),
      .rows = a.size(0),
      .extra = flags(
          {{"aT", a.stride(1) != 1}, {"bT", b.stride(1) != 1}, {"tf32", options.allow_tf32}})};
  const TileConfig first{{side, side, depth}, options.warps, options.stages};
  tuner.launch(call.stream(), key, first, [&](const TileConfig& config) {
    const Dims& tiles = config.tiles;
    Grid grid(ceil_div(out.size(0), tiles[0]), ceil_div(out.size(1), tiles[1]));
    matmul_kernel().launch(call.stream(), grid, config.options(options.allow_tf32), a, b, out,
                           tiles[0], tiles[1], tiles[2]);
  });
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
