// The extent analysis can only use a bound that is known before the tile that it limits. Authors
// compute bounds where they need them, so this moves each up to just after its operands.

#include "serra/mlir/Dialect/Tile.h"
#include "serra/mlir/Passes.h"

namespace mlir::tile {
#define GEN_PASS_DEF_HOISTSCALARS
#include "serra/mlir/Passes.h.inc"

namespace {

void hoistWithin(Block* block) {
  for (Operation& op : llvm::make_early_inc_range(block->without_terminator())) {
    if (!isPure(&op) || op.getNumRegions() > 0 || llvm::any_of(op.getResults(), isTile))
      continue;
    Operation* latest = nullptr;
    for (Value operand : op.getOperands()) {
      Operation* maker = operand.getDefiningOp();
      if (maker && maker->getBlock() == block && (!latest || latest->isBeforeInBlock(maker)))
        latest = maker;
    }
    if (latest)
      op.moveAfter(latest);
    else
      op.moveBefore(block, block->begin());
  }
}

struct HoistScalars : impl::HoistScalarsBase<HoistScalars> {
  void runOnOperation() override { getOperation()->walk(hoistWithin); }
};

} // namespace
} // namespace mlir::tile
