#include "serra/mlir/Analysis/ExtentAnalysis.h"

#include "serra/mlir/Analysis/Flow.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

Extent whole(Value tile) {
  return Extent(shapeOf(tile).size());
}

/// Grows `extent` to cover `other` too.
void cover(std::optional<Extent>& extent, const std::optional<Extent>& other) {
  if (!extent || !other) {
    extent = extent ? extent : other;
    return;
  }
  for (auto [limits, others] : llvm::zip(*extent, *other))
    llvm::erase_if(limits, [&](const Limit& limit) { return !llvm::is_contained(others, limit); });
}

void narrow(Limits& limits, const Limits& more) {
  for (const Limit& limit : more)
    if (!llvm::is_contained(limits, limit))
      limits.push_back(limit);
}

Extent narrowed(Extent extent, const Extent& more) {
  for (auto [limits, others] : llvm::zip(extent, more))
    narrow(limits, others);
  return extent;
}

/// For a broadcast, reshape or transposition: the result's axis for each source axis, or -1.
SmallVector<int> resultAxes(Operation* op) {
  ArrayRef<int64_t> from = shapeOf(op->getOperand(0));
  ArrayRef<int64_t> to = shapeOf(op->getResult(0));
  SmallVector<int> axes(from.size(), -1);
  if (isa<ReshapeOp>(op))
    return matchAxes(from, to).value_or(axes);
  auto transpose = dyn_cast<TransposeOp>(op);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (transpose)
      axes[transpose.getOrder()[axis]] = axis;
    else if (from[axis] == to[axis])
      axes[axis] = axis;
  }
  return axes;
}

/// The part of `tile` outside which it is certainly zero or false.
Extent nonZero(Value tile, unsigned depth = 8) {
  Extent extent = whole(tile);
  Operation* op = tile.getDefiningOp();
  if (!op || depth == 0)
    return extent;
  if (auto load = dyn_cast<LoadOp>(op)) {
    bool zero =
        matchPattern(load.getFill(), m_Zero()) || matchPattern(load.getFill(), m_AnyZeroFloat());
    return zero ? ExtentAnalysis::inside(load) : extent;
  }
  if (isa<arith::ExtFOp, arith::TruncFOp, arith::ExtSIOp>(op))
    return nonZero(op->getOperand(0), depth - 1);
  if (isa<arith::AndIOp>(op))
    return narrowed(nonZero(op->getOperand(0), depth - 1), nonZero(op->getOperand(1), depth - 1));
  if (isa<BroadcastOp, ReshapeOp, TransposeOp>(op)) {
    for (auto [limits, axis] : llvm::zip(nonZero(op->getOperand(0), depth - 1), resultAxes(op)))
      if (axis >= 0)
        extent[axis] = limits;
  }
  if (auto compare = dyn_cast<arith::CmpIOp>(op)) {
    auto end = compare.getRhs().getDefiningOp<SplatOp>();
    if (end && compare.getLhs().getDefiningOp<IotaOp>() &&
        compare.getPredicate() == arith::CmpIPredicate::slt)
      extent[0] = {{Value(), end.getSource()}};
  }
  return extent;
}

/// Whether `op` is harmless on positions that hold whatever the memory held before.
bool toleratesGarbage(Operation* op) {
  auto check = [](Operation* inner) {
    bool safe = inner->getNumRegions() > 0 || isSpeculatable(inner);
    return safe ? WalkResult::advance() : WalkResult::interrupt();
  };
  return isMemoryEffectFree(op) && !op->walk(check).wasInterrupted();
}

/// Finds how far a tile varies along one axis.
class Variation {
public:
  explicit Variation(unsigned axis) : axis(axis) {}

  /// Nothing if it does not vary at all.
  std::optional<Limits> of(Value tile, unsigned depth = 32) {
    if (!isTile(tile))
      return std::nullopt;
    if (auto found = known.find(tile); found != known.end())
      return found->second;
    std::optional<Limits> limits = depth == 0 ? Limits() : find(tile, depth);
    return known[tile] = limits;
  }

private:
  std::optional<Limits> find(Value tile, unsigned depth) {
    Operation* op = tile.getDefiningOp();
    if (isa_and_present<arith::ConstantOp, SplatOp>(op))
      return std::nullopt;
    if (auto load = dyn_cast_or_null<LoadOp>(op))
      return ExtentAnalysis::inside(load)[axis];
    if (isa_and_present<BroadcastOp>(op) && shapeOf(op->getOperand(0))[axis] == 1) {
      // By the time of the reduction, a loop's variable or what a select reads may be overwritten.
      while (op && (isa<BroadcastOp, ReshapeOp, TransposeOp, SliceOp, FlipOp>(op)))
        op = op->getOperand(0).getDefiningOp();
      return op && !isa<arith::SelectOp>(op) ? std::nullopt : std::optional(Limits());
    }
    if (!isElementwise(op) || !toleratesGarbage(op))
      return Limits();
    std::optional<Extent> all;
    for (Value operand : op->getOperands())
      if (std::optional<Limits> limits = of(operand, depth - 1))
        cover(all, Extent{*limits});
    return all ? std::optional(all->front()) : std::nullopt;
  }

