// The plans of the conversions between jagged and padded data, and from lengths to offsets.

#include "ops/lib/core/operator.h"
#include "ops/lib/core/tiling.h"
#include "ops/lib/padding/moves.h"
#include "serra/ops/padding.h"

namespace serra {
namespace {

using namespace ops;
using plan::Op;

/// No one scalar type holds both every i64 and every f32, so a float travels as its bits.
Expr padding_of(Planner& p, const Expr& dtype) {
  const Expr value = p.number("padding_value"), whole = Expr::of(Op::to_integer, {value});
  const Expr is_float = is_among(dtype, is_operator_float);
  p.require(is_float || ((to_real(whole) == value || value == Expr::real(-0.0)) &&
                         (dtype == DType::i64 || whole == clamp(whole, INT32_MIN, INT32_MAX))),
            "padding_value is {}, which {} cannot hold", {as_real(value), as_dtype(dtype)});
  return select(is_float, Expr::of(Op::f32_bits, {value}), whole);
}

/// The length that the gradient of a padded tensor was padded to.
Expr padded_length(Planner& p) {
  const Array grad = p["grad"];
  p.require(!p["max_length"].present || grad.shape.rank < 2 ||
                grad.size(1) == p.number("max_length"),
            "max_length is {}, but grad is {}", {p.number("max_length"), grad});
  return grad.size(1);
}

void pad(Planner& p) {
  const JaggedArray x = p.jagged(p["values"], p["offsets"], {}, Types::numbers);
  const Sizes shape = join({x.offsets.batch(), p.bound("max_length")}, x.values.shape.from(1));
  const Expr padding = padding_of(p, x.values.dtype);
  pad_rows(p, p.output(x.values.dtype, shape), x, padding);
}

void pad_backward(Planner& p) {
  const auto [values, offsets] = p.jagged(p["values"], p["offsets"], {}, Types::numbers);
  const Array grad = p.input(p["grad"], values.dtype,
                             join({offsets.batch(), padded_length(p)}, values.shape.from(1)));
  add_rows(p, {p.gradient(0, values), offsets}, {}, grad);
}

void unpad(Planner& p) {
  const Array dense = p.input(p["dense"], {}, Types::numbers);
  p.require(dense.shape.rank >= 2, "dense must be [B, N, ...], got {}", {dense});
  const Expr is_told = p["total_L"].present, told = p.count("total_L");
  const Array offsets = p.offsets(p["x_offsets"], select(is_told, told, p.given_rows()));
  p.require_batch(dense);
  Expr last;
  p.when(!is_told, [&] { last = p.last_offset(offsets); });
  const Array out = p.output(dense.dtype, join({select(is_told, told, last)}, dense.shape.from(2)));
  add_rows(p, {out, offsets}, {}, dense);
}

void unpad_backward(Planner& p) {
  const JaggedArray grad = p.jagged(p["grad"], p["x_offsets"], {}, Types::numbers);
  const Sizes shape = join({grad.offsets.batch(), p["dense"].size(1)}, grad.values.shape.from(1));
  pad_rows(p, p.gradient(0, "dense", grad.values.dtype, shape), grad, 0);
}

JaggedArray square_blocks(Planner& p) {
  JaggedArray x = p.jagged(p["values"], p["offsets"], 1, Types::numbers);
  p.check_squares(x.offsets);
  return x;
}

void pad_blocks(Planner& p) {
  const JaggedArray x = square_blocks(p);
  const Expr bound = p.bound("max_length"), padding = padding_of(p, x.values.dtype);
  const Array out = p.output(x.values.dtype, {x.offsets.batch(), bound, bound});
  // Every program fills a whole tile, however small its block, so a GPU's tiles are large too.
  const Expr rows = select(is_cpu(), 32, 64), columns = block_tiles().columns;
  p.filling(out, [&] {
    p.launch("pad_blocks", {ceil_div(bound, columns), ceil_div(bound, rows), out.size(0)},
             {x, out, padding, rows, columns});
  });
}

void pad_blocks_backward(Planner& p) {
  const JaggedArray x = square_blocks(p);
  const Expr side = padded_length(p);
  const Array grad = p.input(p["grad"], x.values.dtype, {x.offsets.batch(), side, side});
  const JaggedArray out{p.gradient(0, x.values), x.offsets};
  const auto [rows, columns] = block_tiles();
  p.filling(out.values, [&] {
    p.launch("unpad_blocks", {jagged_grid(out, block_share)}, {grad, out, rows, columns});
  });
}

void running_sum(Planner& p) {
  const Array lengths = p.input(p["t_in"], 1, Types::integers);
  p.check(plan::Check::Kind::total, {{lengths}},
          {select(lengths.dtype == DType::i32, INT32_MAX, INT64_MAX)},
          {"a length cannot be negative, but t_in[{0}] is {1}",
           "the sum up to t_in[{0}] does not fit i32", "the sum up to t_in[{0}] does not fit i64"});
  sum_lengths(p, p.output(lengths.dtype, {lengths.size(0) + 1}), lengths, true);
}

const Passes to_padded = define_operator({
    .schema = "jagged_to_padded_dense(Tensor values, Tensor offsets, int max_length, "
              "float padding_value=0) -> Tensor",
    .forward = pad,
    .differentiable = {"values"},
    .backward = pad_backward,
    .exact = true,
});

const Passes to_jagged = define_operator({
    .schema = "dense_to_jagged(Tensor dense, Tensor x_offsets, int? total_L=None) -> Tensor",
    .forward = unpad,
    .differentiable = {"dense"},
    .backward = unpad_backward,
    .exact = true,
    .measured = true,
});

const Passes blocks_to_padded = define_operator({
    .schema = "sll_jagged2_to_padded_dense(Tensor values, Tensor offsets, int max_length, "
              "float padding_value) -> Tensor",
    .forward = pad_blocks,
    .differentiable = {"values"},
    .backward = pad_blocks_backward,
    .exact = true,
});

const Passes cumsum = define_operator({
    .schema = "asynchronous_complete_cumsum(Tensor t_in) -> Tensor",
    .forward = running_sum,
    .exact = true,
});

} // namespace

Tensor ops::padded_to(std::string_view caller, std::string_view name, i64 rows) {
  if (rows < 0)
    fail("{}: {} cannot be negative, got {}", caller, name, rows);
  return Tensor::placeholder({}, DType::boolean, {0, rows});
}

Tensor jagged_to_padded_dense(const Stream& stream, const JaggedTensor& x, i64 max_length,
                              double padding_value) {
  return to_padded(__func__, stream, {x.values, x.offsets, max_length, padding_value});
}

void jagged_to_padded_dense_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                                 i64 max_length, double padding_value) {
  to_padded.into(__func__, stream, {out}, {x.values, x.offsets, max_length, padding_value});
}

