// A GPU's atomics. Of the threads that hold copies of an element, only one updates it. An order is
// that thread's fence, and a barrier that `tile-stage-shared` puts between it and the others.

#include "mlir/lib/Lowering/Atomics.h"

#include "mlir/lib/Gpu/ThreadLowering.h"

namespace mlir::tile {

Value ThreadLowering::update(AtomicOp op, Value address, Value value, Value expected) {
  constexpr StringLiteral kScope = "device";
  AtomicKind kind = op.getKind();
  Type element = value.getType();
  if (kind == AtomicKind::Load)
    return loadVolatile(b, element, address);
  if (expected)
    return compareExchange(b, address, expected, value, kScope);
  // There is no minimum or maximum of floats, and sm_80 cannot add bf16.
  if (!element.isFloat() || kind == AtomicKind::Exchange ||
      (kind == AtomicKind::Add && !element.isBF16()))
    return updateAtomically(b, kind, address, value, kScope);
  bool isHalf = elementBytes(element) == 2;
  auto next = [&](Value bits) {
    Type wide = isHalf ? b.getF32Type() : element;
    Value old = b.resize(b.bitcast(bits, element), wide);
    return asInteger(b, b.resize(updatedValue(b, kind, old, b.resize(value, wide)), element));
  };
  auto exchange = [&](Value guess, Value bits) {
    // LLVM's substitute for 16 bits touches the neighbouring element.
    return isHalf ? emitAsm(b, "atom.global.cas.b16 $0, [$1], $2, $3;", "=h,l,h,h", guess.getType(),
                            {address, guess, bits})[0]
                  : compareExchange(b, address, guess, bits, kScope);
  };
  return b.bitcast(retryExchange(b, asInteger(b, value).getType(), address, next, exchange),
                   element);
}

void ThreadLowering::lowerAtomic(AtomicOp op) {
  Type element = op.getType().getElementType();
  Value owner = isFirstThread(layoutFor(op).copyMask());
  Values offsets = slotsOf(op.getOffsets()), values = slotsOf(op.getValue());
  Values expected = op.getExpected() ? slotsOf(op.getExpected()) : Values(values.size());
  auto fence = [&](bool isNeeded) {
    if (isNeeded)
      b.when(owner, [&] { LLVM::FenceOp::create(b, LLVM::AtomicOrdering::acq_rel, "device"); });
  };
  fence(op.getRelease());
  Values results;
  for (auto [slot, mask] : llvm::enumerate(slotsOf(op.getMask()))) {
    auto apply = [&] {
      Value address = b.advance(scalar(op.getBase()), element, offsets[slot]);
      return Values{update(op, address, values[slot], expected[slot])};
    };
    results.append(b.branch(b.bitAnd(mask, owner), apply,
                            [&] { return Values{lowerConstant(b.getZeroAttr(element))}; }));
  }
  fence(op.getAcquire());
  define(op, results);
}

} // namespace mlir::tile
