#include "serra/dsl/math.h"

#include "dsl/lib/convert.h"
#include "serra/dsl/reduce.h"

#include <bit>

namespace serra {
namespace {

namespace math = mlir::math;
using namespace detail;

DType floating(DType dtype) {
  return is_floating(dtype) ? computed_as(dtype) : DType::f32;
}

DType floating_dtype(Trace& trace, const Operand& x) {
  return floating(dtype_of_operand(trace, x));
}

/// Of operands that meet in `dtype`. A 16-bit float is computed in f32, which holds them all.
template <class Op>
Tile function_of(Trace& trace, DType dtype, llvm::ArrayRef<Operand> operands) {
  const Shape shape = common_shape(trace, operands);
  const DType wide = dtype == DType::f64 ? dtype : DType::f32;
  const auto values = llvm::map_to_vector(
      operands, [&](const Operand& operand) { return to_value(trace, operand, wide, shape); });
  return cast(trace.tile(Op::create(trace.b, mlir::TypeRange(values[0].getType()), values)), dtype);
}

template <class Op>
Tile extreme_or_nan(const Operand& a, const Operand& b, Binary of_integers) {
  At at(a);
  const DType dtype = computed_as(common_dtype(*at, a, b));
  return is_floating(dtype) ? function_of<Op>(*at, dtype, {a, b}) : apply(of_integers, a, b);
}

void require_integer(Trace& trace, const Operand& x, std::string_view function) {
  if (!is_integer(dtype_of_operand(trace, x)))
    trace.fail("{} takes integers, but has {}", function, describe(to_value(trace, x)));
}

template <class Op>
Tile float_function(const Operand& x) {
  At at(x);
  return at->tile(Op::create(at->b, to_value(*at, x, floating_dtype(*at, x))));
}

} // namespace

Tile select(const Operand& condition, const Operand& a, const Operand& b) {
  At at(condition);
  require_bool(*at, condition, "the condition of select");
  DType dtype = common_dtype(*at, a, b);
  Shape shape = common_shape(*at, {condition, a, b});
  mlir::Value mask = to_value(*at, condition, DType::boolean, shape);
  mlir::Value first = to_value(*at, a, dtype, shape);
  return at->tile(at->b.select(mask, first, to_value(*at, b, dtype, shape)));
}

Tile minimum(const Operand& a, const Operand& b) {
  return apply(Binary::minimum, a, b);
}

Tile maximum(const Operand& a, const Operand& b) {
  return apply(Binary::maximum, a, b);
}

Tile minimum_or_nan(const Operand& a, const Operand& b) {
  return extreme_or_nan<mlir::arith::MinimumFOp>(a, b, Binary::minimum);
}

Tile maximum_or_nan(const Operand& a, const Operand& b) {
  return extreme_or_nan<mlir::arith::MaximumFOp>(a, b, Binary::maximum);
}

Tile clamp(const Operand& x, const Operand& low, const Operand& high) {
  At at(x);
  return minimum(maximum(x, low), high);
}

Tile abs(const Operand& x) {
  At at(x);
  const DType dtype = computed_as(dtype_of_operand(*at, x));
  mlir::Value value = to_value(*at, x, dtype);
  if (is_floating(dtype))
    return at->tile(math::AbsFOp::create(at->b, value));
  const bool is_signed = is_integer(dtype) && !is_unsigned(dtype);
  return at->tile(is_signed ? math::AbsIOp::create(at->b, value) : value);
}

Tile cast(const Operand& x, DType dtype) {
  At at(x);
  return at->tile(to_value(*at, x, dtype));
}

Tile bitcast(const Operand& x, DType dtype) {
  At at(x);
  mlir::Value value = to_value(*at, x);
  mlir::Type element = to_type(value.getContext(), is_unsigned(dtype) ? signed_like(dtype) : dtype);
  if (element.getIntOrFloatBitWidth() != getElementTypeOrSelf(value).getIntOrFloatBitWidth())
    at->fail("cannot bitcast {} to {}, which has another size", describe(value), to_string(dtype));
  return at->tile(with_sign(*at, at->b.reinterpret(signless(*at, value), element), dtype));
}

Tile logical_shift_right(const Operand& x, const Operand& bits) {
  At at(x);
  // Keep only the bits that a shift of a positive number would have filled.
  Tile shifted = apply(Binary::shift_right, x, bits);
  DType dtype = shifted.dtype();
  if (is_unsigned(dtype))
    return shifted;
  Tile count = cast(bits, dtype);
  return select(count == 0, shifted,
                shifted & (cast(Literal::highest(dtype), dtype) >> (count - 1)));
}

Tile umulhi(const Operand& a, const Operand& b) {
  At at(a);
  require_integer(*at, a, "umulhi");
  require_integer(*at, b, "umulhi");
  // A constant such as 0xD2511F53 is meant to be as wide as the tile.
  DType dtype = common_dtype(*at, a, b);
  if (a.is_literal() != b.is_literal()) {
    const DType own = dtype_of_operand(*at, a.is_literal() ? b : a);
    if (size_of(own) < 8 && (a.is_literal() ? a : b).literal().integer() >> 8 * size_of(own) == 0)
      dtype = own;
  }
  const Shape shape = common_shape(*at, {a, b});
  mlir::Value x = signless(*at, to_value(*at, a, dtype, shape));
  mlir::Value y = signless(*at, to_value(*at, b, dtype, shape));
  return at->tile(with_sign(*at, mlir::tile::MulHighOp::create(at->b, x.getType(), x, y), dtype));
}

/// Clearing the low bits tells the analyses, and keeps accesses aligned whatever the check finds.
Tile multiple_of(const Operand& x, i64 divisor) {
  At at(x);
  require_integer(*at, x, "multiple_of");
  if (divisor <= 0 || !std::has_single_bit(static_cast<u64>(divisor)))
    at->fail("multiple_of takes a power of two, but has {}", divisor);
  const Tile value = as_tile(x), rounded = value & cast(-divisor, value.dtype());
  const Tile holds = rounded == value;
  mlir::tile::AssertOp::create(at->b, at->value(holds.rank() == 0 ? holds : min(holds)),
                               fmt::format("the value is not a multiple of {}", divisor),
                               /*promise=*/true);
  return rounded;
}

Tile fma(const Operand& a, const Operand& b, const Operand& c) {
  At at(a);
  const DType factors = common_dtype(*at, a, b);
  const DType dtype = a.is_literal() && b.is_literal() ? common_dtype(*at, a, c)
                                                       : common_dtype(*at, cast(0, factors), c);
  return function_of<math::FmaOp>(*at, floating(dtype), {a, b, c});
}

Tile pow(const Operand& base, const Operand& exponent) {
  At at(base);
  return function_of<math::PowFOp>(*at, floating(common_dtype(*at, base, exponent)),
                                   {base, exponent});
}

Tile ceil_div(const Operand& a, const Operand& b) {
  At at(a);
  Tile rounds_up = apply(Binary::remainder, a, b) > 0;
  return apply(Binary::divide, a, b) + rounds_up;
}

Tile sigmoid(const Operand& x) {
  At at(x);
  if (floating_dtype(*at, x) == DType::f64)
    return 1 / (1 + exp(-as_tile(x)));
  const Tile divisor = 1 + exp(-cast<f32>(x));
  // It is at least 1, so a GPU's quick reciprocal loses only results too small to be normal.
  mlir::Value one = to_value(*at, 1, DType::f32, divisor.shape());
  mlir::Value share = mlir::arith::DivFOp::create(at->b, one, to_value(*at, divisor),
                                                  mlir::arith::FastMathFlags::afn);
  return cast(at->tile(share), floating_dtype(*at, x));
}

// clang-format off
Tile exp(const Operand& x)   { return float_function<math::ExpOp>(x); }
Tile exp2(const Operand& x)  { return float_function<math::Exp2Op>(x); }
Tile expm1(const Operand& x) { return float_function<math::ExpM1Op>(x); }
Tile log1p(const Operand& x) { return float_function<math::Log1pOp>(x); }
Tile log(const Operand& x)   { return float_function<math::LogOp>(x); }
Tile log2(const Operand& x)  { return float_function<math::Log2Op>(x); }
Tile sqrt(const Operand& x)  { return float_function<math::SqrtOp>(x); }
Tile rsqrt(const Operand& x) { return float_function<math::RsqrtOp>(x); }
Tile sin(const Operand& x)   { return float_function<math::SinOp>(x); }
Tile cos(const Operand& x)   { return float_function<math::CosOp>(x); }
Tile tanh(const Operand& x)  { return float_function<math::TanhOp>(x); }
Tile erf(const Operand& x)   { return float_function<math::ErfOp>(x); }
Tile floor(const Operand& x) { return float_function<math::FloorOp>(x); }
Tile ceil(const Operand& x)  { return float_function<math::CeilOp>(x); }
Tile rint(const Operand& x)  { return float_function<math::RoundEvenOp>(x); }
// clang-format on

} // namespace serra