Tensor jagged_to_padded_dense_backward(const Stream& stream, const Tensor& grad,
                                       const JaggedTensor& x) {
  return to_padded.backward(__func__, stream, {grad, {}, {}, x.values, x.offsets}).x;
}

void jagged_to_padded_dense_backward_into(const Stream& stream, const Tensor& out,
                                          const Tensor& grad, const JaggedTensor& x) {
  to_padded.backward_into(__func__, stream, {out}, {grad, {}, {}, x.values, x.offsets});
}

Tensor dense_to_jagged(const Stream& stream, const Tensor& dense, const Tensor& offsets,
                       std::optional<i64> rows) {
  return to_jagged(__func__, stream, {dense, offsets, rows});
}

void dense_to_jagged_into(const Stream& stream, const Tensor& out, const Tensor& dense,
                          const Tensor& offsets) {
  to_jagged.into(__func__, stream, {out}, {dense, offsets});
}

Tensor dense_to_jagged_backward(const Stream& stream, const JaggedTensor& grad, i64 dense_rows) {
  return to_jagged
      .backward(__func__, stream,
                {grad.values, {}, {}, padded_to(__func__, "dense_rows", dense_rows), grad.offsets})
      .x;
}

void dense_to_jagged_backward_into(const Stream& stream, const Tensor& out,
                                   const JaggedTensor& grad, i64 dense_rows) {
  to_jagged.backward_into(
      __func__, stream, {out},
      {grad.values, {}, {}, padded_to(__func__, "dense_rows", dense_rows), grad.offsets});
}

Tensor jagged2_to_padded_dense(const Stream& stream, const JaggedTensor& x, i64 max_length,
                               double padding_value) {
  return blocks_to_padded(__func__, stream, {x.values, x.offsets, max_length, padding_value});
}

void jagged2_to_padded_dense_into(const Stream& stream, const Tensor& out, const JaggedTensor& x,
                                  i64 max_length, double padding_value) {
  blocks_to_padded.into(__func__, stream, {out}, {x.values, x.offsets, max_length, padding_value});
}

Tensor jagged2_to_padded_dense_backward(const Stream& stream, const Tensor& grad,
                                        const JaggedTensor& x) {
  return blocks_to_padded.backward(__func__, stream, {grad, {}, {}, x.values, x.offsets}).x;
}

void jagged2_to_padded_dense_backward_into(const Stream& stream, const Tensor& out,
                                           const Tensor& grad, const JaggedTensor& x) {
  blocks_to_padded.backward_into(__func__, stream, {out}, {grad, {}, {}, x.values, x.offsets});
}

Tensor lengths_to_offsets(const Stream& stream, const Tensor& lengths) {
  return cumsum(__func__, stream, {lengths});
}

void lengths_to_offsets_into(const Stream& stream, const Tensor& out, const Tensor& lengths) {
  cumsum.into(__func__, stream, {out}, {lengths});
}

} // namespace serra
