#include "dsl/lib/convert.h"

#include <bit>
#include <cmath>

namespace serra::detail {
namespace {

namespace arith = mlir::arith;
namespace tile = mlir::tile;

DType promote(DType a, DType b) {
  if (a != b && is_floating(a) && is_floating(b))
    return DType::f32;
  // The enumerators run from bool through the integers, by width, to the floats.
  return std::max(a, b);
}

bool vanishes_or_overflows(double number, DType dtype) {
  double magnitude = std::abs(number);
  bool vanishes = dtype == DType::f16 && magnitude > 0 && magnitude < 0x1p-24;
  return vanishes || (std::isfinite(number) && magnitude > Literal::highest(dtype).real());
}

/// The C++ conversion is undefined out of range, and the two targets' instructions disagree.
mlir::Value saturate_to_integer(tile::Emitter& b, mlir::Value x, DType dtype) {
  using Compare = arith::CmpFPredicate;
  x = b.resize(x, b.getF32Type());
  mlir::Type type = tile::withElementType(x.getType(), to_type(b.getContext(), dtype));
  double lowest = Literal::lowest(dtype).real();
  mlir::Value too_high = b.compare(Compare::OGE, x, b.real(x.getType(), -lowest));
  mlir::Value is_nan = b.compare(Compare::UNO, x, x);
  mlir::Value raised = arith::MaxNumFOp::create(b, x, b.real(x.getType(), lowest));
  mlir::Value safe = b.select(b.bitOr(too_high, is_nan), b.real(x.getType(), 0), raised);
  return b.select(too_high, b.integer(type, Literal::highest(dtype).integer()),
                  arith::FPToSIOp::create(b, type, safe));
}

mlir::Value convert(tile::Emitter& b, mlir::Value x, DType to) {
  DType from = dtype_of_value(x);
  mlir::Type element = to_type(b.getContext(), to);
  if (from == to)
    return x;
  if (to == DType::boolean)
    return is_floating(from) ? b.compare(arith::CmpFPredicate::UNE, x, b.real(x.getType(), 0))
                             : b.isNonZero(x);
  if (!is_floating(to))
    return is_floating(from) ? saturate_to_integer(b, x, to) : b.resize(x, element);
  if (is_floating(from))
    return b.resize(b.resize(x, b.getF32Type()), element);
  mlir::Value integer = from == DType::i64 ? x : b.resize(x, b.getI32Type());
  mlir::Type wide = tile::withElementType(x.getType(), b.getF32Type());
  return b.resize(arith::SIToFPOp::create(b, wide, integer), element);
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
    return convert(trace.b, trace.value(operand.tile()), dtype);
  const Literal& literal = operand.literal();
  if (!literal.fits(dtype))
    return convert(trace.b, to_value(trace, operand), dtype);
  mlir::Type type = to_type(trace.b.getContext(), dtype);
  return is_floating(dtype) ? trace.b.real(type, literal.real())
                            : trace.b.integer(type, literal.integer());
}

mlir::Value to_value(Trace& trace, const Operand& operand, DType dtype, const Shape& shape) {
  return broadcast_value(trace, to_value(trace, operand, dtype), shape);
}

mlir::Value to_index(Trace& trace, const Operand& operand, std::string_view role) {
  mlir::Value value = to_value(trace, operand);
  if (!is_integer(dtype_of_value(value)))
    trace.fail("{} must be an integer, but is {}", role, describe(value));
  return trace.b.resize(only_element(trace, value, role), trace.b.getI64Type());
}

mlir::Value to_condition(Trace& trace, const Operand& operand) {
  require_bool(trace, operand, "a condition");
  return only_element(trace, to_value(trace, operand), "a condition");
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

int checked_axis(Trace& trace, int axis, int rank) {
  if (axis < -rank || axis >= rank)
    trace.fail("there is no axis {} among {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

} // namespace serra::detail
