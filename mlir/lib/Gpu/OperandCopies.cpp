#include "mlir/lib/Gpu/OperandCopies.h"

#include "mlir/lib/Gpu/SharedAccess.h"
#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Analysis/Flow.h"

namespace mlir::tile {
namespace {

/// The loads in a loop's body that an operand is computed from. There are none for one that is made
/// of another product, as attention's probabilities are.
SmallVector<Operation*> sourcesOf(Value operand, scf::ForOp loop) {
  SmallVector<Operation*> loads;
  SetVector<Value> values;
  values.insert(operand);
  for (size_t next = 0; next < values.size(); ++next) {
    Operation* op = values[next].getDefiningOp();
    if (!op || op->getParentOp() != loop)
      continue;
    if (isa<MmaOp>(op))
      return {};
    if (isa<LoadOp, GatherOp>(op)) {
      loads.push_back(op);
      continue;
    }
    for (Operation* user :
         isa<AllocOp>(op) ? llvm::to_vector(op->getUsers()) : SmallVector<Operation*>())
      if (auto store = dyn_cast<SharedStoreOp>(user))
        values.insert(store.getValue());
    values.insert_range(llvm::make_filter_range(op->getOperands(), [](Value input) {
      return isTile(input) || isa<SharedType>(input.getType());
    }));
  }
  return loads;
}

/// How many elements each copy would move, or 0 if the load cannot be one.
unsigned copyLength(Operation* load, IndexAnalysis& indices) {
  Value tile = load->getResult(0), fill = load->getOperands().back();
  LinearLayout layout = layoutOf(tile.getType());
  auto gather = dyn_cast<GatherOp>(load);
  unsigned length = std::min(layout.runLength(),
                             gather ? indices.accessLength(gather.getBase(), gather.getOffsets())
                                    : indices.accessLength(cast<LoadOp>(load)));
  while (gather && !indices.isConstant(gather.getMask(), length))
    length /= 2;
  bool isWorthIt = length * elementBytes(tile.getType()) >= kMinCopyBytes && layout.copyMask() == 0;
  return hasZeroBits(fill) && isWorthIt ? length : 0;
}

void makeCopy(Operation* load, unsigned length) {
  Emitter b(load);
  Value tile = load->getResult(0), buffer;
  RankedTensorType type = tileType(tile);
  auto store = tile.hasOneUse() ? dyn_cast<SharedStoreOp>(*tile.user_begin()) : nullptr;
  if (store && store->getBlock() == load->getBlock() &&
      adjacentElements(store.getBuffer().getType()) >= length) {
    buffer = store.getBuffer();
    buffer.getDefiningOp()->moveBefore(load);
    store.erase();
  } else {
    buffer = AllocOp::create(b, 1, type, swizzledLayout(type, layoutOf(type), layoutOf(type)));
    tile.replaceAllUsesWith(SharedLoadOp::create(b, type, buffer, Value()));
  }
  if (auto gather = dyn_cast<GatherOp>(load)) {
    AsyncGatherOp::create(b, gather.getBase(), gather.getOffsets(), gather.getMask(), buffer,
                          b.i32(0), length);
  } else {
    auto window = cast<LoadOp>(load);
    AsyncCopyOp::create(b, window.getBase(), window.getIndex(), window.getShape(),
                        window.getStrides(), buffer, b.i32(0), type);
  }
  load->erase();
}

} // namespace

Predictor::Predictor(scf::ForOp loop) : loop(loop) {
  loop.walk([&](Operation* op) {
    auto check = dyn_cast<AssertOp>(op);
    mayExit |= isa<ExitIfOp>(op) || (check && !check.getPromise());
  });
}

bool Predictor::isPredictable(Value value) {
  if (value == loop.getInductionVar() || loop.isDefinedOutsideOfLoop(value))
    return true;
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Operation* op = value.getDefiningOp();
  bool result = false;
  if (isa_and_present<LoadOp, GatherOp>(op))
    result = canRunAhead(op);
  else if (op && op->getNumRegions() == 0 && isMemoryEffectFree(op))
    result = llvm::all_of(op->getOperands(), [&](Value operand) { return isPredictable(operand); });
  return known[value] = result;
}

bool Predictor::canRunAhead(Operation* access) {
  bool isChecked = isa<WindowOpInterface>(access) && !access->hasAttr(kRecoveredAttr);
  return access->getParentOp() == loop && (isChecked || !mayExit) &&
         !isWrittenIn(loop, accessedPointer(access)) &&
         llvm::all_of(access->getOperands(), [&](Value operand) {
           return operand == copiedBuffer(access) || isPredictable(operand);
         });
}

Value copiedBuffer(Operation* op) {
  for (const MemoryAccess& access : accessesOf(op))
    if (access.path == MemoryAccess::Started)
      return access.memory;
  return {};
}

SmallVector<std::pair<Operation*, unsigned>> operandSources(scf::ForOp loop,
                                                            IndexAnalysis& indices) {
  SetVector<Operation*> sources;
  for (MmaOp product : loop.getOps<MmaOp>())
    for (Value operand : Values{product.getLhs(), product.getRhs()})
      sources.insert_range(sourcesOf(operand, loop));
  // What another access's addresses come from must stay a load, which can be repeated.
  SetVector<Value> addressing;
  loop.walk([&](Operation* op) {
    if (accessedPointer(op) && !writesGlobal(op))
      addressing.insert_range(op->getOperands());
  });
  for (size_t next = 0; next < addressing.size(); ++next)
    if (Operation* op = addressing[next].getDefiningOp(); op && loop->isAncestor(op))
      addressing.insert_range(op->getOperands());

  Predictor predictor(loop);
  SmallVector<std::pair<Operation*, unsigned>> copies;
  for (Operation* load : sources)
    if (isTile(load->getResult(0)) && !addressing.contains(load->getResult(0)) &&
        predictor.canRunAhead(load))
      if (unsigned length = copyLength(load, indices))
        copies.emplace_back(load, length);
  return copies;
}

void copyOperandSources(scf::ForOp loop, IndexAnalysis& indices) {
  for (auto [load, length] : operandSources(loop, indices))
    makeCopy(load, length);
}

} // namespace mlir::tile
