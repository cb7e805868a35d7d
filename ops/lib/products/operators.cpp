// The plans of the matrix products. Each gradient of a batched one is another of the four.

#include "ops/lib/core/operator.h"
#include "ops/lib/core/tiling.h"
#include "ops/lib/schedule/schedule.h"
#include "serra/ops/matmul.h"
#include "serra/ops/products.h"

namespace serra {
namespace {

using namespace ops;

/// Stands for the size of an axis that differs from segment to segment.
constexpr i64 varies = 64;

void plan_matmul(Planner& p) {
  const Array a = p.input(p["a"], 2), b = p.input(p["b"], 2);
  p.require_same_dtype(a, b);
  p.require(same(a.size(1), b.size(0)), "cannot multiply {} by {}", {a.shape, b.shape});
  const Array out = p.output(a.dtype, {a.size(0), b.size(1)});
  const Expr tf32 = uses_tf32(p.number("allow_tf32"), a.dtype);
  // Two warpgroups that each hold 64 x 256 sums read the least shared memory for their work.
  const Expr is_wide = !is_cpu() && plan::has_warpgroups() && a.dtype != DType::f32;
  const plan::Tuned key{
      .dtype = a.dtype,
      .widths = b.shape.sizes,
      .rows = a.size(0),
      .flags = {{"aT", a.stride(1) != 1}, {"bT", b.stride(1) != 1}, {"tf32", tf32}},
      .tiles = {128, select(is_wide && out.size(1) > 128, 256, 128),
                select(is_cpu(), 128, select(a.dtype == DType::f32, 16, select(is_wide, 64, 32)))}};
  p.filling(out, [&] {
    p.launch("matmul", {ceil_div(out.size(0), tile(0)), ceil_div(out.size(1), tile(1))},
             {a, b, out, tile(0), tile(1), tile(2)},
             {select(is_cpu(), 4, 8), select(is_cpu(), 2, 3), tf32, key});
  });
}

/// Declares x and y. Each method then fills `out`, if it is present.
class Products {
public:
  Products(Planner& p, const char* bound, int x_rank, int y_rank)
      : p_(p), bound_(p.bound(bound)), x(p.jagged(p["x"], p["x_offsets"], x_rank)),
        y{p.input(p["y"], y_rank), x.offsets} {
    p.require_same_dtype(x.values, y.values);
  }

  /// A_b · b[b].
  void jagged_by_dense(const Array& out, const JaggedArray& a, const Array& b) const {
    p_.filling(out, [&] {
      launch("jagged_dense_bmm", {jagged_grid(a, tile(0)), ceil_div(out.size(1), tile(1))},
             {a, b, out, bound_}, a, {varies, out.size(1), b.size(1)}, b.stride(2) != 1);
    });
  }

  /// A_bᵀ · B_b.
  void over_rows(const Array& out, const JaggedArray& a, const Array& b) const {
    p_.filling(out, [&] {
      launch("jagged_jagged_bmm",
             {out.size(0), ceil_div(out.size(1), tile(0)), ceil_div(out.size(2), tile(1))},
             {a, b, out, bound_, long_first(p_, a, a, bound_)}, a,
             {out.size(1), out.size(2), varies});
    });
  }

  /// A_b · B_b or A_bᵀ · B_b, for blocks A.
  void blocks_by_jagged(const JaggedArray& out, const JaggedArray& a, bool transposed,
                        const JaggedArray& b) const {
    const Expr width = out.values.size(1);
    p_.filling(out.values, [&] {
      launch("array_jagged_bmm_jagged_out", {jagged_grid(out, tile(0)), ceil_div(width, tile(1))},
             {a, b, out, bound_, long_first(p_, out, b, bound_), transposed}, out,
             {varies, width, varies}, transposed);
    });
  }

  /// The blocks A_b · B_bᵀ.
  void row_by_row(const JaggedArray& out, const JaggedArray& a, const JaggedArray& b) const {
    p_.filling(out.values, [&] {
      // On a GPU, finding its block takes a program longer than one tile does.
      const Expr share = select(is_cpu(), 1, 4) * block_share;
      launch("jagged_jagged_bmm_jagged_out", {jagged_grid(out, share)}, {a, b, out, bound_, share},
             a, {varies, varies, a.values.size(1)});
    });
  }

