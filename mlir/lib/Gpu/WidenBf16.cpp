#include "mlir/lib/Gpu/WidenBf16.h"

#include "mlir/lib/Lowering/Emitter.h"

namespace mlir::tile {

void widenBf16ByShifts(Operation* kernel) {
  auto roundsToF16 = [](arith::TruncFOp op) {
    return getElementTypeOrSelf(op.getType()).isF16() ? WalkResult::interrupt()
                                                      : WalkResult::advance();
  };
  if (!kernel->walk(roundsToF16).wasInterrupted())
    return;
  kernel->walk([](arith::ExtFOp op) {
    if (!getElementTypeOrSelf(op.getIn()).isBF16())
      return;
    Emitter b(op);
    Value bits = b.resizeUnsigned(b.bitcastEach(op.getIn(), b.getI16Type()), b.getI32Type());
    Value single = b.bitcastEach(b.shiftLeft(bits, 16), b.getF32Type());
    op.replaceAllUsesWith(b.resize(single, getElementTypeOrSelf(op.getType())));
    op.erase();
  });
}

} // namespace mlir::tile
