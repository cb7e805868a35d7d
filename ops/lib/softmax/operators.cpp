// The plans of the softmaxes. Each shares its kernel with its gradient.

#include "ops/lib/core/operator.h"
#include "ops/lib/core/tiling.h"
#include "ops/lib/schedule/schedule.h"
#include "serra/ops/softmax.h"

namespace serra {
namespace {

using namespace ops;

/// In elements, of what a CPU takes at once.
constexpr int largest_tile = 65536, longest_line = 4096;

/// The forward pass over logits, or the backward pass over the forward one's output.
struct Pass {
  Pass(Planner& p, bool is_backward, int rank, const char* offsets) {
    const JaggedArray x =
        p.jagged(is_backward ? p["output"].called("z") : p["x"], p[offsets], rank);
    bound = p.bound("max_seq_len");
    if (rank == 1)
      p.check_squares(x.offsets);
    if (rank == 1 && !is_backward)
      p.repeated_offsets(p["offsets"], {x.offsets, Reading::sides});
    const Array grad = is_backward ? p.input(p["grad"], x.values.dtype, x.values.shape) : Array();
    inputs = list({x.values, grad});
    out = {is_backward ? p.gradient(0, x.values.called("x"))
                       : p.output(x.values.dtype, x.values.shape),
           x.offsets};
  }

  Expr bound;
  plan::Argument inputs;
  JaggedArray out;
};

void down_rows(bool is_backward, Planner& p) {
  const auto [bound, inputs, out] = Pass(p, is_backward, 2, "x_offsets");
  const Expr width = out.values.size(1), columns = tile_size(width, 1, select(is_cpu(), 128, 64));
  // A CPU pays for the rows of a tile that a short segment lacks, so its tiles are low. On a GPU,
  // a few columns of a typical segment are work for only one warp.
  const Expr rows =
      select(is_cpu(), max(8, 64 / columns), select(columns < 8, 128, 2048) / columns);
  p.filling(out.values, [&] {
    p.launch("jagged_softmax", {out.offsets.size(0), ceil_div(width, columns)},
             {inputs, out, bound, long_first(p, out, out, bound), rows, columns,
              select(is_cpu(), min(largest_tile / columns, longest_line), 0)},
             {.warps = select(columns < 8, 1, 4)});
  });
}

void within_blocks(bool is_backward, Planner& p) {
  const auto [bound, inputs, out] = Pass(p, is_backward, 1, "offsets_total");
  const Expr down_columns = p.number("transpose");
  // Going down columns, a CPU reads memory faster in longer pieces of each row.
  const Expr columns = select(is_cpu() && down_columns, 1024, 64);
  // For the same reason it takes columns at once only where a tile holds their whole block.
  const Expr whole_rows = select(is_cpu(), select(down_columns, 256, 8), 0);
  const Expr whole_columns = select(is_cpu(), select(down_columns, 256, longest_line), 0);
  p.filling(out.values, [&] {
    p.launch("jagged2_softmax", {jagged_grid(out, block_share)},
             {inputs, out, bound, !down_columns, 16, columns, whole_rows, whole_columns});
  });
}

const Passes of_rows = define_operator({
    .schema = "sll_jagged_softmax(Tensor x, Tensor x_offsets, int max_seq_len, "
              "bool use_fbgemm_kernel=True) -> Tensor",
    .forward = std::bind_front(down_rows, false),
    .differentiable = {"x"},
    .backward = std::bind_front(down_rows, true),
});

const Passes of_blocks = define_operator({
    .schema = "sll_jagged2_softmax(Tensor x, Tensor offsets, Tensor offsets_total, "
              "int max_seq_len, bool transpose) -> Tensor",
    .forward = std::bind_front(within_blocks, false),
    .differentiable = {"x"},
    .backward = std::bind_front(within_blocks, true),
});

} // namespace

Tensor jagged_softmax(const Stream& stream, const JaggedTensor& x, i64 max_length) {
  return of_rows(__func__, stream, {x.values, x.offsets, max_length});
}

void jagged_softmax_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                         i64 max_length) {
  of_rows.into(__func__, stream, {out}, {x.values, x.offsets, max_length});
}

Tensor jagged_softmax_backward(const Stream& stream, const Tensor& grad, const JaggedTensor& z,
                               i64 max_length) {
  return of_rows.backward(__func__, stream, {grad, z.values, {}, {}, z.offsets, max_length}).x;
}

void jagged_softmax_backward_into(const Stream& stream, const Tensor& out, const Tensor& grad,
                                  const JaggedTensor& z, i64 max_length) {
  of_rows.backward_into(__func__, stream, {out}, {grad, z.values, {}, {}, z.offsets, max_length});
}

Tensor jagged2_softmax(const Stream& stream, const JaggedTensor& x, i64 max_length,
                       bool transpose) {
  return of_blocks(__func__, stream, {x.values, {}, x.offsets, max_length, transpose});
}

void jagged2_softmax_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                          i64 max_length, bool transpose) {
  of_blocks.into(__func__, stream, {out}, {x.values, {}, x.offsets, max_length, transpose});
}

Tensor jagged2_softmax_backward(const Stream& stream, const Tensor& grad, const JaggedTensor& z,
                                i64 max_length, bool transpose) {
  return of_blocks
      .backward(__func__, stream, {grad, z.values, {}, {}, {}, z.offsets, max_length, transpose})
      .x;
}

void jagged2_softmax_backward_into(const Stream& stream, const Tensor& out, const Tensor& grad,
                                   const JaggedTensor& z, i64 max_length, bool transpose) {
  of_blocks.backward_into(__func__, stream, {out},
                          {grad, z.values, {}, {}, {}, z.offsets, max_length, transpose});
}

} // namespace serra
