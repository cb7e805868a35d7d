// Checks and launches the elementwise operators.

#include "ops/lib/kernels/kernels.h"
#include "ops/lib/lengths.h"
#include "ops/lib/moves.h"
#include "ops/lib/operators.h"

#include <algorithm>

namespace serra::ops {
namespace {

void declare_scaling(Call& call, const Named& x, const Tensor& offsets, const Tensor& y,
                     i64 bound) {
  call.input(x, 1);
  call.input({"y", y}, 2, Types::masks);
  if (y.dtype() != DType::boolean)
    call.check_same_dtype(x, {"y", y});
  call.offsets({"x_offsets", offsets}, x.tensor.size(0));
  call.check_bound(bound);
  Lengths sides = read_sides(call, {"x_offsets", offsets});
  for (std::size_t b = 0; b < sides.size(); ++b)
    if (i64 side = std::min(sides[b], bound); side > std::min(y.size(0), y.size(1)))
      call.refuse("block {0} needs y to be at least [{1}, {1}], got {2}", b, side, to_string(y));
}

Tensor launch_scaling(const Call& call, const Tensor& out, const JaggedTensor& x, const Tensor& y,
                      i64 bound) {
  auto [rows, columns] = block_tiling(call.stream().device());
  if (call.writes(out))
    scale_blocks_kernel().launch(call.stream(), block_grid(x), x.values, y,
                                 JaggedTensor{out, x.offsets}, bound, rows, columns);
  return out;
}

} // namespace

JaggedTensor prepend(Call& call, const Tensor& a, const JaggedTensor& b, i64 bound) {
  call.input({"a", a}, 1, Types::numbers);
  call.input({"b", b.values}, 1, Types::numbers);
  call.check_same_dtype({"a", a}, {"b", b.values});
  i64 count = b.values.size(0) + call.offsets({"a_offsets", b.offsets}, b.values.size(0));
  call.check_batch({"a", a});
  call.check_bound(bound);
  if (b.offsets.dtype() == DType::i32 && count > INT32_MAX)
    call.refuse("a_offsets is i32, which cannot count the output's {} elements", count);
  JaggedTensor out{call.output(a.dtype(), {count}),
                   call.output(b.offsets.dtype(), b.offsets.shape())};
  int tile = call.stream().device().is_cpu() ? 256 : 512;
  if (call.writes(out.offsets))
    prepend_kernel().launch(call.stream(), jagged_grid(b, tile), a, b, out.values, out.offsets,
                            bound, tile);
  return out;
}

Tensor differences(Call& call, const JaggedTensor& a, const Tensor& block_offsets, i64 bound) {
  Named offsets{"offsets_b", block_offsets};
  call.input({"a", a.values}, 1, Types::numbers);
  call.offsets({"offsets_a", a.offsets}, a.values.size(0));
  call.offsets(offsets);
  call.check_bound(bound);
  Lengths sides = read_lengths(call, a.offsets);
  for (i64& side : sides)
    side = std::max<i64>(side - 1, 0);
  check_blocks(call, offsets, sides, sides);
  JaggedTensor out{call.jagged_output(a.values.dtype(), offsets), block_offsets};
  auto [rows, columns] = block_tiling(call.stream().device());
  if (call.writes(out.values))
    differences_kernel().launch(call.stream(), block_grid(out), a, out, bound, rows, columns);
  return out.values;
}

Tensor scale_blocks(Call& call, const JaggedTensor& x, const Tensor& y, i64 bound) {
  declare_scaling(call, {"x", x.values}, x.offsets, y, bound);
  return launch_scaling(call, call.output(x.values.dtype(), x.values.shape()), x, y, bound);
}

Tensor scale_blocks_backward(Call& call, const JaggedTensor& grad, const Tensor& y, i64 bound) {
  declare_scaling(call, {"grad", grad.values}, grad.offsets, y, bound);
  return launch_scaling(call, call.gradient({"x", grad.values}), grad, y, bound);
}

Tensor add_padded(Call& call, const JaggedTensor& x, const Tensor& y) {
  call.input({"x", x.values}, 2, Types::numbers);
  call.input({"y", y}, 3, Types::numbers);
  call.check_same_dtype({"x", x.values}, {"y", y});
  call.check_same_size({"x", x.values}, 1, {"y", y}, 2);
  call.offsets({"x_offsets", x.offsets}, x.values.size(0));
  call.check_batch({"y", y});
  Tensor out = call.output(y.dtype(), x.values.shape());
  launch_add_rows(call, {out, x.offsets}, x.values, y);
  return out;
}

BinaryGradients add_padded_backward(Call& call, const JaggedTensor& grad, i64 y_rows) {
  const auto& [values, offsets] = grad;
  call.input({"grad", values}, 2, Types::numbers);
  i64 batch = call.offsets({"x_offsets", offsets}, values.size(0));
  call.check_count("y_rows", y_rows);
  BinaryGradients d{call.gradient({"x", values}),
                    call.gradient("y", values.dtype(), {batch, y_rows, values.size(1)})};
  launch_add_rows(call, {d.x, offsets}, values, {});
  launch_pad_rows(call, d.y, grad, 0);
  return d;
}

} // namespace serra::ops
