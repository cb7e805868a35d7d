// Layouts start at the ops that care, dots and loads, and flow forwards; where two meet, the
// stronger wins. A tile that no layout reaches, such as a mask made from an iota, floats: it is
// recomputed in whichever layout each user wants, which is cheaper than moving it.

#include "mlir/lib/Gpu/DotLayouts.h"
#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"
#include "serra/mlir/Passes.h"
#include "support/gpus.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tile {
#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "serra/mlir/Passes.h.inc"

namespace {

constexpr unsigned kSectorBytes = 32;
constexpr unsigned kCacheLineBytes = 128;

enum class Strength { Floating, Default, Memory, Dot };

struct Choice {
  Strength strength = Strength::Floating;
  LinearLayout layout;

  explicit operator bool() const { return strength != Strength::Floating; }
};

/// Whether some dot's result goes on to be reduced along its rows, or to be a left operand.
bool needsWholeRows(Operation* kernel) {
  SetVector<Value> results;
  kernel->walk([&](DotOp dot) { results.insert(dot); });
  for (size_t next = 0; next < results.size(); ++next) {
    for (OpOperand& use : results[next].getUses()) {
      Operation* user = use.getOwner();
      auto reduce = dyn_cast<ReduceOp>(user);
      if ((reduce && reduce.getAxis() == 1) || (isa<DotOp>(user) && use.getOperandNumber() == 0))
        return true;
      if (isElementwise(user))
        results.insert(user->getResult(0));
      results.insert_range(outgoingValues(use));
    }
  }
  return false;
}

/// Whether one access by a warp covers `bytes` of adjacent elements, or else whole rows.
bool coalesces(const LinearLayout& layout, RankedTensorType tile, unsigned bytes) {
  unsigned run = std::min(layout.runLength(), 2 * kMaxAccessBytes / elementBytes(tile));
  while (llvm::is_contained(layout.lanes, run))
    run *= 2;
  return run * elementBytes(tile) >= bytes || run >= tile.getDimSize(innerAxis(tile.getShape()));
}

class LayoutAssigner {
public:
  explicit LayoutAssigner(func::FuncOp kernel)
      : kernel(kernel), indices(kernel), warps(numWarps(kernel)),
        wholeRows(needsWholeRows(kernel)) {}

  void run() {
    inferCarried();
    SmallVector<Operation*> ops;
    kernel.walk<WalkOrder::PreOrder>([&](Operation* op) { ops.push_back(op); });
    for (Operation* op : ArrayRef(ops).drop_front())
      assign(op);
    // What floated has been copied for each user.
    kernel.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation* op) {
      if (isOpTriviallyDead(op))
        op->erase();
    });
  }

