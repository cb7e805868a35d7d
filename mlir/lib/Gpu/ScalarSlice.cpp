#include "mlir/lib/Gpu/ScalarSlice.h"

#include "serra/mlir/Analysis/Flow.h"

namespace mlir::tile {
namespace {

/// What decides how often the regions of `op` run.
Values controlsOf(Operation* op) {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return {loop.getLowerBound(), loop.getUpperBound(), loop.getStep()};
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return {loop.getConditionOp().getCondition()};
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return {branch.getCondition()};
  return {};
}

/// Two copies of such an op may fuse with different neighbours, and so round differently.
bool mayFuse(Operation* op) {
  return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(op) ||
         (isa<math::MathDialect>(op->getDialect()) && !isa<math::AbsIOp>(op));
}

} // namespace

LogicalResult ScalarSlice::add(Operation* op, ValueRange operands) {
  roots.insert(op);
  return success(succeeded(needToReach(op)) && succeeded(need(operands)));
}

LogicalResult ScalarSlice::needToReach(Operation* op) {
  for (; op != kernel && ops.insert(op).second; op = op->getParentOp())
    if (failed(need(controlsOf(op))))
      return failure();
  return success();
}

LogicalResult ScalarSlice::need(ValueRange all) {
  return success(llvm::all_of(all, [&](Value value) { return succeeded(need(value)); }));
}

LogicalResult ScalarSlice::need(Value value) {
  if (isTile(value))
    return failure();
  if (!values.insert(value).second)
    return success();
  Operation* op = value.getDefiningOp();
  if (op && op->getNumRegions() == 0) {
    Value pointer = accessedPointer(op);
    bool repeats = pointer ? !isWrittenIn(kernel, pointer) : isMemoryEffectFree(op) && !mayFuse(op);
    // Both partitions are given the one ticket that the producer draws.
    repeats |= isa<TicketOp>(op);
    return success(repeats && succeeded(needToReach(op)) && succeeded(need(op->getOperands())));
  }
  op = op ? op : value.getParentBlock()->getParentOp();
  if (op == kernel)
    return success();
  // A loop's result and its variable are kept together.
  Values sources(incomingValues(value));
  for (Region& region : op->getRegions())
    for (Block& block : region)
      for (OpOperand& use : block.getTerminator()->getOpOperands())
        if (SmallVector<Value, 2> targets = outgoingValues(use); llvm::is_contained(targets, value))
          sources.append(targets);
  return success(succeeded(needToReach(op)) && succeeded(need(sources)));
}

Values ScalarSlice::kept(ValueRange targets, ValueRange sources) const {
  Values result;
  for (auto [target, source] : llvm::zip(targets, sources))
    if (values.contains(target))
      result.push_back(source);
  return result;
}

void ScalarSlice::copy(Block& block, Emitter& b, IRMapping& copies,
                       function_ref<void(Operation*)> copyRoot) const {
  auto copied = [&](Value value) { return copies.lookupOrDefault(value); };
  auto passed = [&](ValueRange targets, ValueRange sources) {
    return llvm::map_to_vector<4>(kept(targets, sources), copied);
  };
  auto enter = [&](Block* from, Block* to) {
    b.setInsertionPointToStart(to);
    copy(*from, b, copies, copyRoot);
  };
  for (Operation& op : block) {
    if (!ops.contains(&op))
      continue;
    b.setLoc(op.getLoc());
    if (op.getNumRegions() == 0) {
      if (roots.contains(&op))
        copyRoot(&op);
      else
        b.clone(op, copies);
      continue;
    }
    Values results = kept(op.getResults(), op.getResults());
    TypeRange types = ValueRange(results).getTypes();
    Operation* made = nullptr;
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      ValueRange carried = loop.getRegionIterArgs();
      auto own = scf::ForOp::create(b, copied(loop.getLowerBound()), copied(loop.getUpperBound()),
                                    copied(loop.getStep()), passed(carried, loop.getInitArgs()),
                                    [](OpBuilder&, Location, Value, ValueRange) {});
      copies.map(loop.getInductionVar(), own.getInductionVar());
      copies.map(kept(carried, carried), own.getRegionIterArgs());
      enter(loop.getBody(), own.getBody());
      scf::YieldOp::create(b, passed(carried, loop.getYieldedValues()));
      made = own;
    } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
      ValueRange before = loop.getBeforeArguments(), after = loop.getAfterArguments();
      auto own = scf::WhileOp::create(b, types, passed(before, loop.getInits()), nullptr, nullptr);
      copies.map(kept(before, before), own.getBeforeArguments());
      copies.map(kept(after, after), own.getAfterArguments());
      enter(loop.getBeforeBody(), own.getBeforeBody());
      scf::ConditionOp test = loop.getConditionOp();
      scf::ConditionOp::create(b, copied(test.getCondition()), passed(after, test.getArgs()));
      enter(loop.getAfterBody(), own.getAfterBody());
      scf::YieldOp::create(b, passed(before, loop.getYieldOp().getOperands()));
      made = own;
    } else {
      auto branch = cast<scf::IfOp>(op);
      made = scf::IfOp::create(b, types, copied(branch.getCondition()), true,
                               !branch.getElseRegion().empty());
      for (auto [from, to] : llvm::zip(op.getRegions(), made->getRegions())) {
        if (from.empty())
          continue;
        enter(&from.front(), &to.front());
        scf::YieldOp::create(b, passed(op.getResults(), from.front().back().getOperands()));
      }
    }
    made->setDiscardableAttrs(op.getDiscardableAttrDictionary());
    copies.map(results, made->getResults());
    b.setInsertionPointAfter(made);
  }
}

} // namespace mlir::tile
