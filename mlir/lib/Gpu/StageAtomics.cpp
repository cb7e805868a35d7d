#include "mlir/lib/Gpu/StageAtomics.h"

#include "mlir/lib/Gpu/SharedAccess.h"
#include "mlir/lib/Lowering/Emitter.h"

namespace mlir::tile {
namespace {

/// Of the threads that hold copies of an element only one does the update, and tells the others.
void shareOldValues(AtomicOp op) {
  LinearLayout layout = layoutOf(op.getType());
  if (layout.copyMask() == 0 || op->use_empty())
    return;
  SmallVector<OpOperand*> uses(llvm::make_pointer_range(op->getUses()));
  Emitter b(op->getNextNode());
  b.setLoc(op.getLoc());
  RankedTensorType type = tileType(op);
  Value buffer = AllocOp::create(b, 1, type, swizzledLayout(type, layout, layout));
  SharedStoreOp::create(b, op, buffer);
  Value shared = SharedLoadOp::create(b, type, buffer, Value());
  for (OpOperand* use : uses)
    use->set(shared);
}

/// The thread that makes an ordered update speaks for all of the program's.
void orderThreads(AtomicOp op) {
  Emitter b(op);
  if (op.getRelease())
    BarrierOp::create(b);
  b.setInsertionPointAfter(op);
  // Sharing the old values takes a barrier anyway.
  if (op.getAcquire() && (layoutOf(op.getType()).copyMask() == 0 || op->use_empty()))
    BarrierOp::create(b);
}

} // namespace

void stageAtomic(AtomicOp op) {
  orderThreads(op);
  shareOldValues(op);
}

} // namespace mlir::tile
