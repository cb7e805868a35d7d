#include "mlir/lib/Cpu/Fusion.h"

#include "serra/mlir/Analysis/Flow.h"

#include "mlir/Transforms/RegionUtils.h"

namespace mlir::tile {
namespace {

bool isDotOperand(OpOperand& use) {
  auto dot = dyn_cast<DotOp>(use.getOwner());
  return dot && use != dot.getAccumulatorMutable();
}

/// A dot reads its left operand many times, one element at a time. Its right operand it copies
/// once, as it does any operand of bytes.
bool isDotLhs(OpOperand& use) {
  return isa<DotOp>(use.getOwner()) && use.getOperandNumber() == 0 &&
         !getElementTypeOrSelf(use.get()).isInteger(8);
}

/// Whether `op` only changes where elements are read from, compares positions with a scalar, or
/// masks a product. Each reader can do that again for less than a pass over a buffer.
bool isView(Operation* op) {
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return compare.getLhs().getDefiningOp<IotaOp>() && compare.getRhs().getDefiningOp<SplatOp>();
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return select.getCondition().getDefiningOp<BroadcastOp>() &&
           select.getTrueValue().getDefiningOp<DotOp>() &&
           select.getFalseValue().getDefiningOp<arith::ConstantOp>();
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return matchAxes(shapeOf(reshape.getSource()), shapeOf(reshape)).has_value();
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return !movesInnerAxis(transpose);
  return isa<arith::ConstantOp, SplatOp, IotaOp, BroadcastOp, SliceOp, FlipOp>(op);
}

bool isLoadOrWidenedLoad(Value tile) {
  if (auto widened = tile.getDefiningOp<arith::ExtFOp>())
    tile = widened.getIn();
  return tile.getDefiningOp<LoadOp>() != nullptr;
}

/// Whether `pairs` is `flat` with its last axis cut into twos, of which there are several.
bool isPaired(ArrayRef<int64_t> flat, ArrayRef<int64_t> pairs) {
  return !flat.empty() && pairs.size() == flat.size() + 1 && pairs.back() == 2 && flat.back() > 2 &&
         pairs.drop_back(2) == flat.drop_back();
}

/// The store that alone reads what `op` interleaves, or null.
StoreOp storeOfPairs(Operation* op) {
  auto reader = [](Operation* maker) {
    bool isNear = maker->hasOneUse() && maker->user_begin()->getBlock() == maker->getBlock();
    return isNear ? *maker->user_begin() : nullptr;
  };
  auto flat = dyn_cast_or_null<ReshapeOp>(isa<ConcatOp>(op) ? reader(op) : nullptr);
  return dyn_cast_or_null<StoreOp>(flat && interleavingOf(flat) ? reader(flat) : nullptr);
}

} // namespace

bool splitsPairs(ReshapeOp op) {
  return isPaired(shapeOf(op.getSource()), shapeOf(op)) &&
         llvm::all_of(op->getUsers(), [&](Operation* user) {
           auto slice = dyn_cast<SliceOp>(user);
           return slice && slice.getAxis() + 1 == shapeOf(op).size() && shapeOf(slice).back() == 1;
         });
}

ConcatOp interleavingOf(Value tile) {
  auto flat = tile.getDefiningOp<ReshapeOp>();
  auto concat = flat ? flat.getSource().getDefiningOp<ConcatOp>() : nullptr;
  return concat && isPaired(shapeOf(flat), shapeOf(concat)) &&
                 concat.getAxis() == shapeOf(flat).size()
             ? concat
             : nullptr;
}

bool movesInnerAxis(TransposeOp op) {
  return op.getType().getNumElements() > 1 &&
         op.getOrder()[innerAxis(shapeOf(op))] != innerAxis(shapeOf(op.getSource()));
}

ReduceOp soleReduction(Value tile) {
  ReduceOp first;
  for (Operation* user : tile.getUsers()) {
    auto reduce = dyn_cast<ReduceOp>(user);
    if (!reduce || reduce.getSources().size() > 1 || reduce->getBlock() != tile.getParentBlock())
      continue;
    bool isClosed = true;
    visitUsedValuesDefinedAbove(reduce.getCombiner(), reduce.getCombiner(),
                                [&](OpOperand*) { isClosed = false; });
    if (isClosed && isSpeculatable(reduce) && (!first || reduce->isBeforeInBlock(first)))
      first = reduce;
  }
  return first;
}

bool Fusion::isStored(Value tile) {
  if (auto known = stored.find(tile); known != stored.end())
    return known->second;
  bool result = decideStored(tile);
  return stored[tile] = result;
}

bool Fusion::decideStored(Value tile) {
  Operation* op = tile.getDefiningOp();
  if (!op)
    return true;
  if (isView(op))
    return false;
  if (isa<TransposeOp>(op))
    // A dot follows a transposition itself, unless it takes neighbours in pairs.
    return getElementTypeOrSelf(tile).isBF16() || !llvm::all_of(tile.getUses(), isDotLhs);
  if (ConcatOp concat = isa<ConcatOp>(op) ? cast<ConcatOp>(op) : interleavingOf(tile))
    return !storeOfPairs(concat) || stretchOf(storeOfPairs(concat)) != stretchOf(concat);
  if (auto pairs = dyn_cast<ReshapeOp>(op); pairs && splitsPairs(pairs))
    return !isReadInPairs(pairs.getSource());
  if (isReadInPairs(tile))
    return false;
  if (isa<LoadOp, GatherOp>(op))
    return !isReadOnce(tile) || !canDelayLoad(op);
  return !isElementwise(op) || !(isReadOnce(tile) || isSharedWithinLoop(tile));
}

bool Fusion::isSharedWithinLoop(Value tile) {
  Operation* maker = tile.getDefiningOp();
  auto isNear = [&](Operation* user) {
    return isElementwise(user) && user->getBlock() == maker->getBlock() &&
           stretchOf(user) == stretchOf(maker);
  };
  return !tile.use_empty() && llvm::all_of(tile.getUsers(), isNear) &&
         llvm::all_equal(
             llvm::map_range(tile.getUsers(), [&](Operation* user) { return readerOf(user); }));
}

/// The first op from `op` on that is not an elementwise part of another's expression.
Operation* Fusion::readerOf(Operation* op) {
  while (isElementwise(op) && !isStored(op->getResult(0)))
    op = *op->user_begin();
  return op;
}

bool Fusion::isReadOnce(Value tile) {
  if (tile.use_empty() || !llvm::all_equal(tile.getUsers()))
    return false;
  Operation* user = *tile.user_begin();
  if (user->getBlock() != tile.getParentBlock() || isa<BroadcastOp>(user) ||
      user->hasTrait<OpTrait::IsTerminator>() || llvm::any_of(tile.getUses(), isDotLhs))
    return false;
  if (stretchOf(user) != stretchOf(tile.getDefiningOp()))
    return false;
  // Such a slice picks its elements out of wider vectors.
  if (auto slice = dyn_cast<SliceOp>(user);
      slice && innerAxis(shapeOf(slice)) != innerAxis(shapeOf(tile)))
    return false;
  if (isView(user))
    return isReadOnce(user->getResult(0));
  // A transposition repeats its source's code for each row of a block.
  if (isa<TransposeOp>(user))
    return isStored(user->getResult(0)) && isLoadOrWidenedLoad(tile);
  return tile.hasOneUse() || isElementwise(user);
}

/// A fused chain is lowered by recursion, so none may run through the whole of a very long block.
unsigned Fusion::stretchOf(Operation* op) {
  constexpr unsigned kLength = 1024;
  if (!stretches.contains(op))
    for (auto [position, each] : llvm::enumerate(*op->getBlock()))
      stretches[&each] = position / kLength;
  return stretches[op];
}

bool Fusion::canDelayLoad(Operation* load) {
  Operation* reader = *load->user_begin();
  while (reader->getNumResults() == 1 && isTile(reader->getResult(0)) &&
         !isStored(reader->getResult(0)))
    reader = *reader->user_begin();
  return canDelayLoad(load, reader);
}

bool Fusion::isReadInPairs(Value tile) {
  constexpr size_t kMostOps = 64;
  auto load = tile.getDefiningOp<LoadOp>();
  if (!load)
    return false;
  SetVector<Operation*> reached(llvm::from_range, load->getUsers());
  Operation* reader = nullptr;
  for (size_t i = 0; i < reached.size(); ++i) {
    Operation* op = reached[i];
    if (i == kMostOps || op->getBlock() != load->getBlock() || op->getNumResults() != 1 ||
        !isTile(op->getResult(0)) || op->use_empty() || isa<BroadcastOp, FlipOp>(op))
      return false;
    auto pairs = dyn_cast<ReshapeOp>(op);
    bool splits = pairs && splitsPairs(pairs) && pairs.getSource() == tile;
    // Such a slice would read single elements.
    if (auto slice = dyn_cast<SliceOp>(op);
        slice && !llvm::is_contained(load->getUsers(), slice.getSource().getDefiningOp()))
      return false;
    if (!splits &&
        ((!isView(op) && !isElementwise(op) && !isa<ConcatOp>(op)) || isStored(op->getResult(0))))
      return false;
    if (!isa<ConcatOp>(op))
      reached.insert_range(op->getUsers());
    else if (reader)
      return false;
    else
      reader = storeOfPairs(op);
  }
  return reader && canDelayLoad(load, reader);
}

bool Fusion::canDelayLoad(Operation* load, Operation* reader) {
  auto findWrite = [](Operation* op) {
    return writesGlobal(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  for (Operation* op = load; op != reader; op = op->getNextNode())
    if (op->walk(findWrite).wasInterrupted())
      return false;
  // An atomic that releases must come after every earlier load.
  auto atomic = dyn_cast<AtomicOp>(reader);
  return !(atomic && atomic.getRelease()) && !isWrittenIn(reader, accessedPointer(load));
}

Value Fusion::overwrites(Value tile) {
  Operation* op = tile.getDefiningOp();
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  if (!loop)
    return dyingOperand(tile);
  for (auto [next, variable] : llvm::zip(loop.getYieldedValues(), loop.getRegionIterArgs()))
    if (Followed followed;
        next == tile && isDeadAfter(variable, op, /*samePosition=*/true, followed))
      return variable;
  return dyingOperand(tile);
}

/// Large tiles that share a buffer take less of the cache.
Value Fusion::dyingOperand(Value tile) {
  constexpr int64_t kLeastElements = 1024;
  Operation* op = tile.getDefiningOp();
  if (!isElementwise(op) || tileType(tile).getNumElements() < kLeastElements)
    return {};
  SetVector<Value> parts(llvm::from_range, op->getOperands());
  for (size_t i = 0; i < parts.size(); ++i) {
    Value part = parts[i];
    Operation* maker = part.getDefiningOp();
    if (!isTile(part) || !maker || maker->getBlock() != op->getBlock())
      continue;
    if (!isStored(part)) {
      if (isElementwise(maker))
        parts.insert_range(maker->getOperands());
      continue;
    }
    // The value of a broadcast may be read again, past the end of a reduction.
    if (Followed followed;
        part.getType() == tile.getType() && (isElementwise(maker) || isa<LoadOp, DotOp>(maker)) &&
        llvm::all_of(part.getUsers(),
                     [](Operation* user) { return isElementwise(user) || isa<ReduceOp>(user); }) &&
        isDeadAfter(part, op, /*samePosition=*/true, followed))
      return part;
  }
  return {};
}

/// Whether every read of `tile` comes before `writer`, or is its read of the element it replaces.
bool Fusion::isDeadAfter(Value tile, Operation* writer, bool samePosition, Followed& followed) {
  // Many paths may lead to one tile.
  if (!followed.insert({tile, samePosition}).second)
    return true;
  return llvm::all_of(tile.getUses(), [&](OpOperand& use) {
    Operation* user = use.getOwner();
    bool pointwise = isElementwise(user) || (isa<DotOp>(user) && !isDotOperand(use));
    if (user == writer)
      return samePosition && pointwise;
    bool passesOn = user->getNumResults() == 1 && isTile(user->getResult(0)) &&
                    (isa<ReshapeOp>(user) || !isStored(user->getResult(0)));
    if (passesOn)
      return isDeadAfter(user->getResult(0), writer, samePosition && pointwise, followed);
    return writer->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(writer);
  });
}

} // namespace mlir::tile