private:
  /// A loop's variables need their layouts before its body is reached, so look ahead for those.
  void inferCarried() {
    for (bool changed = true; changed;) {
      changed = false;
      forEachValue(kernel, [&](Value tile) {
        if (!isTile(tile))
          return;
        SmallVector<Value, 2> incoming = incomingValues(tile);
        Choice choice = incoming.empty() ? resultChoice(tile.getDefiningOp()) : strongest(incoming);
        if (choice.strength > choices.lookup(tile).strength) {
          choices[tile] = choice;
          changed = true;
        }
      });
    }
  }

  Choice strongest(ValueRange values) const {
    Choice best;
    for (Value value : values)
      if (Choice choice = choices.lookup(value); choice.strength > best.strength)
        best = choice;
    return best;
  }

  Choice blocked(RankedTensorType tile, unsigned vector, Strength strength) const {
    return {strength, LinearLayout::blocked(tile.getNumElements(), vector, warps)};
  }

  Choice orDefault(const Choice& choice, Value tile) const {
    RankedTensorType type = tileType(tile);
    return choice ? choice : blocked(type, kMaxAccessBytes / elementBytes(type), Strength::Default);
  }

  bool isSmall(Value tile) const { return tileType(tile).getNumElements() <= warps * kWarpSize; }

  /// Loads of several widths that meet elementwise all take the widest type's run, which costs
  /// less than a change of layout.
  unsigned sharedLength(LoadOp load) {
    constexpr size_t kMostTiles = 64;
    constexpr unsigned kWord = 4, kRun = kMaxAccessBytes / kWord;
    unsigned own = indices.accessLength(load);
    SetVector<Value> tiles(llvm::from_range, load->getResults());
    for (size_t next = 0; own == 2 * kRun && next < std::min(tiles.size(), kMostTiles); ++next) {
      Operation* maker = tiles[next].getDefiningOp();
      if (auto other = dyn_cast_if_present<LoadOp>(maker);
          other && elementBytes(other.getType()) == kWord && indices.accessLength(other) == kRun)
        return kRun;
      if (maker && isElementwise(maker))
        tiles.insert_range(llvm::make_filter_range(maker->getOperands(), isTile));
      for (Operation* user : tiles[next].getUsers())
        if (isElementwise(user))
          tiles.insert(user->getResult(0));
    }
    return own;
  }

  /// The layout that a store would like, unless its data has one that is nearly as good.
  Choice forWriting(Value data, unsigned vector) const {
    Choice own = choices.lookup(data);
    if (own && (isSmall(data) || coalesces(own.layout, tileType(data), kCacheLineBytes)))
      return own;
    return blocked(tileType(data), vector, Strength::Memory);
  }

  /// The layout in which `op` takes its tiles; for a dot its accumulator, and for a take its
  /// indices.
  Choice operandChoice(Operation* op) {
    return TypeSwitch<Operation*, Choice>(op)
        .Case([&](DotOp dot) {
          return Choice{Strength::Dot, DotShape::of(dot).resultLayout(warps, wholeRows)};
        })
        .Case([&](LoadOp load) {
          return isSmall(load) ? Choice()
                               : blocked(load.getType(), sharedLength(load), Strength::Memory);
        })
        .Case([&](GatherOp load) {
          if (isSmall(load))
            return strongest(op->getOperands());
          unsigned vector = indices.accessLength(load.getBase(), load.getOffsets());
          return blocked(tileType(load), vector, Strength::Memory);
        })
        .Case([&](StoreOp store) {
          return forWriting(store.getValue(), indices.accessLength(store));
        })
        .Case([&](OrderedAddOp add) {
          Choice own = choices.lookup(add.getValue());
          return own ? own
                     : blocked(add.getTileType(), indices.accessLength(add), Strength::Memory);
        })
        .Case([&](ScatterOp store) {
          unsigned vector = indices.accessLength(store.getBase(), store.getOffsets());
          return forWriting(store.getValue(), vector);
        })
        .Case([&](AtomicOp atomic) {
          Choice choice = strongest(op->getOperands());
          // Each instruction updates one element in each lane, so neighbours go to neighbouring
          // lanes.
          if (choice && !isSmall(atomic) &&
              indices.adjacency(atomic.getOffsets(), 8) != IndexAnalysis::Adjacency::Unlikely)
            return blocked(atomic.getType(), 1, Strength::Memory);
          return choice ? choice : blocked(atomic.getType(), 1, Strength::Default);
        })
        .Case([&](SliceOp slice) {
          Choice choice = orDefault(choices.lookup(slice.getSource()), slice.getSource());
          return Choice{choice.strength, choice.layout.keepInThreads(slice.getPartMask())};
        })
        .Case([&](TakeOp take) { return orDefault(choices.lookup(take.getIndices()), take); })
        .Case<ReduceOp, ScanOp, ExtractOp, PrintOp, ConcatOp, FlipOp, SortOp, HistogramOp>(
            [&](auto) { return orDefault(strongest(op->getOperands()), op->getOperand(0)); })
        .Case([](BroadcastOp) { return Choice(); })
        .Default([&](Operation*) { return strongest(op->getOperands()); });
  }

  Choice resultChoice(Operation* op) {
    Choice choice = operandChoice(op);
    if (auto transpose = dyn_cast<TransposeOp>(op))
      choice.layout = choice.layout.transpose(shapeOf(transpose.getSource()), transpose.getOrder());
    if (isa<ReduceOp>(op))
      choice.layout =
          choice.layout.slice(broadcastMask(shapeOf(op->getResult(0)), shapeOf(op->getOperand(0))));
    if (auto slice = dyn_cast<SliceOp>(op))
      choice.layout = choice.layout.slice(~slice.getPartMask());
    if (auto concat = dyn_cast<ConcatOp>(op))
      choice.layout = choice.layout.widen(concat.getPartMask());
    return isa<HistogramOp>(op) ? orDefault({}, op->getResult(0)) : choice;
  }

  void fix(Value tile, const Choice& choice) {
    choices[tile] = choice;
    if (choice)
      tile.setType(withLayout(tile.getType(), choice.layout));
  }

  void assign(Operation* op) {
    if (isa_and_present<scf::SCFDialect>(op->getDialect()))
      return assignControlFlow(op);
    if (llvm::none_of(op->getOperands(), isTile) && llvm::none_of(op->getResults(), isTile))
      return;
    Choice operands = operandChoice(op);
    Choice results = resultChoice(op);
    for (Value result : llvm::make_filter_range(op->getResults(), isTile))
      fix(result, results);
    if (!operands)
      return;
    auto dot = dyn_cast<DotOp>(op);
    for (OpOperand& use : op->getOpOperands()) {
      if (dot && use != dot.getAccumulatorMutable())
        use.set(inLayout(use.get(), dotOperandLayout(dot, use, operands.layout)));
      else if (isa<TakeOp>(op) && use.getOperandNumber() == 0)
        use.set(inLayout(use.get(), orDefault(choices.lookup(use.get()), use.get()).layout));
      else if (isTile(use.get()))
        use.set(inLayout(use.get(), operands.layout));
    }
  }

  /// An operand goes through shared memory from any layout, unless it is as good as in place.
  LinearLayout dotOperandLayout(DotOp dot, OpOperand& use, const LinearLayout& result) {
    LinearLayout own = orDefault(choices.lookup(use.get()), use.get()).layout;
    DotShape shape = DotShape::of(dot);
    if (use == dot.getLhsMutable() && shape.unit != MmaUnit::Scalar)
      if (LinearLayout fragments = shape.lhsLayout(result); own.hasSameThreads(fragments))
        return fragments;
    return own;
  }

  void assignControlFlow(Operation* op) {
    // Everything that one operand is passed to has one type.
    for (OpOperand& use : op->getOpOperands()) {
      if (!isTile(use.get()))
        continue;
      SmallVector<Value, 2> targets = outgoingValues(use);
      Value first = targets.front();
      Choice choice = orDefault(
          tileType(first).getEncoding() ? choices.lookup(first) : strongest(targets), first);
      for (Value target : targets)
        fix(target, choice);
      use.set(inLayout(use.get(), choice.layout));
    }
  }

  /// `tile` in `layout`, made just after its definition so that all its users can share it.
  Value inLayout(Value tile, const LinearLayout& layout) {
    RankedTensorType type = withLayout(tile.getType(), layout);
    if (type == tile.getType())
      return tile;
    if (Value known = copies.lookup({tile, type}))
      return known;
    OpBuilder b(kernel.getContext());
    b.setInsertionPointAfterValue(tile);
    bool reloads =
        tile.getDefiningOp<LoadOp>() && tile.hasOneUse() && coalesces(layout, type, kSectorBytes);
    if (choices.lookup(tile) && !reloads)
      return copies[{tile, type}] = ConvertLayoutOp::create(b, tile.getLoc(), type, tile);

    // Every warp would read a small tile in several pieces, each of which uses half of its sectors.
    if (tile.getDefiningOp<LoadOp>() && isSmall(tile) &&
        layout.runLength() * elementBytes(type) > kSectorBytes) {
      Value spread = inLayout(tile, blocked(type, 1, Strength::Default).layout);
      b.setInsertionPointAfterValue(spread);
      return copies[{tile, type}] = ConvertLayoutOp::create(b, tile.getLoc(), type, spread);
    }

    Operation* copy = b.clone(*tile.getDefiningOp());
    LinearLayout source = layout;
    if (auto broadcast = dyn_cast<BroadcastOp>(copy))
      source = layout.slice(broadcastMask(shapeOf(broadcast.getSource()), type.getShape()));
    if (auto transpose = dyn_cast<TransposeOp>(copy))
      source = layout.transpose(type.getShape(), invertPermutationVector(transpose.getOrder()));
    for (OpOperand& use : copy->getOpOperands())
      if (isTile(use.get()))
        use.set(inLayout(use.get(), source));
    if (auto constant = dyn_cast<arith::ConstantOp>(copy))
      constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue()).resizeSplat(type));
    copy->getResult(0).setType(type);
    return copies[{tile, type}] = copy->getResult(0);
  }

  func::FuncOp kernel;
  IndexAnalysis indices;
  unsigned warps;
  bool wholeRows;
  DenseMap<Value, Choice> choices;
  DenseMap<std::pair<Value, Type>, Value> copies;
};

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    if (serra::gpu_like(arch).has_warpgroups && numWarps(kernel) >= 1U << kWarpgroupBits)
      kernel->setAttr(kWarpgroupsAttr, UnitAttr::get(&getContext()));
    LayoutAssigner(kernel).run();
  }
};

} // namespace
} // namespace mlir::tile
