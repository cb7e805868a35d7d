// A gather or a scatter is a window if its offsets are affine, and its mask bounds each axis alone:
//
//     p[(row + i) * stride + k + j] if row + i < M and j < K - k
//       =>  p[row, k] shape [M, K] strides [stride, 1]
//
// The index takes the terms that the mask has, and they cancel from the base. So the array stays
// the same from trip to trip, as TMA and the removal of bounds need.

#include "mlir/lib/Transforms/RecoverWindows.h"

#include "mlir/lib/Analysis/Polynomial.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

namespace mlir::tile {
namespace {

/// Compares `start + position` with `limit`.
struct Bound {
  Polynomial start, limit;
};

struct AxisBounds {
  SmallVector<Bound, 1> below, atLeast;
};

Value withoutShape(Value tile) {
  while (isa_and_present<BroadcastOp, ReshapeOp, arith::ExtSIOp>(tile.getDefiningOp()))
    tile = tile.getDefiningOp()->getOperand(0);
  return tile;
}

class Recovery {
public:
  Recovery(Algebra& algebra, Operation* op, Value offsets)
      : algebra(algebra), b(op), op(op), offsets(offsets), shape(shapeOf(offsets)),
        loop(op->getParentOfType<scf::ForOp>()), bounds(shape.size()), isActive(b.boolean(true)) {}

  LogicalResult run(Value pointer, Value mask) {
    std::optional<Affine> place = algebra.affine(offsets);
    if (!place || failed(addMask(mask, llvm::to_vector(llvm::seq<int>(shape.size())))))
      return failure();
    for (auto [step, size] : llvm::zip(place->steps, shape))
      if (size > 1 && step == 0)
        return failure();
    auto [root, distance] = algebra.ofPointer(pointer);
    distance = distance + place->start;
    for (auto [axis, step] : llvm::enumerate(place->steps)) {
      distance = distance - addAxis(axis, step, distance) * step;
      strides.push_back(algebra.emit(b, step));
    }
    sizes[0] = b.select(isActive, sizes[0], b.i64(0));
    base = b.createOrFold<AdvanceOp>(root.getType(), root, algebra.emit(b, distance));
    return success();
  }

  void replaceWith(Operation* window) {
    window->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    window->setAttr(kRecoveredAttr, b.getUnitAttr());
    op->replaceAllUsesWith(window);
    op->erase();
  }

  Value base;
  Values index, sizes, strides;

private:
  /// `axes` has the access's axis for each of the mask's.
  LogicalResult addMask(Value mask, ArrayRef<int> axes, unsigned depth = 16) {
    Operation* maker = mask.getDefiningOp();
    if (matchPattern(mask, m_One()))
      return success();
    if (!maker || depth == 0)
      return failure();
    if (isa<SplatOp>(maker)) {
      isActive = b.bitAnd(isActive, maker->getOperand(0));
      return success();
    }
    if (isa<arith::AndIOp>(maker))
      return success(succeeded(addMask(maker->getOperand(0), axes, depth - 1)) &&
                     succeeded(addMask(maker->getOperand(1), axes, depth - 1)));
    if (auto comparison = dyn_cast<arith::CmpIOp>(maker))
      return addComparison(comparison, axes);
    if (isa<BroadcastOp>(maker))
      return addMask(maker->getOperand(0), axes, depth - 1);
    auto moved = isa<ReshapeOp>(maker) ? matchAxes(shapeOf(maker->getOperand(0)), shapeOf(mask))
                                       : std::nullopt;
    if (!moved)
      return failure();
    for (int& axis : *moved)
      axis = axis < 0 ? axis : axes[axis];
    return addMask(maker->getOperand(0), *moved, depth - 1);
  }

