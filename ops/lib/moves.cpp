#include "ops/lib/moves.h"

#include "ops/lib/kernels/kernels.h"
#include "serra/dsl/math.h"

#include <algorithm>

namespace serra::ops {
namespace {

/// With all axes from `axis` on made into one.
Tensor flatten_from(const Call& call, const Tensor& tensor, int axis) {
  if (tensor.rank() == axis + 1)
    return tensor;
  Dims shape;
  i64 width = 1;
  for (i64 size : tensor.shape())
    if (shape.size() < axis)
      shape.push_back(size);
    else
      width *= size;
  try {
    return tensor.reshape(join(shape, {width}));
  } catch (const ArgumentError&) {
    call.refuse("a row of {} must have one stride, but the strides are {}", to_string(tensor),
                to_string(tensor.strides()));
  }
}

std::vector<Tensor> term(const Call& call, const Tensor& tensor, int axis) {
  return tensor.defined() ? std::vector{flatten_from(call, tensor, axis)} : std::vector<Tensor>{};
}

} // namespace

MoveTiling row_tiling(Device device, i64 width) {
  // A CPU pays for the rows of a tile that a short segment lacks, so its tiles are low.
  int columns = tile_size(width, 1, device.is_cpu() ? 256 : 128);
  return {device.is_cpu() ? std::max(16, 256 / columns) : 2048 / columns, columns};
}

MoveTiling block_tiling(Device device) {
  // A CPU's loops stop at a block's edge, and memory is fastest along whole rows.
  return device.is_cpu() ? MoveTiling{32, 1024} : MoveTiling{16, 64};
}

void launch_add_rows(const Call& call, const JaggedTensor& out, const Tensor& jagged,
                     const Tensor& padded) {
  if (!call.writes(out.values))
    return;
  JaggedTensor flat{flatten_from(call, out.values, 1), out.offsets};
  i64 width = flat.values.size(1);
  auto [rows, columns] = row_tiling(call.stream().device(), width);
  add_rows_kernel().launch(call.stream(), {jagged_grid(flat, rows), ceil_div(width, columns)}, flat,
                           term(call, jagged, 1), term(call, padded, 2), rows, columns);
}

void launch_pad_rows(const Call& call, const Tensor& out, const JaggedTensor& x, double padding) {
  if (!call.writes(out))
    return;
  Tensor flat = flatten_from(call, out, 2);
  auto [rows, columns] = row_tiling(call.stream().device(), flat.size(2));
  Grid grid(ceil_div(flat.size(2), columns), ceil_div(flat.size(1), rows), flat.size(0));
  pad_rows_kernel().launch(call.stream(), grid,
                           JaggedTensor{flatten_from(call, x.values, 1), x.offsets}, flat,
                           encode_padding(out.dtype(), padding), rows, columns);
}

} // namespace serra::ops
