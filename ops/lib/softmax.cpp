// Checks and launches the softmaxes. Each shares its checks and its kernel with its gradient.

#include "ops/lib/kernels/kernels.h"
#include "ops/lib/lengths.h"
#include "ops/lib/operators.h"
#include "ops/lib/schedule.h"
#include "serra/dsl/math.h"

#include <algorithm>

namespace serra::ops {
namespace {

/// The forward pass over logits, or with a `grad` the backward pass over the forward one's output.
struct Pass {
  Pass(Call& call, const JaggedTensor& in, int rank, std::string_view offsets_name, i64 bound,
       const Tensor* grad)
      : inputs{in.values} {
    const auto& [values, offsets] = in;
    call.input({grad ? "z" : "x", values}, rank);
    call.offsets({offsets_name, offsets}, values.size(0));
    call.check_bound(bound);
    if (rank == 1)
      read_sides(call, {offsets_name, offsets});
    if (grad) {
      call.input({"grad", *grad}, values.dtype(), values.shape());
      inputs.push_back(*grad);
    }
    out = {grad ? call.gradient({"x", values}) : call.output(values.dtype(), values.shape()),
           offsets};
  }

  std::vector<Tensor> inputs;
  JaggedTensor out;
};

Tensor down_rows(Call& call, const JaggedTensor& in, i64 bound, const Tensor* grad) {
  auto [inputs, out] = Pass(call, in, 2, "x_offsets", bound, grad);
  if (!call.writes(out.values))
    return out.values;
  // A CPU pays for the rows of a tile that a short segment lacks, so its tiles are low.
  bool on_cpu = call.stream().device().is_cpu();
  i64 width = out.values.size(1);
  int columns = tile_size(width, 1, on_cpu ? 128 : 64);
  // On a GPU, a narrow strip of a typical segment is work for only one warp.
  LaunchOptions options{.warps = columns < 8 ? 1 : 4};
  int rows = on_cpu ? std::max(8, 64 / columns) : (columns < 8 ? 128 : 2048) / columns;
  softmax_kernel().launch(call.stream(), {out.offsets.size(0), ceil_div(width, columns)}, options,
                          inputs, out, bound, long_first(call, out, out, bound), rows, columns);
  return out.values;
}

Tensor within_blocks(Call& call, const JaggedTensor& in, i64 bound, bool down_columns,
                     const Tensor* grad) {
  auto [inputs, out] = Pass(call, in, 1, "offsets_total", bound, grad);
  // Going down columns, a CPU reads memory faster in longer pieces of each row.
  int columns = call.stream().device().is_cpu() && down_columns ? 256 : 64;
  if (call.writes(out.values))
    block_softmax_kernel().launch(call.stream(), block_grid(out), inputs, out, bound,
                                  down_columns ? 0 : 1, 16, columns);
  return out.values;
}

} // namespace

Tensor jagged_softmax(Call& call, const JaggedTensor& x, i64 bound) {
  return down_rows(call, x, bound, nullptr);
}

Tensor jagged_softmax_backward(Call& call, const Tensor& grad, const JaggedTensor& z, i64 bound) {
  return down_rows(call, z, bound, &grad);
}

Tensor jagged2_softmax(Call& call, const JaggedTensor& x, i64 bound, bool transpose) {
  return within_blocks(call, x, bound, transpose, nullptr);
}

Tensor jagged2_softmax_backward(Call& call, const Tensor& grad, const JaggedTensor& z, i64 bound,
                                bool transpose) {
  return within_blocks(call, z, bound, transpose, &grad);
}

} // namespace serra::ops