  /// Declares the gradient of an output of this shape, and gives it with those of x and y.
  std::array<Array, 3> gradients(const Sizes& shape) const {
    return {p_.input(p_["grad"], x.values.dtype, shape), p_.gradient(0, x.values),
            p_.gradient(1, y.values)};
  }

private:
  /// `sizes` are the rows, columns and depth of the product for each segment of `jagged`.
  void launch(const char* kernel, const Exprs& grid, plan::Arguments arguments,
              const JaggedArray& jagged, const Exprs& sizes, const Expr& transposed = false) const {
    const Expr dtype = x.values.dtype, tf32 = uses_tf32(p_.number("allow_tf32"), dtype);
    const auto fitted = [&](int axis, const Expr& on_gpu) {
      return select(is_cpu(), tile_size(sizes[axis], 16, 128), on_gpu);
    };
    const plan::Tuned key{
        .dtype = dtype,
        .widths = sizes,
        .rows = jagged.values.size(0),
        .batch = jagged.offsets.batch(),
        .bound = bound_,
        .flags = {{"transposed", transposed}, {"tf32", tf32}},
        // On a GPU, the largest of these gives each thread of four warps 64 accumulators.
        .tiles = {fitted(0, 64), fitted(1, tile_size(sizes[1], 32, 128)),
                  fitted(2, select(dtype == DType::f32, 16, 32))}};
    arguments.insert(arguments.end(), {tile(0), tile(1), tile(2)});
    p_.launch(kernel, grid, arguments,
              {.stages = select(is_cpu(), 2, 3), .allow_tf32 = tf32, .tuned = key});
  }

