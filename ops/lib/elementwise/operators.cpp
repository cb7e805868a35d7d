// The plans of the elementwise operators.

#include "ops/lib/core/operator.h"
#include "ops/lib/core/tiling.h"
#include "ops/lib/padding/moves.h"
#include "serra/ops/elementwise.h"

namespace serra {
namespace {

using namespace ops;

void prepend(Planner& p) {
  const Array a = p.input(p["a"], 1, Types::numbers);
  const JaggedArray b = p.jagged(p["b"], p["a_offsets"], 1, Types::numbers);
  p.require_same_dtype(a, b.values);
  p.require_batch(a);
  const Expr bound = p.bound("max_seq_len"), count = b.values.size(0) + b.offsets.batch();
  p.require(b.offsets.dtype != DType::i32 || count <= INT32_MAX,
            "a_offsets is i32, which cannot count the output's {} elements", {count});
  const Array out = p.output(a.dtype, {count});
  const Array out_offsets = p.output(b.offsets.dtype, b.offsets.shape, 1);
  constexpr int BM = 512;
  p.when(!is_cpu(),
         [&] { p.launch("prepend", {jagged_grid(b, BM)}, {a, b, out, out_offsets, bound, BM}); });
  // A CPU would take longer to find a short segment than to copy it.
  p.when(is_cpu(), [&] {
    constexpr int share = 16384;
    p.launch("shift_offsets", {ceil_div(b.offsets.size(0), BM)}, {b.offsets, out_offsets, BM});
    p.launch("prepend_in_shares", {ceil_div(count, share)},
             {a, b.values, out_offsets, out, bound, share, 128, false});
  });
}

void differences(Planner& p) {
  const JaggedArray a = p.jagged(p["a"], p["offsets_a"], 1, Types::numbers);
  const Array offsets = p.offsets(p["offsets_b"], p.given_rows());
  const Expr bound = p.bound("max_seq_len");
  p.check_blocks(offsets, {a.offsets, Reading::gaps}, {a.offsets, Reading::gaps});
  const JaggedArray out{p.output(a.values.dtype, {p.last_offset(offsets)}), offsets};
  const auto [rows, columns] = block_tiles();
  p.filling(out.values, [&] {
    p.launch("differences", {jagged_grid(out, block_share)}, {a, out, bound, rows, columns});
  });
}

/// The gradient of the jagged argument x, which the typed functions do not pass.
JaggedArray gradient_like_x(Planner& p, int rank, Types types) {
  p.when(p["x"].present, [&] { p.input(p["grad"], p["x"].dtype, p["x"].shape); });
  return p.jagged(p["grad"], p["x_offsets"], rank, types);
}

/// The gradient is the same product.
void scale_blocks(bool is_backward, Planner& p) {
  const auto [x, offsets] =
      is_backward ? gradient_like_x(p, 1, Types::floats) : p.jagged(p["x"], p["x_offsets"], 1);
  const Array y = p.input(p["y"], 2, Types::masks);
  p.when(y.dtype != DType::boolean, [&] { p.require_same_dtype(x, y); });
  const Expr bound = p.bound("max_seq_len");
  p.check_squares(offsets);
  if (!is_backward)
    p.repeated_lengths(p["x_seq_lengths"], {offsets, Reading::sides});
  p.check(plan::Check::Kind::fit, {{offsets, Reading::sides}}, {bound, min(y.size(0), y.size(1))},
          {"block {0} needs y to be at least [{1}, {1}]"}, y);
  const JaggedArray out{is_backward ? p.gradient(0, x.called("x")) : p.output(x.dtype, x.shape),
                        offsets};
  const auto [rows, columns] = block_tiles();
  p.filling(out.values, [&] {
    p.launch("scale_blocks", {jagged_grid(out, block_share)}, {x, y, out, bound, rows, columns});
  });
}

void add_padded(Planner& p) {
  p.when(p["max_seq_len"].present, [&] { p.bound("max_seq_len"); });
  const auto [x, offsets] = p.jagged(p["x"], p["x_offsets"], 2, Types::numbers);
  const Array y = p.input(p["y"], 3, Types::numbers);
  p.require_same_dtype(x, y);
  p.require_same_size(x, 1, y, 2);
  p.require_batch(y);
  add_rows(p, {p.output(x.dtype, x.shape), offsets}, x, y);
}

void add_padded_backward(Planner& p) {
  const JaggedArray grad = gradient_like_x(p, 2, Types::numbers);
  const auto& [values, offsets] = grad;
  const Array dx = p.gradient(0, values.called("x"));
  const Array dy =
      p.gradient(1, "y", values.dtype, {offsets.batch(), p["y"].size(1), values.size(1)});
  add_rows(p, {dx, offsets}, values, {});
  pad_rows(p, dy, grad, 0);
}

const Passes cat = define_operator({
    .schema = "sll_dense_jagged_cat_jagged_out(Tensor a, Tensor b, Tensor a_offsets, "
              "int max_seq_len) -> (Tensor, Tensor)",
    .forward = prepend,
    .exact = true,
});

const Passes subtract = define_operator({
    .schema = "sll_jagged_self_substraction_jagged_out(Tensor a, Tensor offsets_a, "
              "Tensor offsets_b, int max_seq_len) -> Tensor",
    .forward = differences,
    .measured = true,
});

const Passes multiply = define_operator({
    .schema = "sll_jagged_dense_elementwise_mul_jagged_out(Tensor x, Tensor y, "
              "Tensor x_seq_lengths, Tensor x_offsets, int max_seq_len) -> Tensor",
    .forward = std::bind_front(scale_blocks, false),
    .differentiable = {"x"},
    .backward = std::bind_front(scale_blocks, true),
});

const Passes add = define_operator({
    .schema = "sll_jagged_dense_elementwise_add(Tensor x, Tensor x_offsets, Tensor y, "
              "int max_seq_len, bool use_fbgemm_kernel=True) -> Tensor",
    .forward = add_padded,
    .differentiable = {"x", "y"},
    .backward = add_padded_backward,
});

} // namespace

JaggedTensor dense_jagged_cat_jagged_out(const Stream& stream, const Tensor& a,
                                         const JaggedTensor& b, i64 max_length) {
  std::array<Tensor, 2> made;
  cat.forward_plan->run({__func__, stream, {a, b.values, b.offsets, max_length}, {}, made});
  return {std::move(made[0]), std::move(made[1])};
}

void dense_jagged_cat_jagged_out_into(const Stream& stream, const JaggedTensor& out,
                                      const Tensor& a, const JaggedTensor& b, i64 max_length) {
  cat.into(__func__, stream, {out.values, out.offsets}, {a, b.values, b.offsets, max_length});
}

Tensor jagged_self_substraction_jagged_out(const Stream& stream, const JaggedTensor& a,
                                           const Tensor& z_offsets, i64 max_length) {
  return subtract(__func__, stream, {a.values, a.offsets, z_offsets, max_length});
}

void jagged_self_substraction_jagged_out_into(const Stream& stream, const Tensor& out,
                                              const JaggedTensor& a, const Tensor& z_offsets,
                                              i64 max_length) {
  subtract.into(__func__, stream, {out}, {a.values, a.offsets, z_offsets, max_length});
}

Tensor jagged_dense_elementwise_mul_jagged_out(const Stream& stream, const JaggedTensor& x,
                                               const Tensor& y, i64 max_length) {
  return multiply(__func__, stream, {x.values, y, {}, x.offsets, max_length});
}

void jagged_dense_elementwise_mul_jagged_out_into(const Stream& stream, const Tensor& out,
                                                  const JaggedTensor& x, const Tensor& y,
                                                  i64 max_length) {
  multiply.into(__func__, stream, {out}, {x.values, y, {}, x.offsets, max_length});
}

Tensor jagged_dense_elementwise_mul_jagged_out_backward(const Stream& stream,
                                                        const JaggedTensor& grad, const Tensor& y,
                                                        i64 max_length) {
  return multiply
      .backward(__func__, stream, {grad.values, {}, {}, {}, y, {}, grad.offsets, max_length})
      .x;
}

void jagged_dense_elementwise_mul_jagged_out_backward_into(const Stream& stream, const Tensor& out,
                                                           const JaggedTensor& grad,
                                                           const Tensor& y, i64 max_length) {
  multiply.backward_into(__func__, stream, {out},
                         {grad.values, {}, {}, {}, y, {}, grad.offsets, max_length});
}

Tensor jagged_dense_elementwise_add(const Stream& stream, const JaggedTensor& x, const Tensor& y) {
  return add(__func__, stream, {x.values, x.offsets, y});
}

void jagged_dense_elementwise_add_into(const Stream& stream, const Tensor& out,
                                       const JaggedTensor& x, const Tensor& y) {
  add.into(__func__, stream, {out}, {x.values, x.offsets, y});
}

BinaryGradients jagged_dense_elementwise_add_backward(const Stream& stream,
                                                      const JaggedTensor& grad, i64 y_rows) {
  return add.backward(
      __func__, stream,
      {grad.values, {}, {}, {}, grad.offsets, padded_to(__func__, "y_rows", y_rows)});
}

void jagged_dense_elementwise_add_backward_into(const Stream& stream, const BinaryGradients& out,
                                                const JaggedTensor& grad, i64 y_rows) {
  add.backward_into(__func__, stream, {out.x, out.y},
                    {grad.values, {}, {}, {}, grad.offsets, padded_to(__func__, "y_rows", y_rows)});
}

} // namespace serra