  LogicalResult addComparison(arith::CmpIOp comparison, ArrayRef<int> axes) {
    using enum arith::CmpIPredicate;
    Value positions = comparison.getLhs();
    std::optional<Affine> x = algebra.wideAffine(positions),
                          y = algebra.wideAffine(comparison.getRhs());
    bool isBelow = comparison.getPredicate() == slt;
    if (!x || !y || (!isBelow && comparison.getPredicate() != sge))
      return failure();
    if (x->isUniform() && y->isUniform()) {
      Value first = algebra.emit(b, x->start);
      isActive = b.bitAnd(isActive,
                          b.compare(comparison.getPredicate(), first, algebra.emit(b, y->start)));
      return success();
    }
    if (x->isUniform()) {
      // `c < i` is `i >= c + 1`. No position is as large as the greatest i64.
      std::swap(x, y);
      positions = comparison.getRhs();
      isBelow = !isBelow;
      y->start = algebra.of(b.min(algebra.emit(b, y->start), b.i64(INT64_MAX - 1))) + 1;
    }
    auto* step = llvm::find(x->steps, 1);
    if (!y->isUniform() || llvm::count(x->steps, 0) + 1 != std::ssize(x->steps) ||
        step == x->steps.end())
      return failure();
    // Positions that wrap around are no run, unless they would then be far outside any array.
    if ((x->mayWrap || !isModest(algebra.emit(b, x->start))) && !isPartOfOffsets(positions))
      return failure();
    AxisBounds& axis = bounds[axes[step - x->steps.begin()]];
    (isBelow ? axis.below : axis.atLeast).push_back({x->start, y->start});
    return success();
  }

  bool isPartOfOffsets(Value positions) {
    SetVector<Value> parts;
    parts.insert(offsets);
    for (size_t next = 0; next < parts.size(); ++next)
      parts.insert_range(
          llvm::make_filter_range(parts[next].getDefiningOp()->getOperands(), isTile));
    std::optional<Affine> compared = algebra.wideAffine(positions), place = algebra.affine(offsets);
    Polynomial distance = algebra.ofPointer(op->getOperand(0)).second + place->start;
    // The start must not cancel there.
    auto stays = [&](const auto& term) {
      return distance.terms.contains(term.first) ||
             (term.first.empty() && llvm::isInt<24>(static_cast<int64_t>(term.second)));
    };
    if (parts.contains(withoutShape(positions)))
      return llvm::any_of(place->steps, [&](const Polynomial& step) {
        return step != 0 && llvm::all_of((compared->start * step).terms, stays);
      });
    // The same sum may be written as `p + start + i`, with the start in the base.
    return !compared->mayWrap && llvm::any_of(place->steps, [&](const Polynomial& step) {
      return step != 0 && llvm::all_of((compared->start * step).terms, [&](const auto& term) {
               return llvm::is_contained(distance.terms, term);
             });
    });
  }

  /// Gives the axis's index.
  Polynomial addAxis(unsigned axis, const Polynomial& step, const Polynomial& distance) {
    auto& [below, atLeast] = bounds[axis];
    auto accept = [&](const Polynomial& start, Value end) {
      index.push_back(algebra.emit(b, start));
      sizes.push_back(end);
      return start;
    };
    auto isNatural = [&](const Polynomial& start) { return isNonNegative(algebra.emit(b, start)); };
    if (below.size() == 1 && atLeast.size() <= 1) {
      auto [start, limit] = below.front();
      Polynomial moving = algebra.varyingIn(limit, loop);
      if (start == 0 && atLeast.empty() && isModest(algebra.emit(b, Polynomial() - moving)) &&
          isNatural(start - moving))
        std::tie(start, limit) = std::pair(start - moving, limit - moving);
      if (atLeast.empty() ? isNatural(start) : atLeast[0].start == start && atLeast[0].limit == 0)
        return accept(start, b.max(algebra.emit(b, limit), b.i64(0)));
    }
    if (below.empty() && atLeast.empty() && loop && step != 0 && isFarFromOverflow(loop) &&
        loop.getStep().getType().isInteger(64)) {
      // An axis along which the loop moves ends where its last tile does.
      Polynomial counter = algebra.of(loop.getInductionVar());
      if (algebra.varyingIn(distance, loop) == counter * step && isNatural(counter))
        return accept(counter,
                      b.add(b.min(b.max(loop.getUpperBound(), b.i64(0)), b.i64(INT64_MAX / 2 + 1)),
                            shape[axis]));
    }
    Value low = b.i64(0), high = b.i64(shape[axis]);
    for (const Bound& bound : below)
      high = b.min(high, count(bound, shape[axis]));
    for (const Bound& bound : atLeast)
      low = b.max(low, count(bound, shape[axis]));
    return accept(Polynomial() - algebra.of(low),
                  atLeast.empty() ? high : b.max(b.sub(high, low), b.i64(0)));
  }

