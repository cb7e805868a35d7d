// The ops that a GPU's thread applies to each element that it holds.

#include "mlir/lib/Gpu/ThreadLowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tile {

Value divideInline(Emitter& b, Value dividend, Value divisor) {
  auto narrow = [&]() -> Values {
    Type i32 = b.getI32Type();
    Value quotient = arith::DivUIOp::create(b, b.resize(dividend, i32), b.resize(divisor, i32));
    return {arith::ExtUIOp::create(b, b.getI64Type(), quotient)};
  };
  // The dividend's bits move up into the remainder, and the quotient's take their places.
  auto oneBit = [&](Value, ValueRange state) -> Values {
    emitAsm(b, ".pragma \"nounroll\";", "", {}, {});
    Value rest = b.bitOr(b.shiftLeft(state[1], 1), b.shiftRight(state[0], 63));
    Value fits = b.compare(arith::CmpIPredicate::uge, rest, divisor);
    return {b.bitOr(b.shiftLeft(state[0], 1), b.resize(fits, b.getI64Type())),
            b.select(fits, b.sub(rest, divisor), rest)};
  };
  auto wide = [&]() -> Values {
    return {b.loop(b.i32(0), b.i32(64), 1, {dividend, b.i64(0)}, oneBit)[0]};
  };
  Value isNarrow = b.isZero(b.shiftRight(b.bitOr(dividend, divisor), 32));
  return b.branch(b.likely(isNarrow), narrow, wide)[0];
}

Value ThreadLowering::applyElementwise(Operation* op, ValueRange operands) {
  if (!partitions || !isa<arith::DivSIOp, arith::RemSIOp>(op) ||
      !op->getResult(0).getType().isInteger(64) || matchPattern(operands[1], m_Constant()))
    return Rebuilder::applyElementwise(op, operands);
  auto negateIf = [&](Value sign, Value x) {
    return b.select(b.less(sign, b.i64(0)), b.sub(b.i64(0), x), x);
  };
  Value x = operands[0], y = operands[1];
  Value quotient = negateIf(b.bitXor(x, y), divideInline(b, negateIf(x, x), negateIf(y, y)));
  return isa<arith::DivSIOp>(op) ? quotient : b.sub(x, b.mul(quotient, y));
}

void ThreadLowering::lowerElementwise(Operation* op) {
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return slotsOf(v); });
  // After a broadcast, many slots have the same operands.
  SmallVector<Values> inputs(layoutFor(op->getResult(0)).numSlots());
  DenseMap<ArrayRef<Value>, Value> computed;
  Values results;
  for (auto [slot, input] : llvm::enumerate(inputs)) {
    for (const Values& operand : operands)
      input.push_back(operand[slot % operand.size()]);
    Value& result = computed[input];
    result = result ? result : applyElementwise(op, input);
    results.push_back(result);
  }
  define(op->getResult(0), std::move(results));
}

/// Where a loop updates only some rows of a tile, a warp that has none of them branches around the
/// update. LLVM sinks its arithmetic into the branch.
void ThreadLowering::lowerSelect(arith::SelectOp op) {
  constexpr unsigned kLeastSlotsInRow = 8;
  auto rows = op.getCondition().getDefiningOp<BroadcastOp>();
  Operation* update = op.getTrueValue().getDefiningOp();
  if (!rows || !update || !isElementwise(update) || !update->hasOneUse() ||
      !llvm::is_contained(update->getOperands(), op.getFalseValue()) ||
      !op->getParentOfType<LoopLikeOpInterface>() ||
      layoutFor(op).numSlots() < kLeastSlotsInRow * layoutFor(rows.getSource()).numSlots())
    return lowerElementwise(op);
  Value any = b.boolean(false);
  for (Value row : slotsOf(rows.getSource()))
    any = b.bitOr(any, row);
  any = NVVM::VoteSyncOp::create(b, any.getType(), b.i32(-1), any, NVVM::VoteSyncKind::any);
  auto updated = [&] {
    lowerElementwise(op);
    return slotsOf(op);
  };
  define(op,
         b.branch(b.likely(b.isZero(any)), [&] { return slotsOf(op.getFalseValue()); }, updated));
}

/// With the thread's first position moved to the other side, each of an iota's is a constant, and
/// needs no register.
void ThreadLowering::lowerComparison(arith::CmpIOp op) {
  auto bound = op.getRhs().getDefiningOp<SplatOp>();
  using enum arith::CmpIPredicate;
  if (!bound || !op.getLhs().getDefiningOp<IotaOp>() ||
      !llvm::is_contained({slt, sle, sgt, sge}, op.getPredicate()))
    return lowerElementwise(op);
  Value rest = b.sub(b.max(scalar(bound.getSource()), b.i32(-1)), slotsOf(op.getLhs()).front());
  defineEach(op, [&](unsigned index) { return b.compare(op.getPredicate(), b.i32(index), rest); });
}

/// The instructions convert two elements at once.
void ThreadLowering::lowerConvertFp8(ConvertFp8Op op) {
  Values sources = slotsOf(op.getSource()), results;
  std::string pair = stringifyFp8(op.getFormat()).str() + "x2";
  Type element = op.getType().getElementType();
  for (size_t slot = 0; slot < sources.size(); slot += 2) {
    Value low = sources[slot], high = sources[std::min(slot + 1, sources.size() - 1)];
    Values converted = element.isF16()
                           ? emitAsm(b, "cvt.rn.f16x2." + pair + " $0, $1;", "=r,h", b.getI32Type(),
                                     b.bitcast(b.pack({low, high}), b.getI16Type()))
                           : emitAsm(b, "cvt.rn.satfinite." + pair + ".f32 $0, $1, $2;", "=h,f,f",
                                     b.getI16Type(), {high, low});
    results.append(b.unpack(b.bitcast(converted[0], VectorType::get(2, element))));
  }
  results.truncate(sources.size());
  define(op, results);
}

} // namespace mlir::tile
