#include "dsl/lib/convert.h"

#include <bit>
#include <cmath>

namespace serra::detail {
namespace {

namespace arith = mlir::arith;
namespace tile = mlir::tile;

DType promote(DType a, DType b) {
  if (a != b && is_floating(a) && is_floating(b) && size_of(a) == size_of(b))
    return DType::f32;
  const auto rank = [](DType dtype) {
    return std::tuple(is_floating(dtype), is_integer(dtype), size_of(dtype), is_unsigned(dtype));
  };
  return rank(a) < rank(b) ? b : a;
}

bool vanishes_or_overflows(double number, DType dtype) {
  double magnitude = std::abs(number);
  bool vanishes = dtype == DType::f16 && magnitude > 0 && magnitude < 0x1p-24;
  return vanishes || (std::isfinite(number) && magnitude > Literal::highest(dtype).real());
}

/// The C++ conversion is undefined out of range, and the two targets' instructions disagree.
mlir::Value saturate_to_integer(tile::Emitter& b, mlir::Value x, DType dtype) {
  using Compare = arith::CmpFPredicate;
  const int bits = 8 * size_of(dtype);
  mlir::Type type = tile::withElementType(x.getType(), b.getIntegerType(bits));
  const double beyond = std::ldexp(1.0, is_unsigned(dtype) ? bits : bits - 1);
  mlir::Value too_high = b.compare(Compare::OGE, x, b.real(x.getType(), beyond));
  mlir::Value is_nan = b.compare(Compare::UNO, x, x);
  mlir::Value raised =
      arith::MaxNumFOp::create(b, x, b.real(x.getType(), Literal::lowest(dtype).real()));
  mlir::Value safe = b.select(b.bitOr(too_high, is_nan), b.real(x.getType(), 0), raised);
  mlir::Value highest = b.integer(type, Literal::highest(dtype).integer());
  return b.select(too_high, highest,
                  is_unsigned(dtype) ? arith::FPToUIOp::create(b, type, safe).getResult()
                                     : arith::FPToSIOp::create(b, type, safe));
}

/// The f32 beside an f64 whose last bit is set, so that rounding it again sees no false tie.
mlir::Value round_to_odd(tile::Emitter& b, mlir::Value x) {
  using Compare = arith::CmpFPredicate;
  mlir::Value nearest = b.resize(x, b.getF32Type()), back = b.resize(nearest, b.getF64Type());
  mlir::Value size = mlir::math::AbsFOp::create(b, x);
  mlir::Value went_up = b.compare(Compare::OGT, mlir::math::AbsFOp::create(b, back), size);
  mlir::Value bits =
      b.sub(b.reinterpret(nearest, b.getI32Type()), b.resize(went_up, b.getI32Type()));
  bits = b.bitOr(bits, b.resize(b.compare(Compare::ONE, back, x), b.getI32Type()));
  return b.reinterpret(bits, b.getF32Type());
}

mlir::Value convert(Trace& trace, mlir::Value x, DType to) {
  tile::Emitter& b = trace.b;
  const DType from = dtype_of_value(x);
  if (from == to)
    return x;
  x = signless(trace, x);
  if (is_floating(from) && from != DType::f64)
    x = b.resize(x, b.getF32Type());
  if (to == DType::boolean)
    return is_floating(from) ? b.compare(arith::CmpFPredicate::UNE, x, b.real(x.getType(), 0))
                             : b.isNonZero(x);
  const auto resize = [&](int bytes) {
    mlir::Type type = b.getIntegerType(8 * bytes);
    return is_unsigned(from) ? b.resizeUnsigned(x, type) : b.resize(x, type);
  };
  if (!is_floating(to))
    return with_sign(trace, is_floating(from) ? saturate_to_integer(b, x, to) : resize(size_of(to)),
                     to);

  mlir::Type element = to_type(b.getContext(), to);
  if (from == DType::f64 && size_of(to) < 4)
    x = round_to_odd(b, x);
  if (is_floating(from))
    return b.resize(x, element);
  mlir::Type wide = tile::withElementType(x.getType(), to == DType::f64 ? element : b.getF32Type());
  if (is_unsigned(from) && size_of(from) >= 4)
    return b.resize(arith::UIToFPOp::create(b, wide, x), element);
  return b.resize(arith::SIToFPOp::create(b, wide, resize(std::max(size_of(from), 4))), element);
}

/// MLIR's constants would overflow to NaN where a conversion saturates.
double saturated(double number, DType dtype) {
  const double most = Literal::highest(dtype).real();
  const bool stays = !is_fp8(dtype) || (std::isinf(number) && dtype == DType::f8e5m2);
  return stays ? number : std::clamp(number, -most, most);
}

mlir::Value cast_sign(Trace& trace, mlir::Value value, mlir::Type element) {
  mlir::Type type = tile::withElementType(value.getType(), element);
  if (type == value.getType())
    return value;
  auto earlier = value.getDefiningOp<mlir::UnrealizedConversionCastOp>();
  return earlier && !element.isUnsignedInteger()
             ? earlier.getOperand(0)
             : mlir::UnrealizedConversionCastOp::create(trace.b, type, value).getResult(0);
}

mlir::Value only_element(Trace& trace, mlir::Value value, std::string_view role) {
  if (llvm::product_of(shape_of_value(value)) != 1)
    trace.fail("{} must be a scalar, but is {}", role, describe(value));
  return reshape_value(trace, value, {});
}

} // namespace

DType dtype_of_operand(Trace& trace, const Operand& operand) {
  return operand.is_literal() ? operand.literal().dtype()
                              : dtype_of_value(trace.value(operand.tile()));
}

Shape shape_of_operand(Trace& trace, const Operand& operand) {
  return operand.is_literal() ? Shape() : shape_of_value(trace.value(operand.tile()));
}

DType signed_like(DType dtype) {
  return *find_dtype([&](const DTypeInfo& info) {
    return info.kind == DTypeKind::integer && info.bytes == size_of(dtype);
  });
}

mlir::Value signless(Trace& trace, mlir::Value value) {
  mlir::Type element = getElementTypeOrSelf(value);
  return element.isUnsignedInteger()
             ? cast_sign(trace, value, trace.b.getIntegerType(element.getIntOrFloatBitWidth()))
             : value;
}

mlir::Value with_sign(Trace& trace, mlir::Value value, DType dtype) {
  return is_unsigned(dtype) ? cast_sign(trace, value, to_type(value.getContext(), dtype)) : value;
}

DType common_dtype(Trace& trace, const Operand& a, const Operand& b) {
  if (a.is_literal() && !b.is_literal())
    return common_dtype(trace, b, a);
  DType first = dtype_of_operand(trace, a);
  bool adopts =
      b.is_literal() && !a.is_literal() && first != DType::boolean && b.literal().fits(first);
  if (adopts && is_floating(first) && vanishes_or_overflows(b.literal().real(), first))
    return DType::f32;
  return adopts ? first : promote(first, dtype_of_operand(trace, b));
}

Shape common_shape(Trace& trace, llvm::ArrayRef<Operand> operands) {
  Shape common;
  for (const Operand& operand : operands) {
    Shape next = shape_of_operand(trace, operand);
    Shape joined = common.size() > next.size() ? common : next;
    for (auto [size, a, b] :
         llvm::zip(llvm::reverse(joined), llvm::reverse(common), llvm::reverse(next))) {
      if (a != b && a != 1 && b != 1)
        trace.fail("cannot broadcast shapes {} and {} together", describe(common), describe(next));
      size = std::max(a, b);
    }
    common = joined;
  }
  return common;
}

mlir::Value to_value(Trace& trace, const Operand& operand) {
  return to_value(trace, operand, dtype_of_operand(trace, operand));
}

mlir::Value to_value(Trace& trace, const Operand& operand, DType dtype) {
  if (!operand.is_literal())
    return convert(trace, trace.value(operand.tile()), dtype);
  const Literal& literal = operand.literal();
  if (!literal.fits(dtype))
    return convert(trace, to_value(trace, operand), dtype);
  mlir::Type type = to_type(trace.b.getContext(), is_unsigned(dtype) ? signed_like(dtype) : dtype);
  return is_floating(dtype) ? trace.b.real(type, saturated(literal.real(), dtype))
                            : with_sign(trace, trace.b.integer(type, literal.integer()), dtype);
}

mlir::Value to_value(Trace& trace, const Operand& operand, DType dtype, const Shape& shape) {
  return broadcast_value(trace, to_value(trace, operand, dtype), shape);
}

mlir::Value to_index(Trace& trace, const Operand& operand, std::string_view role) {
  mlir::Value value = to_value(trace, operand);
  if (!is_integer(dtype_of_value(value)))
    trace.fail("{} must be an integer, but is {}", role, describe(value));
  return convert(trace, only_element(trace, value, role), DType::i64);
}

mlir::Value to_condition(Trace& trace, const Operand& operand) {
  require_bool(trace, operand, "a condition");
  return only_element(trace, to_value(trace, operand), "a condition");
}

mlir::Value to_counter(Trace& trace, const Pointer& pointer) {
  mlir::Value base = trace.base(pointer);
  if (dtype_of_value(base) != DType::i32)
    trace.fail("a counter must be i32, but is {}", to_string(dtype_of_value(base)));
  if (const Tile& offsets = Trace::offsets(pointer); offsets.defined())
    trace.fail("a counter is at one address, not at {} of them", describe(offsets.shape()));
  return base;
}

void require_bool(Trace& trace, const Operand& operand, std::string_view role) {
  if (dtype_of_operand(trace, operand) != DType::boolean)
    trace.fail("{} must be bool, but is {}", role, describe(to_value(trace, operand)));
}

mlir::Type tile_type(Trace& trace, DType dtype, const Shape& shape) {
  mlir::Type element = to_type(trace.b.getContext(), dtype);
  int doublings = 0;
  for (i64 size : shape) {
    if (size <= 0 || !std::has_single_bit(static_cast<std::uint64_t>(size)))
      trace.fail("a tile's sizes must be powers of two, but are {}", describe(shape));
    doublings += std::countr_zero(static_cast<std::uint64_t>(size));
  }
  if (doublings > std::countr_zero<std::uint64_t>(tile::kMaxTileElements))
    trace.fail("the tile {}{} is too large: a tile has at most {} elements", to_string(dtype),
               describe(shape), tile::kMaxTileElements);
  return shape.empty() ? element : mlir::RankedTensorType::get(shape, element);
}

mlir::Value reshape_value(Trace& trace, mlir::Value value, const Shape& shape) {
  mlir::Type type = tile_type(trace, dtype_of_value(value), shape);
  if (llvm::product_of(shape) != llvm::product_of(shape_of_value(value)))
    trace.fail("cannot reshape {} to {}", describe(value), describe(shape));
  if (type == value.getType())
    return value;
  if (shape.empty())
    return tile::ExtractOp::create(trace.b, type, value);
  if (!tile::isTile(value))
    return tile::SplatOp::create(trace.b, type, value);
  return tile::ReshapeOp::create(trace.b, type, value);
}

mlir::Value broadcast_value(Trace& trace, mlir::Value value, const Shape& shape) {
  mlir::Type type = tile_type(trace, dtype_of_value(value), shape);
  if (type == value.getType())
    return value;
  if (!tile::isTile(value))
    return trace.b.createOrFold<tile::SplatOp>(type, value);
  Shape from = shape_of_value(value);
  if (from.size() < shape.size())
    from.insert(from.begin(), shape.size() - from.size(), 1);
  if (!llvm::all_of_zip(from, shape, [](i64 a, i64 b) { return a == 1 || a == b; }))
    trace.fail("cannot broadcast {} to {}", describe(value), describe(shape));
  return trace.b.createOrFold<tile::BroadcastOp>(type, reshape_value(trace, value, from));
}

Tile as_tile(const Operand& x) {
  At at(x);
  return at->tile(to_value(*at, x));
}

Tile part_of(const Tile& x, int axis, i64 part, i64 size) {
  At at;
  return at->tile(at->b.createOrFold<tile::SliceOp>(at->value(x), axis, part, size));
}

void add_hint(Trace& trace, Cache hint) {
  constexpr std::array qualifiers = {"", "L1::evict_first", "L1::evict_last", "cg"};
  if (hint != Cache::normal)
    trace.b.getInsertionBlock()->back().setAttr(
        tile::kCacheAttr, trace.b.getStringAttr(qualifiers.at(static_cast<std::size_t>(hint))));
}

int checked_axis(Trace& trace, int axis, int rank) {
  if (axis < -rank || axis >= rank)
    trace.fail("there is no axis {} among {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

} // namespace serra::detail