  /// How many of `size` positions are below a bound.
  Value count(const Bound& bound, int64_t size) {
    Value start = algebra.emit(b, bound.start), limit = algebra.emit(b, bound.limit);
    return b.createOrFold<arith::MinUIOp>(b.sub(b.max(limit, start), start), b.i64(size));
  }

  Algebra& algebra;
  Emitter b;
  Operation* op;
  Value offsets;
  ArrayRef<int64_t> shape;
  scf::ForOp loop;
  SmallVector<AxisBounds, 2> bounds;
  Value isActive;
};

void recover(Algebra& algebra, GatherOp op) {
  Emitter b(op);
  Value fill;
  SplatElementsAttr constant;
  if (auto splat = op.getValue().getDefiningOp<SplatOp>())
    fill = splat.getSource();
  else if (matchPattern(op.getValue(), m_Constant(&constant)))
    fill = arith::ConstantOp::create(b, constant.getSplatValue<TypedAttr>());
  Recovery window(algebra, op, op.getOffsets());
  if (fill && succeeded(window.run(op.getBase(), op.getMask())))
    window.replaceWith(LoadOp::create(b, op.getType(), window.base, window.index, window.sizes,
                                      window.strides, fill));
}

void recover(Algebra& algebra, ScatterOp op) {
  Emitter b(op);
  Recovery window(algebra, op, op.getOffsets());
  if (succeeded(window.run(op.getBase(), op.getMask())))
    window.replaceWith(
        StoreOp::create(b, window.base, window.index, window.sizes, window.strides, op.getValue()));
}

SmallVector<Operation*> accessesByOffsets(func::FuncOp kernel) {
  SmallVector<Operation*> accesses;
  kernel.walk([&](Operation* op) {
    if (isa<GatherOp, ScatterOp>(op) && isTile(op->getOperand(1)) &&
        tileType(op->getOperand(1)).getNumElements() > 1)
      accesses.push_back(op);
  });
  return accesses;
}

void shareScalars(func::FuncOp kernel) {
  kernel.walk([](LoopLikeOpInterface loop) { moveLoopInvariantCode(loop); });
  IRRewriter rewriter(kernel.getContext());
  DominanceInfo dominance(kernel);
  eliminateCommonSubExpressions(rewriter, dominance, kernel);
}

} // namespace

void recoverWindows(func::FuncOp kernel, function_ref<void()> simplify) {
  if (!accessesByOffsets(kernel).empty()) {
    shareScalars(kernel);
    closeInductions(kernel);
    Algebra algebra;
    for (Operation* op : accessesByOffsets(kernel))
      TypeSwitch<Operation*>(op).Case<GatherOp, ScatterOp>(
          [&](auto access) { recover(algebra, access); });
    gatherInMemoryOrder(kernel);
    simplify();
  }
  auto takesEveryOther = [](WindowOpInterface window) {
    return getConstantIntValue(window.getStrides().back()) == 2 ? WalkResult::interrupt()
                                                                : WalkResult::advance();
  };
  if (kernel.walk(takesEveryOther).wasInterrupted()) {
    shareScalars(kernel);
    pairWindows(kernel);
    simplify();
  }
}

} // namespace mlir::tile