  unsigned axis;
  DenseMap<Value, std::optional<Limits>> known;
};

} // namespace

ExtentAnalysis::ExtentAnalysis(Operation* kernel) {
  SmallVector<Value> tiles;
  forEachValue(kernel, [&](Value value) {
    if (isTile(value))
      tiles.push_back(value);
  });
  DominanceInfo dominance(kernel);
  for (bool changed = true; changed;) {
    changed = false;
    for (Value tile : llvm::reverse(tiles)) {
      std::optional<Extent> extent = observedOfAny(tile);
      for (OpOperand& use : tile.getUses())
        cover(extent, observedBy(use));
      if (!extent)
        continue;
      Operation* maker = tile.getDefiningOp();
      maker = maker ? maker : tile.getParentBlock()->getParentOp();
      auto isLate = [&](Value bound) {
        return bound && !dominance.properlyDominates(bound, maker);
      };
      for (Limits& limits : *extent)
        llvm::erase_if(limits, [&](Limit l) { return isLate(l.start) || isLate(l.end); });
      changed |= observedOfAny(tile) != extent;
      extents[tile] = *extent;
    }
  }
}

Extent ExtentAnalysis::observed(Value tile) const {
  return observedOfAny(tile).value_or(whole(tile));
}

Extent ExtentAnalysis::needed(Operation* op) const {
  Extent extent = observedOfAny(op->getResults()).value_or(whole(op->getResult(0)));
  if (auto reduce = dyn_cast<ReduceOp>(op))
    extent[reduce.getAxis()] = depth(reduce);
  if (auto scan = dyn_cast<ScanOp>(op))
    extent[scan.getAxis()].clear();
  return extent;
}

Extent ExtentAnalysis::inside(WindowOpInterface op) {
  Extent extent;
  for (auto [start, end] : llvm::zip(op.getIndex(), op.getShape()))
    extent.push_back({{start, end}});
  return extent;
}

Limits ExtentAnalysis::depth(DotOp op) {
  Limits limits = nonZero(op.getLhs())[1];
  narrow(limits, nonZero(op.getRhs())[0]);
  return limits;
}

Limits ExtentAnalysis::depth(ReduceOp op) {
  // Fewer elements than this are folded sooner than their end is found.
  constexpr int64_t kLeastLength = 128;
  Value source = op.getSources().front();
  Block& combiner = op.getCombiner().front();
  Operation* step = &combiner.front();
  if (op.getSources().size() > 1 || shapeOf(source)[op.getAxis()] < kLeastLength ||
      getElementTypeOrSelf(source).getIntOrFloatBitWidth() < 32 ||
      !isa<arith::AddFOp, arith::AddIOp, arith::MaxNumFOp, arith::MinNumFOp, arith::MaxSIOp,
           arith::MinSIOp>(step) ||
      !llvm::equal(step->getResults(), combiner.back().getOperands()) ||
      !std::is_permutation(step->operand_begin(), step->operand_end(), combiner.args_begin()))
    return {};
  return Variation(op.getAxis()).of(source).value_or(Limits());
}

std::optional<Extent> ExtentAnalysis::observedOfAny(ValueRange tiles) const {
  std::optional<Extent> extent;
  for (Value tile : tiles)
    if (auto known = extents.find(tile); known != extents.end())
      cover(extent, known->second);
  return extent;
}

std::optional<Extent> ExtentAnalysis::observedBy(OpOperand& use) const {
  Operation* user = use.getOwner();
  if (auto targets = outgoingValues(use); !targets.empty())
    return observedOfAny(targets);
  if (auto store = dyn_cast<StoreOp>(user))
    return inside(store);
  if (isa<ExtractOp>(user) || isRearrangement(user) || !toleratesGarbage(user))
    return whole(use.get());
  if (!observedOfAny(user->getResults()))
    return std::nullopt;

  Extent result = needed(user);
  if (isa<BroadcastOp, ReshapeOp, TransposeOp>(user))
    return llvm::map_to_vector<2>(resultAxes(user),
                                  [&](int axis) { return axis < 0 ? Limits() : result[axis]; });
  if (auto dot = dyn_cast<DotOp>(user); dot && use != dot.getAccumulatorMutable())
    result[use == dot.getLhsMutable() ? 1 : 0] = depth(dot);
  auto select = dyn_cast<arith::SelectOp>(user);
  if (select && use == select.getTrueValueMutable() && isTile(select.getCondition()))
    return narrowed(result, nonZero(select.getCondition()));
  return result;
}

} // namespace mlir::tile