  Planner& p_;
  Expr bound_;

public:
  /// Until it is given its own, y has the offsets of x.
  JaggedArray x, y;
};

void jagged_dense(bool is_backward, Planner& p) {
  const Products in(p, "N", 2, 3);
  const auto& [x, y] = std::tie(in.x, in.y.values);
  p.require_batch(y);
  p.require_same_size(x.values, 1, y, 1);
  const Sizes shape{x.values.size(0), y.size(2)};
  if (!is_backward)
    return in.jagged_by_dense(p.output(y.dtype, shape), x, y);
  const auto [grad, dx, dy] = in.gradients(shape);
  in.jagged_by_dense(dx, {grad, x.offsets}, y.transpose(1, 2));
  in.over_rows(dy, x, grad);
}

void jagged_jagged(bool is_backward, Planner& p) {
  const Products in(p, "N", 2, 2);
  const auto& [x, y] = std::tie(in.x, in.y);
  p.require_same_size(x.values, 0, y.values, 0);
  const Sizes shape{x.offsets.batch(), x.values.size(1), y.values.size(1)};
  if (!is_backward)
    return in.over_rows(p.output(y.values.dtype, shape), x, y.values);
  const auto [grad, dx, dy] = in.gradients(shape);
  in.jagged_by_dense(dx, y, grad.transpose(1, 2));
  in.jagged_by_dense(dy, x, grad);
}

/// FBGEMM's schemas repeat what offsets already say. No kernel reads those arguments.
void check_repeats(Planner& p) {
  for (const std::string name : {"x", "y", "z"})
    p.repeated_lengths(p[name + "_lengths"], {p[name + "_offsets"], Reading::lengths});
}

void array_jagged(bool is_backward, Planner& p) {
  Products in(p, "max_seq_len", 1, 2);
  auto [x, y] = std::tie(in.x, in.y);
  y.offsets = p.offsets(p["y_offsets"], y.values.size(0));
  const Series sides{y.offsets, Reading::lengths};
  p.check_blocks(x.offsets, sides, sides);
  if (!is_backward) {
    p.repeated_offsets(p["z_offsets"], sides);
    check_repeats(p);
    return in.blocks_by_jagged({p.output(y.values.dtype, y.values.shape), y.offsets}, x, false, y);
  }
  const auto [grad, dx, dy] = in.gradients(y.values.shape);
  in.row_by_row({dx, x.offsets}, {grad, y.offsets}, y);
  in.blocks_by_jagged({dy, y.offsets}, x, true, {grad, y.offsets});
}

void blocks(bool is_backward, Planner& p) {
  Products in(p, "max_seq_len", 2, 2);
  auto [x, y] = std::tie(in.x, in.y);
  p.require_same_size(x.values, 1, y.values, 1);
  y.offsets = p.offsets(p["y_offsets"], y.values.size(0));
  const Expr elements = is_backward ? p.input(p["grad"], 1).size(0) : p.given_rows();
  const Array z_offsets = p.offsets(p["z_offsets"], elements);
  p.check_blocks(z_offsets, {x.offsets, Reading::lengths}, {y.offsets, Reading::lengths});
  if (!is_backward) {
    check_repeats(p);
    return in.row_by_row({p.output(x.values.dtype, {p.last_offset(z_offsets)}), z_offsets}, x, y);
  }
  const auto [grad, dx, dy] = in.gradients({elements});
  in.blocks_by_jagged({dx, x.offsets}, {grad, z_offsets}, false, y);
  in.blocks_by_jagged({dy, y.offsets}, {grad, z_offsets}, true, x);
}

Passes define_product(const std::string& schema, void (*body)(bool, Planner&)) {
  return define_operator({.schema = schema,
                          .forward = std::bind_front(body, false),
                          .differentiable = {"x", "y"},
                          .backward = std::bind_front(body, true),
                          .autocast = 2,
                          .measured = body == blocks});
}

const std::string one_offsets = "(Tensor x, Tensor y, Tensor x_offsets, int N, bool allow_tf32, "
                                "bool use_fbgemm_kernel=True) -> Tensor";
const std::string three_offsets =
    "(Tensor x, Tensor y, Tensor x_lengths, Tensor x_offsets, Tensor y_lengths, Tensor y_offsets, "
    "Tensor z_lengths, Tensor z_offsets, int max_seq_len, bool allow_tf32) -> Tensor";

const Passes dense = define_operator({
    .schema = "matmul(Tensor a, Tensor b, bool allow_tf32=False) -> Tensor",
    .forward = plan_matmul,
    .autocast = 2,
});
const Passes by_dense = define_product("sll_jagged_dense_bmm" + one_offsets, jagged_dense);
const Passes by_jagged = define_product("sll_jagged_jagged_bmm" + one_offsets, jagged_jagged);
const Passes of_array =
    define_product("sll_array_jagged_bmm_jagged_out" + three_offsets, array_jagged);
const Passes to_blocks = define_product("sll_jagged_jagged_bmm_jagged_out" + three_offsets, blocks);

/// The arguments of a backward pass of `three_offsets`, less the lengths that offsets repeat.
std::array<plan::Value, 13> backward_arguments(const Tensor& grad, const JaggedTensor& x,
                                               const JaggedTensor& y, const plan::Value& z_offsets,
                                               i64 max_length, bool allow_tf32) {
  const plan::Value none;
  return {grad, none,      none, x.values,  y.values,   none,      x.offsets,
          none, y.offsets, none, z_offsets, max_length, allow_tf32};
}

} // namespace

Tensor matmul(const Stream& stream, const Tensor& a, const Tensor& b, bool allow_tf32) {
  return dense(__func__, stream, {a, b, allow_tf32});
}

void matmul_into(const Stream& stream, const Tensor& out, const Tensor& a, const Tensor& b,
                 bool allow_tf32) {
  dense.into(__func__, stream, {out}, {a, b, allow_tf32});
}

Tensor jagged_dense_bmm(const Stream& stream, const JaggedTensor& x, const Tensor& y,
                        i64 max_length, bool allow_tf32) {
  return by_dense(__func__, stream, {x.values, y, x.offsets, max_length, allow_tf32});
}

void jagged_dense_bmm_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                           const Tensor& y, i64 max_length, bool allow_tf32) {
  by_dense.into(__func__, stream, {out}, {x.values, y, x.offsets, max_length, allow_tf32});
}

BinaryGradients jagged_dense_bmm_backward(const Stream& stream, const Tensor& grad,
                                          const JaggedTensor& x, const Tensor& y, i64 max_length,
                                          bool allow_tf32) {
  return by_dense.backward(__func__, stream,
                           {grad, {}, {}, x.values, y, x.offsets, max_length, allow_tf32});
}

void jagged_dense_bmm_backward_into(const Stream& stream, const BinaryGradients& out,
                                    const Tensor& grad, const JaggedTensor& x, const Tensor& y,
                                    i64 max_length, bool allow_tf32) {
  by_dense.backward_into(__func__, stream, {out.x, out.y},
                         {grad, {}, {}, x.values, y, x.offsets, max_length, allow_tf32});
}

