// Checks, plans and launches group normalisation.

#include "serra/ops/normalization.h"

#include "ops/lib/kernels/group_norm.h"
#include "ops/lib/operators.h"
#include "serra/dsl/math.h"
#include "serra/jit/control.h"

#include <algorithm>
#include <bit>

namespace serra {
namespace {

/// With H and W as one axis where the strides allow, so that tiles are full however narrow W is.
void join_pixels(Tensor& x, Tensor& out) {
  auto joins = [](const Tensor& t) { return t.stride(1) == t.size(2) * t.stride(2); };
  if (!joins(x) || !joins(out))
    return;
  for (Tensor* t : {&x, &out})
    *t = t->as_strided({t->size(0), 1, t->size(1) * t->size(2), t->size(3)},
                       {t->stride(0), 0, t->stride(2), t->stride(3)});
}

} // namespace

ops::GroupNormTiles ops::group_norm_tiles(Device device, i64 channels, i64 groups) {
  // A CPU streams whole pixels faster than parts of them.
  const int widest = !device.is_cpu() ? 64 : channels <= 512 ? 512 : 256;
  const i64 width = std::max<i64>(channels / groups, 1);
  const i64 fit = std::clamp<i64>(widest / width, 1, device.is_cpu() ? 32 : 8);
  // A power of two keeps the strips of two programs off one cache line where it can.
  const auto strip = static_cast<int>(fit >= groups ? groups : std::bit_floor(std::uint64_t(fit)));
  const int columns = tile_size(strip * width, 1, widest);
  return {std::min(device.is_cpu() ? 32 : 128, (device.is_cpu() ? 16384 : 2048) / columns), columns,
          strip};
}

int ops::group_norm_chunks(Device device, i64 strips, i64 pixels, const GroupNormTiles& tiles) {
  // Each chunk pays for pooling its channels, which takes about as long as a tile or two.
  constexpr i64 least_tiles = 16;
  // Strips that a CPU's threads share evenly are best left whole, and so read again from the cache.
  if (device.is_cpu() && strips % cpu_threads() == 0)
    return 1;
  const i64 programs = device.is_cpu() ? 4 * cpu_threads() : 256;
  const i64 wanted = ceil_div(programs, std::max<i64>(strips, 1));
  const i64 affordable = pixels / (least_tiles * tiles.rows);
  return static_cast<int>(std::clamp<i64>(std::min(wanted, affordable), 1, max_group_norm_chunks));
}

Tensor ops::group_norm(Call& call, const Tensor& x, i64 groups, const GroupNormOptions& options) {
  call.input({"x", x}, 4);
  const i64 samples = x.size(0), channels = x.size(3);
  if (groups < 1 || channels % groups != 0)
    call.refuse("the {} channels of x do not divide into {} groups", channels, groups);
  if (!(options.eps >= 0))
    call.refuse("eps cannot be negative, got {}", options.eps);
  auto optional = [&](const Named& factor) {
    if (!factor.tensor.defined())
      return std::vector<Tensor>();
    call.input(factor, x.dtype(), {channels});
    return std::vector{factor.tensor};
  };
  const auto gamma = optional({"gamma", options.gamma}), beta = optional({"beta", options.beta});
  Tensor out = call.output(x.dtype(), x.shape());
  if (!call.writes(out))
    return out;

  const Device device = call.stream().device();
  const GroupNormTiles tiles = group_norm_tiles(device, channels, groups);
  const i64 strips = ceil_div(groups, tiles.groups);
  const int chunks = group_norm_chunks(device, samples * strips, x.size(1) * x.size(2), tiles);
  // A later call may have fewer samples or more threads, and so more chunks.
  const int room = is_precompiling() ? max_group_norm_chunks : chunks > 1 ? chunks : 0;
  const Tensor partials =
      call.new_output(DType::f32, {samples * group_norm_moments * groups * room});
  Tensor from = x, to = out;
  join_pixels(from, to);
  auto launch = [&](GroupNormPhase phase) {
    group_norm_kernel().launch(call.stream(), {strips, chunks, samples}, from, to, gamma, beta,
                               partials, phase, options.eps, channels, groups, options.swish,
                               tiles.rows, tiles.columns, tiles.groups);
  };
  if (chunks > 1)
    launch(GroupNormPhase::measure);
  launch(chunks > 1 ? GroupNormPhase::apply : GroupNormPhase::both);
  return out;
}

Tensor group_norm(const Stream& stream, const Tensor& x, i64 groups,
                  const GroupNormOptions& options) {
  ops::Call call(__func__, stream);
  return ops::group_norm(call, x, groups, options);
}

void group_norm_into(const Stream& stream, const Tensor& out, const Tensor& x, i64 groups,
                     const GroupNormOptions& options) {
  ops::Call call(__func__, stream, {out});
  ops::group_norm(call, x, groups, options);
}

} // namespace serra
