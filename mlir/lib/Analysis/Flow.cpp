#include "serra/mlir/Analysis/Flow.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::tile {
namespace {

bool isSameOnEachTrip(Value value, scf::ForOp loop, unsigned depth = 8) {
  Operation* op = value.getDefiningOp();
  return loop.isDefinedOutsideOfLoop(value) ||
         (op && depth > 0 && isPure(op) && op->getNumRegions() == 0 &&
          llvm::all_of(op->getOperands(),
                       [&](Value operand) { return isSameOnEachTrip(operand, loop, depth - 1); }));
}

} // namespace

SetVector<Value> argumentsBehind(Value pointer) {
  SetVector<Value> seen;
  SetVector<Value> arguments;
  seen.insert(pointer);
  for (size_t next = 0; next < seen.size(); ++next) {
    Value value = seen[next];
    SmallVector<Value, 2> sources = incomingValues(value);
    if (Operation* op = value.getDefiningOp(); op && sources.empty())
      llvm::copy_if(op->getOperands(), std::back_inserter(sources),
                    [](Value operand) { return isa<PointerType>(operand.getType()); });
    if (sources.empty())
      arguments.insert(value);
    seen.insert_range(sources);
  }
  return arguments;
}

ValueRange layoutOfArgument(BlockArgument pointer) {
  auto kernel = cast<func::FuncOp>(pointer.getOwner()->getParentOp());
  auto rank = kernel.getArgAttrOfType<IntegerAttr>(pointer.getArgNumber(), kRankAttr);
  ValueRange later = kernel.getArguments().drop_front(pointer.getArgNumber() + 1);
  size_t count = rank ? 2 * rank.getInt() : 0;
  return later.take_front(count <= later.size() ? count : 0);
}

SmallVector<Value, 2> incomingValues(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation* op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  unsigned i = argument ? argument.getArgNumber() : cast<OpResult>(value).getResultNumber();
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    if (value == loop.getInductionVar())
      return {};
    i -= argument ? 1 : 0;
    return {loop.getInitArgs()[i], loop.getYieldedValues()[i]};
  }
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return {branch.thenYield().getOperand(i), branch.elseYield().getOperand(i)};
  if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    if (argument && argument.getOwner() == loop.getBeforeBody())
      return {loop.getInits()[i], loop.getYieldOp().getOperand(i)};
    return {loop.getConditionOp().getArgs()[i]};
  }
  return {};
}

SmallVector<Value, 2> outgoingValues(OpOperand& use) {
  Operation* user = use.getOwner();
  unsigned i = use.getOperandNumber();
  if (auto loop = dyn_cast<scf::ForOp>(user); loop && i >= loop.getNumControlOperands())
    return {loop.getTiedLoopRegionIterArg(&use), loop.getTiedLoopResult(&use)};
  if (auto loop = dyn_cast<scf::WhileOp>(user))
    return {loop.getBeforeArguments()[i]};
  if (auto test = dyn_cast<scf::ConditionOp>(user); test && i > 0)
    return {test.getParentOp().getAfterArguments()[i - 1], test.getParentOp().getResult(i - 1)};
  if (!isa<scf::YieldOp>(user))
    return {};
  Operation* parent = user->getParentOp();
  if (auto loop = dyn_cast<scf::ForOp>(parent))
    return {loop.getRegionIterArg(i), loop.getResult(i)};
  if (auto loop = dyn_cast<scf::WhileOp>(parent))
    return {loop.getBeforeArguments()[i]};
  return {parent->getResult(i)};
}

void forEachValue(Operation* root, function_ref<void(Value)> visit) {
  for (Region& region : root->getRegions()) {
    for (Block& block : region) {
      llvm::for_each(block.getArguments(), visit);
      for (Operation& op : block)
        forEachValue(&op, visit);
    }
  }
  llvm::for_each(root->getResults(), visit);
}

bool movesPastItself(StoreOp store) {
  auto loop = dyn_cast<scf::ForOp>(store->getParentOp());
  auto isInvariant = [&](Value value) { return isSameOnEachTrip(value, loop); };
  if (!loop || !isInvariant(store.getBase()) || !llvm::all_of(store.getStrides(), isInvariant))
    return false;
  // Unlike a view's, these strides may bring two rows together.
  if (store->hasAttr(kRecoveredAttr) &&
      (store.getStrides().size() > 1 ||
       getConstantIntValue(store.getStrides()[0]).value_or(0) == 0))
    return false;
  for (auto [index, size] : llvm::zip(store.getIndex(), shapeOf(store.getValue())))
    if (index == loop.getInductionVar() && getConstantIntValue(loop.getStep()) >= size)
      return true;
  return false;
}

bool mayAlias(Value a, Value b) {
  if (a.getParentRegion()->getParentOfType<func::FuncOp>()->hasAttr(kOverlappingAttr))
    return true;
  SetVector<Value> roots = argumentsBehind(a), others = argumentsBehind(b);
  auto isUnknown = [](Value root) { return root.getDefiningOp<IntToPtrOp>() != nullptr; };
  return llvm::any_of(others, isUnknown) ||
         llvm::any_of(roots, [&](Value root) { return isUnknown(root) || others.contains(root); });
}

bool mayReach(Operation* op, Value pointer) {
  return llvm::any_of(accessedPointers(op), [&](Value own) { return mayAlias(own, pointer); });
}

bool isWrittenIn(Operation* scope, Value pointer) {
  auto check = [&](Operation* op) {
    bool writes = writesGlobal(op) && mayReach(op, pointer);
    return writes ? WalkResult::interrupt() : WalkResult::advance();
  };
  return scope->walk(check).wasInterrupted();
}

} // namespace mlir::tile