Tensor jagged_jagged_bmm(const Stream& stream, const JaggedTensor& x, const Tensor& y,
                         i64 max_length, bool allow_tf32) {
  return by_jagged(__func__, stream, {x.values, y, x.offsets, max_length, allow_tf32});
}

void jagged_jagged_bmm_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                            const Tensor& y, i64 max_length, bool allow_tf32) {
  by_jagged.into(__func__, stream, {out}, {x.values, y, x.offsets, max_length, allow_tf32});
}

BinaryGradients jagged_jagged_bmm_backward(const Stream& stream, const Tensor& grad,
                                           const JaggedTensor& x, const Tensor& y, i64 max_length,
                                           bool allow_tf32) {
  return by_jagged.backward(__func__, stream,
                            {grad, {}, {}, x.values, y, x.offsets, max_length, allow_tf32});
}

void jagged_jagged_bmm_backward_into(const Stream& stream, const BinaryGradients& out,
                                     const Tensor& grad, const JaggedTensor& x, const Tensor& y,
                                     i64 max_length, bool allow_tf32) {
  by_jagged.backward_into(__func__, stream, {out.x, out.y},
                          {grad, {}, {}, x.values, y, x.offsets, max_length, allow_tf32});
}

Tensor array_jagged_bmm_jagged_out(const Stream& stream, const JaggedTensor& x,
                                   const JaggedTensor& y, i64 max_length, bool allow_tf32) {
  return of_array(
      __func__, stream,
      {x.values, y.values, {}, x.offsets, {}, y.offsets, {}, {}, max_length, allow_tf32});
}

void array_jagged_bmm_jagged_out_into(const Stream& stream, const Tensor& out,
                                      const JaggedTensor& x, const JaggedTensor& y, i64 max_length,
                                      bool allow_tf32) {
  of_array.into(__func__, stream, {out},
                {x.values, y.values, {}, x.offsets, {}, y.offsets, {}, {}, max_length, allow_tf32});
}

BinaryGradients array_jagged_bmm_jagged_out_backward(const Stream& stream, const Tensor& grad,
                                                     const JaggedTensor& x, const JaggedTensor& y,
                                                     i64 max_length, bool allow_tf32) {
  return of_array.backward(__func__, stream,
                           backward_arguments(grad, x, y, {}, max_length, allow_tf32));
}

void array_jagged_bmm_jagged_out_backward_into(const Stream& stream, const BinaryGradients& out,
                                               const Tensor& grad, const JaggedTensor& x,
                                               const JaggedTensor& y, i64 max_length,
                                               bool allow_tf32) {
  of_array.backward_into(__func__, stream, {out.x, out.y},
                         backward_arguments(grad, x, y, {}, max_length, allow_tf32));
}

Tensor jagged_jagged_bmm_jagged_out(const Stream& stream, const JaggedTensor& x,
                                    const JaggedTensor& y, const Tensor& z_offsets, i64 max_length,
                                    bool allow_tf32) {
  return to_blocks(
      __func__, stream,
      {x.values, y.values, {}, x.offsets, {}, y.offsets, {}, z_offsets, max_length, allow_tf32});
}

void jagged_jagged_bmm_jagged_out_into(const Stream& stream, const Tensor& out,
                                       const JaggedTensor& x, const JaggedTensor& y,
                                       const Tensor& z_offsets, i64 max_length, bool allow_tf32) {
  to_blocks.into(
      __func__, stream, {out},
      {x.values, y.values, {}, x.offsets, {}, y.offsets, {}, z_offsets, max_length, allow_tf32});
}

BinaryGradients jagged_jagged_bmm_jagged_out_backward(const Stream& stream,
                                                      const JaggedTensor& grad,
                                                      const JaggedTensor& x, const JaggedTensor& y,
                                                      i64 max_length, bool allow_tf32) {
  return to_blocks.backward(
      __func__, stream,
      backward_arguments(grad.values, x, y, grad.offsets, max_length, allow_tf32));
}

void jagged_jagged_bmm_jagged_out_backward_into(const Stream& stream, const BinaryGradients& out,
                                                const JaggedTensor& grad, const JaggedTensor& x,
                                                const JaggedTensor& y, i64 max_length,
                                                bool allow_tf32) {
  to_blocks.backward_into(
      __func__, stream, {out.x, out.y},
      backward_arguments(grad.values, x, y, grad.offsets, max_length, allow_tf32));
}

} // namespace serra
