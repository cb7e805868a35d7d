// On a CPU, 16-bit floats are held as integers. LLVM would convert them, and even move them, by
// calling helpers that not every system's runtime library has.

#include "mlir/lib/Cpu/VectorLowering.h"

namespace mlir::tile {

Value VectorLowering::lowerConstant(TypedAttr value) {
  if (lowerType(value.getType()) == value.getType())
    return Rebuilder::lowerConstant(value);
  return b.integer(b.getI16Type(),
                   cast<FloatAttr>(value).getValue().bitcastToAPInt().getZExtValue());
}

Value VectorLowering::applyElementwise(Operation* op, ValueRange operands) {
  Type from = getElementTypeOrSelf(op->getOperand(0)), to = getElementTypeOrSelf(op->getResult(0));
  if (isa<arith::ExtFOp>(op) && elementBytes(from) == 2)
    return b.resize(widenHalf(operands.front(), from), to);
  if (isa<arith::TruncFOp>(op) && elementBytes(to) == 2)
    return narrowToHalf(b.resize(operands.front(), b.getF32Type()), to);
  return Rebuilder::applyElementwise(op, operands);
}

Value VectorLowering::widenHalf(Value bits, Type half) {
  Type f32 = b.getF32Type();
  if (half.isF16() && target.convertsHalves())
    return b.resize(b.bitcastEach(bits, half), f32);
  Type words = withElementType(bits.getType(), b.getI32Type());
  Value high = b.shiftLeft(arith::ExtUIOp::create(b, words, bits), 16);
  if (half.isBF16())
    return b.bitcastEach(high, f32);

  // Multiplying corrects the exponent's bias, and normalises subnormal numbers.
  Value magnitude = b.shiftRight(b.bitAnd(high, 0x7fff0000), 3);
  Value biased = b.bitcastEach(magnitude, f32);
  Value finite = b.bitcast(b.mulf(biased, b.real(biased.getType(), 0x1p112)), words);
  Value result = b.select(b.less(magnitude, b.integer(words, 0x1f << 23)), finite,
                          b.bitOr(magnitude, b.integer(words, 0xff << 23)));
  return b.bitcastEach(b.bitOr(result, b.bitAnd(high, 0x80000000)), f32);
}

Value VectorLowering::narrowToHalf(Value value, Type half) {
  if (half.isF16() && target.convertsHalves())
    return b.bitcastEach(b.resize(value, half), b.getI16Type());
  Value bits = b.bitcastEach(value, b.getI32Type());
  auto word = [&](int64_t constant) { return b.integer(bits.getType(), constant); };
  auto dropToEven = [&](Value from, int dropped) {
    Value odd = b.bitAnd(b.shiftRight(from, dropped), 1);
    return b.shiftRight(b.add(b.add(from, (1 << (dropped - 1)) - 1), odd), dropped);
  };
  Value isNan = b.compare(arith::CmpFPredicate::UNO, value, value);
  if (half.isBF16())
    return b.resize(b.select(isNan, word(0x7fc0), dropToEven(bits, 16)), b.getI16Type());

  // The last place of 0.5 is that of a subnormal f16, so adding it does the rounding.
  Value magnitude = b.bitAnd(bits, 0x7fffffff);
  Value shifted = b.addf(b.bitcast(magnitude, value.getType()), b.real(value.getType(), 0.5));
  Value subnormal = b.add(b.bitcast(shifted, bits.getType()), -(126 << 23));
  Value normal = b.min(dropToEven(b.add(magnitude, -(112 << 23)), 13), word(0x7c00));
  Value result = b.select(b.less(magnitude, word(113 << 23)), subnormal, normal);
  result = b.bitOr(b.select(isNan, word(0x7e00), result), b.bitAnd(b.shiftRight(bits, 16), 0x8000));
  return b.resize(result, b.getI16Type());
}

} // namespace mlir::tile
