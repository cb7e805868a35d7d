// Checks and launches jagged attention.

#include "serra/ops/attention.h"

#include "ops/lib/call.h"
#include "ops/lib/kernels/kernels.h"
#include "serra/dsl/math.h"

namespace serra {
namespace {

constexpr std::string_view name = "jagged_flash_attention_basic";

struct Tiling {
  int queries, keys, width;
  int warps = 4;
};

Tiling choose_tiling(Device device, DType dtype, i64 width) {
  // Each block of keys is transposed once for a block of queries, so the CPU takes many queries.
  if (device.is_cpu())
    return {128, 64, ops::tile_size(width, 16, 256)};
  // These keep the accumulators in registers, and the buffers within 99 KB of shared memory.
  int columns = ops::tile_size(width, 16, 128);
  if (dtype == DType::f32)
    return {64, 32, columns};
  return {128, 64, columns, columns > 64 ? 8 : 4};
}

void check_inputs(const ops::Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                  const Tensor& offsets, i64 max_length) {
  call.check_matrices({{"q", q}, {"k", k}, {"v", v}});
  call.check_same_shape({"q", q}, {"k", k});
  call.check_same_shape({"q", q}, {"v", v});
  call.check_bound(max_length);
  call.check_offsets(offsets, q.size(0));
}

void launch(const Stream& stream, const Tensor& out, const JaggedTensor& q, const Tensor& k,
            const Tensor& v, i64 max_length, bool use_mask, bool allow_tf32) {
  i64 width = out.size(1);
  Tiling tiles = choose_tiling(stream.device(), out.dtype(), width);
  Grid grid(out.size(0) == 0 ? 0 : jagged_grid(q, tiles.queries), ceil_div(width, tiles.width));
  LaunchOptions options{.warps = tiles.warps,
                        .allow_tf32 = allow_tf32 && ops::has_tf32(stream.device(), out.dtype())};
  ops::attention_kernel().launch(stream, grid, options, q, k, v, out, max_length, use_mask,
                                 tiles.queries, tiles.keys, tiles.width, width > tiles.width);
}

} // namespace

Tensor jagged_flash_attention_basic(const Stream& stream, const Tensor& q, const Tensor& k,
                                    const Tensor& v, const Tensor& offsets, i64 max_length,
                                    bool use_mask, bool allow_tf32) {
  ops::Call call(name, stream);
  check_inputs(call, q, k, v, offsets, max_length);
  Tensor out = call.new_output(q.dtype(), q.shape());
  launch(stream, out, {q, offsets}, k, v, max_length, use_mask, allow_tf32);
  return out;
}

void jagged_flash_attention_basic_into(const Stream& stream, const Tensor& out, const Tensor& q,
                                       const Tensor& k, const Tensor& v, const Tensor& offsets,
                                       i64 max_length, bool use_mask, bool allow_tf32) {
  ops::Call call(name, stream);
  check_inputs(call, q, k, v, offsets, max_length);
  call.check_output(out, q.dtype(), q.shape(),
                    {{"q", q}, {"k", k}, {"v", v}, {"offsets", offsets}});
  launch(stream, out, {q, offsets}, k, v, max_length, use_mask, allow_tf32);
}

} // namespace serra
