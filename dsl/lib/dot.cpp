// The matrix product.

#include "dsl/lib/convert.h"
#include "serra/dsl/math.h"
#include "serra/dsl/rearrange.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra {
namespace {

using namespace detail;

/// The dtype that holds both operands exactly, and that the IR multiplies.
DType factor_dtype(Trace& trace, const Tile& a, const Tile& b) {
  const DType dtype = a.dtype();
  if (dtype != b.dtype() && is_fp8(dtype) && is_fp8(b.dtype()))
    return DType::f16;
  if (dtype != b.dtype() || dtype == DType::boolean || (is_integer(dtype) && size_of(dtype) == 8))
    trace.fail("dot takes one floating dtype or one of i8 to i32, but has {} and {}", to_string(a),
               to_string(b));
  return dtype == DType::u8 ? DType::i16 : is_unsigned(dtype) ? DType::i32 : dtype;
}

/// A batch is taken in halves, which a GPU holds in each thread's registers.
Tile multiply(Trace& trace, const Tile& a, const Tile& b, const Tile& sums, bool fast) {
  if (a.rank() == 2) {
    const bool tf32 = trace.allow_tf32 && a.dtype() == DType::f32;
    return trace.tile(mlir::tile::DotOp::create(trace.b, trace.value(sums).getType(),
                                                trace.value(a), trace.value(b), trace.value(sums),
                                                tf32, fast && is_fp8(a.dtype()), nullptr));
  }
  if (a.size(0) == 1) {
    const auto matrix = [](const Tile& x) { return reshape(x, {x.size(1), x.size(2)}); };
    const Tiles matrices = {matrix(a), matrix(b), matrix(sums)};
    return expand_dims(multiply(trace, matrices[0], matrices[1], matrices[2], fast), 0);
  }
  const auto half = [&](i64 part) {
    const i64 size = a.size(0) / 2;
    const Tiles halves = {part_of(a, 0, part, size), part_of(b, 0, part, size),
                          part_of(sums, 0, part, size)};
    return multiply(trace, halves[0], halves[1], halves[2], fast);
  };
  const Tile first = half(0);
  return concat(first, half(1), 0);
}

} // namespace

Tile dot(const Operand& a, const Operand& b) {
  return dot(a, b, 0);
}

Tile dot(const Operand& a, const Operand& b, const Operand& accumulator, FastAccumulation fast) {
  At at(a);
  const Tile lhs = as_tile(a), rhs = as_tile(b);
  const int rank = lhs.rank();
  if ((rank != 2 && rank != 3) || rhs.rank() != rank || lhs.size(-1) != rhs.size(-2) ||
      (rank == 3 && lhs.size(0) != rhs.size(0)))
    at->fail("dot multiplies [M, K] by [K, N], or [B, M, K] by [B, K, N], but has {} and {}",
             to_string(lhs), to_string(rhs));
  const DType dtype = factor_dtype(*at, lhs, rhs);
  if (!is_floating(dtype) && is_floating(dtype_of_operand(*at, accumulator)))
    at->fail("a dot of {} cannot accumulate in {}", to_string(lhs),
             describe(to_value(*at, accumulator)));
  const DType sum_dtype = dtype == DType::f64  ? dtype
                          : is_floating(dtype) ? DType::f32
                                               : DType::i32;
  Shape shape = lhs.shape();
  shape.back() = rhs.size(-1);
  const Tiles operands = {cast(lhs, dtype), cast(rhs, dtype), full(shape, accumulator, sum_dtype)};
  return multiply(*at, operands[0], operands[1], operands[2], fast == FastAccumulation::yes);
}

} // namespace serra
