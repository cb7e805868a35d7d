// Checks and launches the conversions between jagged and padded data, and from lengths to offsets.

#include "ops/lib/kernels/kernels.h"
#include "ops/lib/lengths.h"
#include "ops/lib/moves.h"
#include "ops/lib/operators.h"
#include "serra/dsl/math.h"

#include <algorithm>
#include <cmath>

namespace serra::ops {
namespace {

/// Gives the number of segments.
i64 declare_values(Call& call, const JaggedTensor& x, std::optional<int> rank) {
  call.input({"values", x.values}, rank, Types::numbers);
  return call.offsets({"offsets", x.offsets}, x.values.size(0));
}

i64 declare_blocks(Call& call, const JaggedTensor& x) {
  i64 batch = declare_values(call, x, 1);
  read_sides(call, {"offsets", x.offsets});
  return batch;
}

void check_padding(const Call& call, DType dtype, i64 bound, double padding) {
  call.check_bound(bound);
  double limit = std::ldexp(1, 8 * size_of(dtype) - 1);
  if (is_integer(dtype) &&
      !(padding == std::trunc(padding) && padding >= -limit && padding < limit))
    call.refuse("padding_value is {}, which {} cannot hold", padding, to_string(dtype));
}

/// The length that the upstream gradient of a padded tensor was padded to.
i64 padded_length(const Tensor& grad) {
  return grad.rank() > 1 ? grad.size(1) : 1;
}

void check_total(const Call& call, const Tensor& lengths) {
  i64 room = lengths.dtype() == DType::i32 ? INT32_MAX : INT64_MAX;
  Lengths values = read_integers(call, lengths);
  for (std::size_t b = 0; b < values.size(); room -= values[b++]) {
    if (values[b] < 0)
      call.refuse("a length cannot be negative, but t_in[{}] is {}", b, values[b]);
    if (values[b] > room)
      call.refuse("the sum up to t_in[{}] does not fit {}", b, to_string(lengths.dtype()));
  }
}

} // namespace

Tensor pad_rows(Call& call, const JaggedTensor& x, i64 bound, double padding) {
  i64 batch = declare_values(call, x, std::nullopt);
  check_padding(call, x.values.dtype(), bound, padding);
  Tensor out = call.output(x.values.dtype(), join({batch, bound}, x.values.shape(), 1));
  launch_pad_rows(call, out, x, padding);
  return out;
}

Tensor pad_rows_backward(Call& call, const Tensor& grad, const JaggedTensor& x) {
  i64 batch = declare_values(call, x, std::nullopt);
  call.input({"grad", grad}, x.values.dtype(),
             join({batch, padded_length(grad)}, x.values.shape(), 1));
  Tensor out = call.gradient({"values", x.values});
  launch_add_rows(call, {out, x.offsets}, {}, grad);
  return out;
}

Tensor unpad_rows(Call& call, const Tensor& dense, const Tensor& offsets, std::optional<i64> rows) {
  call.input({"dense", dense}, std::nullopt, Types::numbers);
  if (dense.rank() < 2)
    call.refuse("dense must be [B, N, ...], got {}", to_string(dense));
  call.check_count("total_L", rows.value_or(0));
  call.offsets({"x_offsets", offsets}, rows.value_or(INT64_MAX));
  call.check_batch({"dense", dense});
  Dims row = join({}, dense.shape(), 2);
  Tensor out = rows ? call.output(dense.dtype(), join({*rows}, row))
                    : call.jagged_output(dense.dtype(), {"x_offsets", offsets}, row);
  launch_add_rows(call, {out, offsets}, {}, dense);
  return out;
}

Tensor unpad_rows_backward(Call& call, const JaggedTensor& grad, i64 dense_rows) {
  const auto& [values, offsets] = grad;
  call.input({"grad", values}, std::nullopt, Types::numbers);
  i64 batch = call.offsets({"x_offsets", offsets}, values.size(0));
  call.check_count("dense_rows", dense_rows);
  Tensor out = call.gradient("dense", values.dtype(), join({batch, dense_rows}, values.shape(), 1));
  launch_pad_rows(call, out, grad, 0);
  return out;
}

Tensor pad_blocks(Call& call, const JaggedTensor& x, i64 bound, double padding) {
  i64 batch = declare_blocks(call, x);
  check_padding(call, x.values.dtype(), bound, padding);
  Tensor out = call.output(x.values.dtype(), {batch, bound, bound});
  // Every program fills a whole tile, however small its block, so a GPU's tiles are large too.
  auto [rows, columns] = block_tiling(call.stream().device());
  rows = std::max(rows, 32);
  if (call.writes(out))
    pad_blocks_kernel().launch(call.stream(),
                               {ceil_div(bound, columns), ceil_div(bound, rows), batch}, x, out,
                               encode_padding(out.dtype(), padding), rows, columns);
  return out;
}

Tensor pad_blocks_backward(Call& call, const Tensor& grad, const JaggedTensor& x) {
  i64 batch = declare_blocks(call, x);
  call.input({"grad", grad}, x.values.dtype(), {batch, padded_length(grad), padded_length(grad)});
  JaggedTensor out{call.gradient({"values", x.values}), x.offsets};
  auto [rows, columns] = block_tiling(call.stream().device());
  if (call.writes(out.values))
    unpad_blocks_kernel().launch(call.stream(), block_grid(out), grad, out, rows, columns);
  return out.values;
}

Tensor running_sum(Call& call, const Tensor& lengths) {
  call.input({"t_in", lengths}, 1, Types::integers);
  check_total(call, lengths);
  Tensor out = call.output(lengths.dtype(), {lengths.size(0) + 1});
  if (!call.writes(out))
    return out;
  // A usual batch is one chunk and one launch. A huge one has one tile's worth of chunks.
  constexpr int tile = 1024;
  i64 chunk = std::max<i64>(16, ceil_div(out.size(0), tile * tile)) * tile;
  i64 chunks = ceil_div(out.size(0), chunk);
  Tensor sums = call.new_output(lengths.dtype(), {chunks - 1});
  chunk_sums_kernel().launch(call.stream(), chunks - 1, lengths, sums, chunk, tile);
  running_sum_kernel().launch(call.stream(), chunks, lengths, sums, out, chunk, tile);
  return out;
}

} // namespace serra::ops
