// Leaves 16-bit floats only where they are moved or converted, and computes with them in f32.

#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Passes.h"
#include "serra/mlir/Target/Host.h"

namespace mlir::tile {
#define GEN_PASS_DEF_PROMOTEHALVES
#include "serra/mlir/Passes.h.inc"

namespace {

bool isHalf(Value value) {
  Type element = getElementTypeOrSelf(value);
  return element.isF16() || element.isBF16();
}

/// Widens before a transposition, which a dot may then fold into its addressing.
Value widen(Emitter& b, Value value) {
  auto transpose = value.getDefiningOp<TransposeOp>();
  if (!transpose || !transpose->hasOneUse())
    return b.resize(value, b.getF32Type());
  Emitter before(transpose);
  transpose.getSourceMutable().assign(widen(before, transpose.getSource()));
  value.setType(withElementType(value.getType(), b.getF32Type()));
  return value;
}

void promote(Operation* op) {
  Emitter b(op);
  for (OpOperand& operand : op->getOpOperands())
    if (isHalf(operand.get()))
      operand.set(widen(b, operand.get()));
  Value result = op->getResult(0);
  if (!isHalf(result))
    return;
  Type narrow = result.getType();
  result.setType(withElementType(narrow, b.getF32Type()));
  b.setInsertionPointAfter(op);
  auto rounded = arith::TruncFOp::create(b, narrow, result);
  result.replaceAllUsesExcept(rounded, rounded);
}

struct PromoteHalves : impl::PromoteHalvesBase<PromoteHalves> {
  using Base::Base;

  void runOnOperation() override {
    CpuTarget cpu = dots ? CpuTarget::withFeatures(features) : CpuTarget();
    getOperation().walk([&](Operation* op) {
      bool computes =
          isElementwise(op) &&
          !isa<arith::SelectOp, arith::BitcastOp, arith::ExtFOp, arith::TruncFOp, ConvertFp8Op>(op);
      auto dot = dyn_cast<DotOp>(op);
      if (computes || (dots && dot && !cpu.productFor(dot.getRhs().getType())))
        promote(op);
    });
  }
};

} // namespace
} // namespace mlir::tile
