// A tile's properties, and its operators.

#include "dsl/lib/convert.h"
#include "serra/dsl/math.h"

namespace serra {
namespace detail {
namespace {

namespace arith = mlir::arith;
using mlir::Value;
using mlir::tile::Emitter;

Value float_operation(Trace& trace, Binary operation, Value x, Value y) {
  using Compare = arith::CmpFPredicate;
  Emitter& b = trace.b;
  // clang-format off
  switch (operation) {
  case Binary::add:           return b.addf(x, y);
  case Binary::subtract:      return b.subf(x, y);
  case Binary::multiply:      return b.mulf(x, y);
  case Binary::divide:        return b.divf(x, y);
  case Binary::minimum:       return arith::MinNumFOp::create(b, x, y);
  case Binary::maximum:       return arith::MaxNumFOp::create(b, x, y);
  case Binary::equal:         return b.compare(Compare::OEQ, x, y);
  case Binary::not_equal:     return b.compare(Compare::UNE, x, y);
  case Binary::less:          return b.compare(Compare::OLT, x, y);
  case Binary::less_equal:    return b.compare(Compare::OLE, x, y);
  case Binary::greater:       return b.compare(Compare::OGT, x, y);
  case Binary::greater_equal: return b.compare(Compare::OGE, x, y);
  default:                    return {};
  }
  // clang-format on
}

/// Dividing by 0, or the lowest integer by -1, would stop a CPU, so both divide by 1 instead.
Value divide(Emitter& b, Value x, Value y, bool remainder) {
  Value zero = b.integer(x.getType(), 0);
  Value by_zero = b.isZero(y);
  Value negates = b.compare(arith::CmpIPredicate::eq, y, b.integer(x.getType(), -1));
  Value safe = b.select(b.bitOr(by_zero, negates), b.integer(x.getType(), 1), y);
  if (remainder)
    return b.select(by_zero, x, arith::RemSIOp::create(b, x, safe));
  Value quotient = arith::DivSIOp::create(b, x, safe);
  return b.select(by_zero, zero, b.select(negates, b.sub(zero, x), quotient));
}

Value divide_unsigned(Emitter& b, Value x, Value y, bool remainder) {
  Value by_zero = b.isZero(y), safe = b.select(by_zero, b.integer(x.getType(), 1), y);
  if (remainder)
    return b.select(by_zero, x, arith::RemUIOp::create(b, x, safe));
  return b.select(by_zero, y, arith::DivUIOp::create(b, x, safe));
}

template <class Op>
Value shift(Emitter& b, Value x, Value bits) {
  Value last = b.integer(x.getType(), 8 * mlir::tile::elementBytes(x.getType()) - 1);
  Value limited = b.createOrFold<arith::MinUIOp>(bits, last);
  if (std::is_same_v<Op, arith::ShRSIOp>)
    return Op::create(b, x, limited);
  return b.select(b.compare(arith::CmpIPredicate::ule, bits, last), Op::create(b, x, limited),
                  b.integer(x.getType(), 0));
}

Value integer_operation(Trace& trace, Binary operation, Value x, Value y) {
  using Compare = arith::CmpIPredicate;
  Emitter& b = trace.b;
  bool bools = dtype_of_value(x) == DType::boolean;
  // clang-format off
  switch (operation) {
  case Binary::add:           return b.add(x, y);
  case Binary::subtract:      return b.sub(x, y);
  case Binary::multiply:      return b.mul(x, y);
  case Binary::divide:        return divide(b, x, y, /*remainder=*/false);
  case Binary::remainder:     return divide(b, x, y, /*remainder=*/true);
  case Binary::minimum:       return bools ? b.bitAnd(x, y) : b.min(x, y);
  case Binary::maximum:       return bools ? b.bitOr(x, y) : b.max(x, y);
  case Binary::bit_and:       return b.bitAnd(x, y);
  case Binary::bit_or:        return b.bitOr(x, y);
  case Binary::bit_xor:       return b.bitXor(x, y);
  case Binary::shift_left:    return shift<arith::ShLIOp>(b, x, y);
  case Binary::shift_right:   return shift<arith::ShRSIOp>(b, x, y);
  case Binary::equal:         return b.compare(Compare::eq, x, y);
  case Binary::not_equal:     return b.compare(Compare::ne, x, y);
  // The analyses know < and >= with the varying side first, so the other two are mirrored.
  case Binary::less:          return b.less(x, y);
  case Binary::less_equal:    return b.atLeast(y, x);
  case Binary::greater:       return b.less(y, x);
  case Binary::greater_equal: return b.atLeast(x, y);
  }
  // clang-format on
  return {};
}

Value unsigned_operation(Trace& trace, Binary operation, Value x, Value y) {
  using Compare = arith::CmpIPredicate;
  Emitter& b = trace.b;
  // clang-format off
  switch (operation) {
  case Binary::divide:        return divide_unsigned(b, x, y, /*remainder=*/false);
  case Binary::remainder:     return divide_unsigned(b, x, y, /*remainder=*/true);
  case Binary::minimum:       return arith::MinUIOp::create(b, x, y);
  case Binary::maximum:       return arith::MaxUIOp::create(b, x, y);
  case Binary::shift_right:   return shift<arith::ShRUIOp>(b, x, y);
  case Binary::less:          return b.compare(Compare::ult, x, y);
  case Binary::less_equal:    return b.compare(Compare::ule, x, y);
  case Binary::greater:       return b.compare(Compare::ugt, x, y);
  case Binary::greater_equal: return b.compare(Compare::uge, x, y);
  default:                    return integer_operation(trace, operation, x, y);
  }
  // clang-format on
}

bool keeps_bools(Binary operation) {
  return llvm::is_contained({Binary::minimum, Binary::maximum, Binary::bit_and, Binary::bit_or,
                             Binary::bit_xor, Binary::equal, Binary::not_equal},
                            operation);
}

/// Whether a 16-bit float would lose more of an operand than rounding a result does: a wide integer
/// may overflow it, and a host number may be among its subnormals.
bool needs_f32(Trace& trace, Binary operation, const Operand& operand, DType dtype) {
  if (!is_floating(dtype) || size_of(dtype) > 2)
    return false;
  if (operand.is_literal()) {
    const double magnitude = std::abs(operand.literal().real());
    // In a comparison it is rounded as the tile's own values were.
    return operation < Binary::equal && dtype == DType::f16 && magnitude > 0 && magnitude < 0x1p-14;
  }
  const DType own = dtype_of_operand(trace, operand);
  return !is_floating(own) && size_of(own) > 1;
}

} // namespace

Tile apply(Binary operation, const Operand& a, const Operand& b) {
  At at(a);
  DType dtype = computed_as(common_dtype(*at, a, b));
  // What is shifted decides whether its sign is copied.
  if (const DType left = dtype_of_operand(*at, a); operation == Binary::shift_right &&
                                                   !a.is_literal() && is_integer(left) &&
                                                   is_unsigned(dtype) && !is_unsigned(left))
    dtype = signed_like(dtype);
  if (dtype == DType::boolean && !keeps_bools(operation))
    dtype = DType::i32;
  Shape shape = common_shape(*at, {a, b});
  const bool is_widened =
      needs_f32(*at, operation, a, dtype) || needs_f32(*at, operation, b, dtype);
  Value x = to_value(*at, a, is_widened ? DType::f32 : dtype, shape);
  Value y = to_value(*at, b, is_widened ? DType::f32 : dtype, shape);
  x = signless(*at, x);
  y = signless(*at, y);
  Value result = (is_floating(dtype)   ? float_operation
                  : is_unsigned(dtype) ? unsigned_operation
                                       : integer_operation)(*at, operation, x, y);
  if (!result)
    at->fail("this operator takes integers, but has {} and {}", describe(to_value(*at, a)),
             describe(to_value(*at, b)));
  const Tile computed =
      at->tile(operation < Binary::equal ? with_sign(*at, result, dtype) : result);
  return is_widened && is_floating(computed.dtype()) ? cast(computed, dtype) : computed;
}

Tile& apply_in_place(Binary operation, Tile& a, const Operand& b) {
  At at(b);
  DType dtype = a.dtype();
  Tile result = apply(operation, a, b);
  if (result.shape() != a.shape() || is_floating(result.dtype()) != is_floating(dtype))
    at->fail("cannot update {} in place with a result of {}", to_string(a), to_string(result));
  return a = cast(result, dtype);
}

} // namespace detail

using detail::At;

DType Tile::dtype(SourceLocation where) const {
  return detail::dtype_of_value(At(where)->value(*this));
}

Shape Tile::shape(SourceLocation where) const {
  return detail::shape_of_value(At(where)->value(*this));
}

int Tile::rank(SourceLocation where) const {
  return static_cast<int>(shape(where).size());
}

i64 Tile::size(int axis, SourceLocation where) const {
  At at(where);
  return shape()[detail::checked_axis(*at, axis, rank())];
}

Tile::operator bool() const {
  // A conversion cannot learn its caller's line, but a condition is usually made on the same one.
  At()->fail(
      "a traced value cannot decide a C++ if, while or ?:, as it exists only when the kernel "
      "runs; use if_, while_, exit_if or select");
}

Tile Tile::negate(const Operand& a) {
  At at(a);
  const DType dtype = detail::computed_as(detail::dtype_of_operand(*at, a));
  if (!is_floating(dtype))
    return detail::apply(detail::Binary::subtract, 0, a);
  return at->tile(mlir::arith::NegFOp::create(at->b, detail::to_value(*at, a, dtype)));
}

Tile Tile::complement(const Operand& a) {
  At at(a);
  const DType dtype = detail::dtype_of_operand(*at, a);
  const bool has_no_sign = dtype == DType::boolean || is_unsigned(dtype);
  return detail::apply(detail::Binary::bit_xor, a, has_no_sign ? Literal::highest(dtype) : -1);
}

Tile Tile::operator!() const {
  At at;
  return ~cast<bool>(*this);
}

Tile Tile::operator&&(const Tile& other) const {
  At at;
  Tile first = cast<bool>(*this);
  return first & cast<bool>(other);
}

Tile Tile::operator||(const Tile& other) const {
  At at;
  Tile first = cast<bool>(*this);
  return first | cast<bool>(other);
}

std::string to_string(const Tile& tile, SourceLocation where) {
  return detail::describe(At(where)->value(tile));
}

} // namespace serra
