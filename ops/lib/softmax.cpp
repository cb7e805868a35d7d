// Checks and launches the jagged softmax.

#include "serra/ops/softmax.h"

#include "ops/lib/call.h"
#include "ops/lib/kernels/kernels.h"
#include "serra/dsl/math.h"

namespace serra {
namespace {

constexpr std::string_view name = "jagged_softmax";

void check_inputs(const ops::Call& call, const JaggedTensor& x, i64 max_length) {
  call.check_matrices({{"x", x.values}});
  call.check_bound(max_length);
  call.check_offsets(x.offsets, x.values.size(0));
}

void launch(const Stream& stream, const Tensor& out, const JaggedTensor& x, i64 max_length) {
  // A CPU pays for the rows of a tile that a short segment lacks, so its tiles are low.
  bool on_cpu = stream.device().is_cpu();
  int columns = ops::tile_size(out.size(1), 1, on_cpu ? 128 : 64);
  int rows = on_cpu ? std::max(8, 64 / columns) : 2048 / columns;
  Grid grid(out.size(0) == 0 ? 0 : x.offsets.size(0), ceil_div(out.size(1), columns));
  ops::softmax_kernel().launch(stream, grid, x, out, max_length, rows, columns);
}

} // namespace

Tensor jagged_softmax(const Stream& stream, const JaggedTensor& x, i64 max_length) {
  ops::Call call(name, stream);
  check_inputs(call, x, max_length);
  Tensor out = call.new_output(x.values.dtype(), x.values.shape());
  launch(stream, out, x, max_length);
  return out;
}

void jagged_softmax_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                         i64 max_length) {
  ops::Call call(name, stream);
  check_inputs(call, x, max_length);
  call.check_output(out, x.values.dtype(), x.values.shape(),
                    {{"x", x.values}, {"offsets", x.offsets}});
  launch(stream, out, x, max_length);
}

} // namespace serra
