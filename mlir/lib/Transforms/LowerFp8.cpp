// LLVM has no 8-bit floats, so from here on they are i8. Their conversions become a GPU's
// instructions where it has them, and otherwise arithmetic on their bits.

#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Passes.h"
#include "support/gpus.h"

#include "mlir/IR/Iterators.h"

namespace mlir::tile {
#define GEN_PASS_DEF_LOWERFP8
#include "serra/mlir/Passes.h.inc"

namespace {

using Compare = arith::CmpFPredicate;
constexpr int64_t kSign = 0x80, kNan = 0x7f;

Fp8 formatOf(Value value) {
  return isa<Float8E5M2Type>(getElementTypeOrSelf(value)) ? Fp8::E5M2 : Fp8::E4M3;
}

class Converter {
public:
  Converter(Operation* op, bool hasInstructions) : b(op), hasInstructions(hasInstructions) {}

  /// To f16 or f32, either of which is exact.
  Value widen(Value number) {
    Value bytes = b.reinterpret(number, b.getI8Type());
    if (hasInstructions && isTile(bytes))
      return ConvertFp8Op::create(b, like(bytes, b.getF16Type()), bytes, formatOf(number));
    Value bits = b.resizeUnsigned(bytes, b.getI16Type());
    if (formatOf(number) == Fp8::E5M2)
      return b.reinterpret(b.shiftLeft(bits, 8), b.getF16Type());
    // As an f16 it has the same digits, even if it is subnormal, and an exponent that is 8 less.
    Value magnitude = b.bitAnd(bits, kNan);
    Value moved = b.shiftLeft(b.add(bits, b.bitAnd(bits, kSign)), 7);
    Value isNan = b.compare(arith::CmpIPredicate::eq, magnitude, b.integer(bits.getType(), kNan));
    moved = b.select(isNan, b.integer(bits.getType(), 0x7e00), moved);
    Value small = b.resize(b.reinterpret(moved, b.getF16Type()), b.getF32Type());
    return b.mulf(small, b.real(small.getType(), 256));
  }

  /// Gives the bits, as i8.
  Value narrow(Value x, Fp8 format) {
    x = b.resize(x, b.getF32Type());
    Value size = math::AbsFOp::create(b, x);
    Value bytes = hasInstructions && isTile(x)
                      ? ConvertFp8Op::create(b, like(x, b.getI8Type()), x, format)
                      : round(x, size, format);
    if (format == Fp8::E4M3)
      return bytes;
    // An infinity has saturated to the number before it.
    Value isInfinite = b.compare(Compare::OEQ, size, b.real(x.getType(), HUGE_VAL));
    return b.add(bytes, b.resize(isInfinite, b.getI8Type()));
  }

  Emitter b;

private:
  static Type like(Value value, Type element) { return withElementType(value.getType(), element); }

  Value round(Value x, Value size, Fp8 format) {
    bool isE4M3 = format == Fp8::E4M3;
    int digits = isE4M3 ? 3 : 2, bias = isE4M3 ? 7 : 15, dropped = 23 - digits;
    auto real = [&](double value) { return b.real(x.getType(), value); };
    auto bitsOf = [&](Value value) { return b.reinterpret(value, b.getI32Type()); };
    Value capped = arith::MinNumFOp::create(b, size, real(isE4M3 ? 448 : 57344));
    Value bits = bitsOf(capped), odd = b.bitAnd(b.shiftRight(bits, dropped), 1);
    Value rebiased = b.add(bits, (1 << (dropped - 1)) - 1 - ((127 - bias) << 23));
    Value normal = b.shiftRight(b.add(rebiased, odd), dropped);
    // The last place of this is that of the subnormal numbers, so adding it does the rounding.
    Value rounder = real(std::ldexp(1.0, 24 - bias - digits));
    Value subnormal = b.sub(bitsOf(b.addf(capped, rounder)), bitsOf(rounder));
    Value isSmall = b.compare(Compare::OLT, capped, real(std::ldexp(1.0, 1 - bias)));
    Value result =
        b.bitOr(b.select(isSmall, subnormal, normal), b.bitAnd(b.shiftRight(bitsOf(x), 24), kSign));
    result = b.select(b.compare(Compare::UNO, x, x), b.integer(bits.getType(), kNan), result);
    return b.resize(result, b.getI8Type());
  }

