// Refuses a kernel that would keep LLVM and ptxas busy for many minutes, as their time grows faster
// than the code.

#include "serra/mlir/Dialect/Tile.h"
#include "serra/mlir/Passes.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::tile {
#define GEN_PASS_DEF_CHECKSIZE
#include "serra/mlir/Passes.h.inc"

namespace {

/// A GPU's thread repeats an operation for each element that it holds.
int64_t instructionsOf(Operation* op) {
  if (op->hasTrait<OpTrait::ConstantLike>() ||
      isa<SplatOp, BroadcastOp, ReshapeOp, TransposeOp, ConvertLayoutOp>(op))
    return 0;
  if (op->getNumResults() != 1 || !isTile(op->getResult(0)) ||
      !isa_and_present<LayoutAttr>(tileType(op->getResult(0)).getEncoding()))
    return 1;
  return layoutOf(op->getResult(0).getType()).numSlots();
}

struct CheckSize : impl::CheckSizeBase<CheckSize> {
  using Base::Base;

  /// How many registers its result is split into.
  int64_t piecesOf(Operation* op) const {
    auto vector =
        op->getNumResults() == 1 ? dyn_cast<VectorType>(op->getResultTypes()[0]) : nullptr;
    if (lanes == 0 || !vector || !vector.getElementType().isIntOrFloat())
      return 1;
    return llvm::divideCeil(vector.getNumElements() *
                                std::min(vector.getElementTypeBitWidth(), 32U),
                            32 * lanes.getValue());
  }

  void runOnOperation() override {
    markAllAnalysesPreserved();
    int64_t total = 0;
    getOperation().walk([&](Operation* op) { total += instructionsOf(op) * piecesOf(op); });
    if (total <= limit)
      return;
    llvm::MapVector<Location, int64_t> shares;
    getOperation().walk(
        [&](Operation* op) { shares[op->getLoc()] += instructionsOf(op) * piecesOf(op); });
    auto [location, share] = *llvm::max_element(shares, llvm::less_second());
    emitError(location) << "the kernel comes to about " << total << " instructions, but may have "
                        << limit.getValue() << ", and " << share << " of them are made here; use "
                        << "smaller tiles, more warps, or a range in place of a C++ loop";
    signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tile
