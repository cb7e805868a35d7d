// The canonical forms of tile programs, which the analyses and both lowerings rely on.

#include "serra/mlir/Dialect/Tile.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::tile {
namespace {

/// The order of axes that puts the window's unit stride last, if it is not last already.
std::optional<SmallVector<int64_t>> memoryOrder(WindowOpInterface op) {
  OperandRange strides = op.getStrides();
  ArrayRef<int64_t> shape = op.getTileType().getShape();
  if (op.getTileType().getEncoding() || matchPattern(strides[innerAxis(shape)], m_One()))
    return std::nullopt;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (shape[axis] > 1 && matchPattern(strides[axis], m_One())) {
      auto order = llvm::to_vector(llvm::seq<int64_t>(strides.size()));
      std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
      return order;
    }
  }
  return std::nullopt;
}

SmallVector<Value> reorder(ValueRange values, ArrayRef<int64_t> order) {
  return llvm::map_to_vector(order, [&](int64_t axis) { return values[axis]; });
}

/// A load from a transposed array becomes a transposed load from the array as it lies.
LogicalResult loadInMemoryOrder(LoadOp op, PatternRewriter& rewriter) {
  auto order = memoryOrder(op);
  if (!order)
    return rewriter.notifyMatchFailure(op, "no outer axis has the only unit stride");
  Type type = op.getType().clone(applyPermutation(op.getType().getShape(), *order));
  Value tile = LoadOp::create(rewriter, op.getLoc(), type, op.getBase(),
                              reorder(op.getIndex(), *order), reorder(op.getShape(), *order),
                              reorder(op.getStrides(), *order), op.getFill());
  rewriter.replaceOpWithNewOp<TransposeOp>(op, tile, invertPermutationVector(*order));
  return success();
}

LogicalResult storeInMemoryOrder(StoreOp op, PatternRewriter& rewriter) {
  auto order = memoryOrder(op);
  if (!order)
    return rewriter.notifyMatchFailure(op, "no outer axis has the only unit stride");
  Value tile = TransposeOp::create(rewriter, op.getLoc(), op.getValue(), *order);
  rewriter.replaceOpWithNewOp<StoreOp>(op, op.getBase(), reorder(op.getIndex(), *order),
                                       reorder(op.getShape(), *order),
                                       reorder(op.getStrides(), *order), tile);
  return success();
}

/// The scalar that fills `tile`: a value, a constant, or null if there is none.
OpFoldResult uniformScalar(Value tile) {
  if (auto splat = tile.getDefiningOp<SplatOp>())
    return splat.getSource();
  SplatElementsAttr constant;
  return matchPattern(tile, m_Constant(&constant)) ? constant.getSplatValue<Attribute>()
                                                   : OpFoldResult();
}

/// `start + iota < limit` in 64 bits becomes `iota < clamp(limit - start)` in 32: one narrow
/// comparison for each element, in the form that the extent analysis reads. Index arithmetic in
/// 64 bits is taken not to overflow.
LogicalResult narrowPrefixMask(arith::CmpIOp op, PatternRewriter& rewriter) {
  bool less = op.getPredicate() == arith::CmpIPredicate::slt;
  if ((!less && op.getPredicate() != arith::CmpIPredicate::sge) || !isTile(op.getLhs()) ||
      !getElementTypeOrSelf(op.getLhs()).isInteger(64))
    return rewriter.notifyMatchFailure(op, "not < or >= on a 64-bit tile");
  Value positions = op.getLhs();
  OpFoldResult start = rewriter.getI64IntegerAttr(0);
  if (auto sum = positions.getDefiningOp<arith::AddIOp>()) {
    bool startFirst = bool(uniformScalar(sum.getLhs()));
    start = uniformScalar(sum->getOperand(startFirst ? 0 : 1));
    positions = sum->getOperand(startFirst ? 1 : 0);
  }
  auto widened = positions.getDefiningOp<arith::ExtSIOp>();
  OpFoldResult limit = uniformScalar(op.getRhs());
  if (!start || !limit || !widened || !widened.getIn().getDefiningOp<IotaOp>())
    return rewriter.notifyMatchFailure(op, "does not compare a shifted iota with a scalar");

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto scalar = [&](OpFoldResult folded) -> Value {
    if (auto value = dyn_cast<Value>(folded))
      return value;
    return arith::ConstantOp::create(b, cast<TypedAttr>(cast<Attribute>(folded)));
  };
  Value iota = widened.getIn();
  Value count = arith::SubIOp::create(b, scalar(limit), scalar(start));
  count = arith::MaxSIOp::create(b, count, scalar(b.getI64IntegerAttr(0)));
  count = arith::MinSIOp::create(b, count, scalar(b.getI64IntegerAttr(shapeOf(iota)[0])));
  count = arith::TruncIOp::create(b, b.getI32Type(), count);
  rewriter.replaceOpWithNewOp<arith::CmpIOp>(op, op.getPredicate(), iota,
                                             SplatOp::create(b, iota.getType(), count));
  return success();
}

/// A loop's counter is never below its start, so what it indexes needs no lower bound.
LogicalResult dropCounterBound(arith::CmpIOp op, PatternRewriter& rewriter) {
  scf::ForOp loop = scf::getForInductionVarOwner(op.getLhs());
  if (!loop || loop.getUnsignedCmp() || op.getPredicate() != arith::CmpIPredicate::sge ||
      op.getRhs() != loop.getLowerBound())
    return rewriter.notifyMatchFailure(op, "does not compare a counter with its start");
  rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, rewriter.getBoolAttr(true));
  return success();
}

LogicalResult dropExitThatNeverHappens(ExitIfOp op, PatternRewriter& rewriter) {
  if (!matchPattern(op.getCondition(), m_Zero()))
    return rewriter.notifyMatchFailure(op, "the condition may hold");
  rewriter.eraseOp(op);
  return success();
}

/// `c + dot(a, b, 0)` becomes `dot(a, b, c)`, so that the sum stays in the accumulators.
LogicalResult accumulateInDot(arith::AddFOp op, PatternRewriter& rewriter) {
  for (unsigned side : {0, 1}) {
    auto dot = op->getOperand(side).getDefiningOp<DotOp>();
    if (dot && dot->hasOneUse() && dot->getBlock() == op->getBlock() &&
        matchPattern(dot.getAccumulator(), m_AnyZeroFloat())) {
      rewriter.replaceOp(op, DotOp::create(rewriter, dot.getLoc(), dot.getType(), dot.getLhs(),
                                           dot.getRhs(), op->getOperand(1 - side), dot.getTf32()));
      return success();
    }
  }
  return rewriter.notifyMatchFailure(op, "neither side is a fresh product");
}

} // namespace

void TileDialect::getCanonicalizationPatterns(RewritePatternSet& patterns) const {
  patterns.add(loadInMemoryOrder);
  patterns.add(storeInMemoryOrder);
  patterns.add(narrowPrefixMask);
  patterns.add(dropCounterBound);
  patterns.add(dropExitThatNeverHappens);
  patterns.add(accumulateInDot);
}

} // namespace mlir::tile