  bool hasInstructions;
};

bool isTransposed(Value operand) {
  auto transpose = operand.getDefiningOp<TransposeOp>();
  return transpose && (transpose.getOrder()[0] == 1) != isTransposed(transpose.getSource());
}

/// Widens before a transposition, which a dot folds into its addressing.
Value widenOperand(Converter& converter, Value operand, Type element) {
  if (auto transpose = operand.getDefiningOp<TransposeOp>())
    return TransposeOp::create(converter.b, widenOperand(converter, transpose.getSource(), element),
                               transpose.getOrder());
  return converter.b.resize(converter.widen(operand), element);
}

struct LowerFp8 : impl::LowerFp8Base<LowerFp8> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<Operation*> ops;
    getOperation().walk([&](Operation* op) {
      if (llvm::any_of(op->getOperandTypes(), isFp8) || llvm::any_of(op->getResultTypes(), isFp8))
        ops.push_back(op);
    });
    for (Operation* op : ops)
      lower(op);
    Type byte = IntegerType::get(&getContext(), 8);
    retypeElements(getOperation(), [&](Type type) { return isFp8(type) ? byte : type; });
    if (ops.empty())
      return;
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>([](Operation* op) {
      if (isa<arith::BitcastOp>(op) && op->getOperand(0).getType() == op->getResult(0).getType())
        op->replaceAllUsesWith(op->getOperands());
      if (isOpTriviallyDead(op))
        op->erase();
    });
  }

  /// Leaves bitcasts to and from the 8-bit floats that remain, and the op itself unused.
  void lower(Operation* op) {
    bool hasInstructions = arch != 0 && serra::gpu_like(arch).has_fp8;
    Converter converter(op, hasInstructions);
    Emitter& b = converter.b;
    Value result = op->getNumResults() == 1 ? op->getResult(0) : Value();
    auto replaceBits = [&](Value bits) {
      result.replaceAllUsesWith(arith::BitcastOp::create(b, result.getType(), bits));
    };
    APFloat number(0.0);
    if (isa<arith::ConstantOp>(op) && matchPattern(op, m_ConstantFloat(&number))) {
      replaceBits(b.integer(withElementType(result.getType(), b.getI8Type()),
                            number.bitcastToAPInt().getSExtValue()));
    } else if (isa<arith::TruncFOp>(op)) {
      replaceBits(converter.narrow(op->getOperand(0), formatOf(result)));
    } else if (isa<arith::ExtFOp>(op)) {
      Value wide = converter.widen(op->getOperand(0));
      Type element = getElementTypeOrSelf(result);
      result.replaceAllUsesWith(
          b.resize(element.isF16() ? wide : b.resize(wide, b.getF32Type()), element));
    } else if (auto dot = dyn_cast<DotOp>(op)) {
      lowerDot(converter, dot, hasInstructions);
    }
  }

  void lowerDot(Converter& converter, DotOp dot, bool hasInstructions) {
    ArrayRef<int64_t> shape = shapeOf(dot);
    if (hasInstructions && shape[0] >= 16 && shape[1] >= 8 && shapeOf(dot.getLhs())[1] >= 32) {
      dot.setFp8(formatOf(dot.getLhs()));
      // Warpgroups take bytes only where both operands lie along the depth.
      dot.setFast(dot.getFast() && !isTransposed(dot.getLhs()) && isTransposed(dot.getRhs()));
      return;
    }
    Type element = arch != 0 ? converter.b.getF16Type() : converter.b.getF32Type();
    for (OpOperand* operand : {&dot.getLhsMutable(), &dot.getRhsMutable()})
      operand->set(widenOperand(converter, operand->get(), element));
    dot.setFast(false);
  }
};

} // namespace
} // namespace mlir::tile
