#include "serra/mlir/Analysis/NarrowOffsets.h"

#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Analysis/Flow.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tile {
namespace {

bool isNarrow(Value value) {
  return getElementTypeOrSelf(value).isInteger(32);
}

bool isOffsetType(Value value) {
  return isNarrow(value) || getElementTypeOrSelf(value).isInteger(64);
}

bool mayWrap(Value value) {
  return isNarrow(value) &&
         isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp>(
             value.getDefiningOp());
}

/// Whether `op` brings an integer into a range, as a hash does with one that is meant to wrap.
bool bounds(Operation* op) {
  // The language's remainder also gives `x` for `x % 0`.
  if (auto select = dyn_cast_if_present<arith::SelectOp>(op)) {
    auto remainder = select.getFalseValue().getDefiningOp<arith::RemSIOp>();
    return remainder && remainder.getLhs() == select.getTrueValue();
  }
  return isa_and_present<arith::RemSIOp, arith::AndIOp, arith::XOrIOp, arith::ShRSIOp>(op);
}

/// Whether its results are the same arithmetic on its operands at any width.
bool passesOn(Operation* op) {
  if (isa_and_present<ReduceOp, ScanOp>(op))
    return op->getNumResults() == 1;
  return !bounds(op) &&
         isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp, arith::DivSIOp,
                         arith::OrIOp, arith::MinSIOp, arith::MaxSIOp, math::AbsIOp,
                         arith::SelectOp, arith::ExtSIOp, SplatOp, ExtractOp, BroadcastOp,
                         ReshapeOp, TransposeOp, SliceOp, ConcatOp, FlipOp>(op);
}

SmallVector<Value> offsetsOf(Operation* op) {
  return TypeSwitch<Operation*, SmallVector<Value>>(op)
      .Case([](AdvanceOp advance) { return SmallVector<Value>{advance.getOffset()}; })
      .Case<GatherOp, ScatterOp, AtomicOp>(
          [](auto access) { return SmallVector<Value>{access.getOffsets()}; })
      .Case([](WindowOpInterface window) {
        return llvm::to_vector(llvm::concat<Value>(window.getIndex(), window.getStrides()));
      })
      .Default(SmallVector<Value>());
}

/// The values that `value` is computed from, and those that must have its type.
SmallVector<Value> neighbours(Value value) {
  if (scf::ForOp loop = loopCountedBy(value))
    return {loop.getLowerBound(), loop.getUpperBound(), loop.getStep()};
  SmallVector<Value> found(incomingValues(value));
  for (Value source : incomingValues(value))
    for (OpOperand& use : source.getUses())
      if (SmallVector<Value, 2> targets = outgoingValues(use); llvm::is_contained(targets, value))
        found.append(targets);
  Operation* op = value.getDefiningOp();
  if (!passesOn(op))
    return found;
  llvm::append_range(found, op->getOperands());
  for (Region& combiner : op->getRegions()) {
    llvm::append_range(found, combiner.getArguments());
    llvm::append_range(found, combiner.front().back().getOperands());
  }
  return found;
}

SetVector<Value> sourcesOf(SetVector<Value> values) {
  for (size_t next = 0; next < values.size(); ++next)
    values.insert_range(llvm::filter_to_vector(neighbours(values[next]), isOffsetType));
  return values;
}

/// The 32-bit values that become 64-bit ones.
SetVector<Value> findWidened(Operation* kernel) {
  SetVector<Value> offsets;
  kernel->walk([&](Operation* op) { offsets.insert_range(offsetsOf(op)); });
  offsets = sourcesOf(offsets);
  // A mask or a condition that shares a step with an offset must not wrap either.
  SetVector<Value> all = offsets;
  kernel->walk([&](arith::CmpIOp op) {
    SetVector<Value> compared = sourcesOf({llvm::from_range, op->getOperands()});
    if (llvm::any_of(compared, [&](Value step) { return mayWrap(step) && offsets.contains(step); }))
      all.insert_range(compared);
  });

  SetVector<Value> widened;
  for (Value value : all) {
    auto argument = dyn_cast<BlockArgument>(value);
    Operation* op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
    if (isNarrow(value) &&
        ((passesOn(op) && all.contains(op->getResult(0))) || !incomingValues(value).empty()))
      widened.insert(value);
  }
  // In `i / n * m + i % n`, the remainder is of an offset, and not of a hash.
  for (Value value : all) {
    Operation* op = value.getDefiningOp();
    if (!bounds(op) ||
        llvm::none_of(op->getOperands(), [&](Value v) { return widened.contains(v); }))
      continue;
    widened.insert(value);
    if (auto select = dyn_cast<arith::SelectOp>(op))
      widened.insert(select.getFalseValue());
  }
  return widened;
}

} // namespace

bool hasNarrowOffsets(Operation* op) {
  return llvm::any_of(sourcesOf({llvm::from_range, offsetsOf(op)}), mayWrap);
}

void widenOffsets(Operation* kernel) {
  // A mask may spell an offset out again.
  IRRewriter rewriter(kernel->getContext());
  DominanceInfo dominance(kernel);
  eliminateCommonSubExpressions(rewriter, dominance, kernel);

  SetVector<Value> widened = findWidened(kernel);
  auto isWidened = [&](Value value) { return widened.contains(value); };
  SmallVector<OpOperand*> toExtend, toTruncate;
  SmallVector<arith::ExtSIOp> extensions;
  kernel->walk([&](Operation* op) {
    auto extension = dyn_cast<arith::ExtSIOp>(op);
    Operation* maker = isa<YieldOp>(op) ? op->getParentOp() : op;
    bool isWide = extension || isa<arith::CmpIOp>(op)
                      ? llvm::any_of(op->getOperands(), isWidened)
                      : (passesOn(maker) || bounds(maker)) && isWidened(maker->getResult(0));
    for (OpOperand& use : op->getOpOperands()) {
      bool takesWide = isWide || llvm::any_of(outgoingValues(use), isWidened);
      if (isNarrow(use.get()) && takesWide != isWidened(use.get()))
        (takesWide ? toExtend : toTruncate).push_back(&use);
    }
    if (extension && isWide)
      extensions.push_back(extension);
  });

  Type wide = rewriter.getI64Type(), narrow = rewriter.getI32Type();
  for (Value value : widened)
    value.setType(withElementType(value.getType(), wide));
  // Not by `resize`, whose folds would read the ops that are still to be mended.
  for (OpOperand* use : toExtend) {
    Emitter b(use->getOwner());
    use->set(arith::ExtSIOp::create(b, withElementType(use->get().getType(), wide), use->get()));
  }
  for (OpOperand* use : toTruncate) {
    Emitter b(use->getOwner());
    use->set(arith::TruncIOp::create(b, withElementType(use->get().getType(), narrow), use->get()));
  }
  for (arith::ExtSIOp extension : extensions)
    rewriter.replaceOp(extension, extension.getIn());
}

} // namespace mlir::tile
