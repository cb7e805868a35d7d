// A product of a few rows by a large transposed tile, as when decoding, would spend longer on the
// transposition than on multiplying. Since A Bᵀ = (B Aᵀ)ᵀ, it can transpose the small tiles
// instead.

#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Passes.h"
#include "serra/mlir/Target/Host.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
#define GEN_PASS_DEF_EXCHANGEFACTORS
#include "serra/mlir/Passes.h.inc"

namespace {

constexpr std::array<int64_t, 2> kAcross = {1, 0};

void exchange(DotOp dot, int64_t lanes) {
  auto large = dot.getRhs().getDefiningOp<TransposeOp>();
  int64_t rows = shapeOf(dot.getLhs())[0];
  DenseElementsAttr start;
  if (!large || !large->hasOneUse() || large.getOrder() != ArrayRef(kAcross) ||
      !getElementTypeOrSelf(large).isF32() || rows < lanes ||
      4 * rows > llvm::min_element(shapeOf(large))[0] ||
      !matchPattern(dot.getAccumulator(), m_Constant(&start)) || !start.isSplat())
    return;
  Emitter b(dot);
  // Outside any loop that does not change it.
  if (auto widened = dot.getLhs().getDefiningOp<arith::ExtFOp>()) {
    b.setInsertionPointAfterValue(widened.getIn());
    widened->moveBefore(b.getBlock(), b.getInsertionPoint());
  }
  b.setInsertionPointAfterValue(dot.getLhs());
  Value small = TransposeOp::create(b, dot.getLhs(), kAcross);
  b.setInsertionPoint(dot);
  RankedTensorType type = dot.getType().clone({shapeOf(large)[1], rows});
  Value sums = arith::ConstantOp::create(b, start.resizeSplat(type));
  sums = DotOp::create(b, TypeRange(type), {large.getSource(), small, sums}, dot->getAttrs());
  dot.replaceAllUsesWith(TransposeOp::create(b, sums, kAcross).getResult());
  dot.erase();
  large.erase();
}

struct ExchangeFactors : impl::ExchangeFactorsBase<ExchangeFactors> {
  using Base::Base;

  void runOnOperation() override {
    int64_t lanes = CpuTarget::withFeatures(features).vectorWidth();
    getOperation().walk([&](DotOp dot) { exchange(dot, lanes); });
  }
};

} // namespace
} // namespace mlir::tile
