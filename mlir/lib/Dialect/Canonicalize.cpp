// The canonical forms of tile programs, which the analyses and both lowerings rely on.

#include "serra/mlir/Analysis/Flow.h"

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
  tile.getDefiningOp()->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  rewriter.replaceOpWithNewOp<TransposeOp>(op, tile, invertPermutationVector(*order));
  return success();
}

LogicalResult storeInMemoryOrder(StoreOp op, PatternRewriter& rewriter) {
  auto order = memoryOrder(op);
  if (!order)
    return rewriter.notifyMatchFailure(op, "no outer axis has the only unit stride");
  Value tile = TransposeOp::create(rewriter, op.getLoc(), op.getValue(), *order);
  StoreOp::create(rewriter, op.getLoc(), op.getBase(), reorder(op.getIndex(), *order),
                  reorder(op.getShape(), *order), reorder(op.getStrides(), *order), tile)
      ->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  rewriter.eraseOp(op);
  return success();
}

/// A loop's counter is never below its start, so what it indexes needs no lower bound.
LogicalResult dropCounterBound(arith::CmpIOp op, PatternRewriter& rewriter) {
  scf::ForOp loop = loopCountedBy(op.getLhs());
  if (!loop || loop.getUnsignedCmp() || op.getPredicate() != arith::CmpIPredicate::sge ||
      op.getRhs() != loop.getLowerBound())
    return rewriter.notifyMatchFailure(op, "does not compare a counter with its start");
  rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, rewriter.getBoolAttr(true));
  return success();
}

/// A loop of no trip is its initial values, and a loop of one is its body.
LogicalResult unwrapShortLoop(scf::ForOp op, PatternRewriter& rewriter) {
  APInt low, high, step;
  bool isKnown = !op.getUnsignedCmp() && matchPattern(op.getLowerBound(), m_ConstantInt(&low)) &&
                 matchPattern(op.getUpperBound(), m_ConstantInt(&high));
  if (op.getLowerBound() == op.getUpperBound() || (isKnown && high.sle(low))) {
    rewriter.replaceOp(op, op.getInitArgs());
    return success();
  }
  // The distance may need the sign's bit too.
  if (!isKnown || !matchPattern(op.getStep(), m_ConstantInt(&step)) || (high - low).ugt(step))
    return rewriter.notifyMatchFailure(op, "it may make several trips");
  SmallVector<Value> first = {op.getLowerBound()};
  llvm::append_range(first, op.getInitArgs());
  Operation* yield = op.getBody()->getTerminator();
  rewriter.inlineBlockBefore(op.getBody(), op, first);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
  return success();
}

LogicalResult dropExitThatNeverHappens(ExitIfOp op, PatternRewriter& rewriter) {
  if (!matchPattern(op.getCondition(), m_Zero()))
    return rewriter.notifyMatchFailure(op, "the condition may hold");
  rewriter.eraseOp(op);
  return success();
}

/// Whether `sum` is made only of loops' products, from a start of zero. Adds what it is made of to
/// `parts`.
bool sumsOnlyProducts(Value sum, SetVector<Value>& parts) {
  auto isFactor = [](Value tile) {
    return isa_and_present<BroadcastOp, SplatOp, arith::ConstantOp>(tile.getDefiningOp());
  };
  parts.insert(sum);
  for (size_t next = 0; next < parts.size(); ++next) {
    Value part = parts[next];
    Operation* op = part.getDefiningOp();
    if (auto dot = dyn_cast_if_present<DotOp>(op);
        dot && dot->getParentOfType<LoopLikeOpInterface>())
      parts.insert(dot.getAccumulator());
    else if (isa_and_present<arith::AddFOp>(op))
      parts.insert_range(op->getOperands());
    else if (isa_and_present<arith::MulFOp>(op)) // As an online softmax rescales its sums.
      parts.insert(op->getOperand(isFactor(op->getOperand(0)) ? 1 : 0));
    else if (auto incoming = incomingValues(part); !incoming.empty())
      parts.insert_range(incoming);
    else if (!matchPattern(part, m_AnyZeroFloat()))
      return false;
  }
  return true;
}

/// In a loop's running sum of products, `c + dot(a, b, 0)` becomes `dot(a, b, c)`, so that the sum
/// stays in the accumulators. Any other addend might swallow each product in turn, where it would
/// not swallow their sum.
LogicalResult accumulateInDot(arith::AddFOp op, PatternRewriter& rewriter) {
  for (unsigned side : {0, 1}) {
    auto dot = op->getOperand(side).getDefiningOp<DotOp>();
    Value addend = op->getOperand(1 - side);
    SetVector<Value> parts;
    // A kernel adds up fast products itself so as to keep the bits that they would lose.
    if (dot && !dot.getFast() && dot->hasOneUse() && dot->getBlock() == op->getBlock() &&
        matchPattern(dot.getAccumulator(), m_AnyZeroFloat()) && sumsOnlyProducts(addend, parts) &&
        parts.contains(op)) {
      rewriter.replaceOp(op, DotOp::create(rewriter, dot.getLoc(), dot.getType(), dot.getLhs(),
                                           dot.getRhs(), addend, dot.getTf32(), dot.getFast(),
                                           dot.getFp8Attr()));
      return success();
    }
  }
  return rewriter.notifyMatchFailure(op, "it adds no fresh product to a running sum of products");
}

} // namespace

void TileDialect::getCanonicalizationPatterns(RewritePatternSet& patterns) const {
  patterns.add(loadInMemoryOrder);
  patterns.add(storeInMemoryOrder);
  patterns.add(dropCounterBound);
  patterns.add(unwrapShortLoop);
  patterns.add(dropExitThatNeverHappens);
  patterns.add(accumulateInDot);
}

} // namespace mlir::tile
