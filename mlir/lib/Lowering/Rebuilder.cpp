#include "mlir/lib/Lowering/Rebuilder.h"

#include "serra/mlir/Analysis/IndexAnalysis.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tile {
namespace {

/// `scf.for` steps and then compares, so it runs on if its counter overflows. This replaces one by
/// a loop that asks first whether there is room for another step, and gives its results.
ResultRange testBeforeStepping(Emitter& b, scf::ForOp loop) {
  Value step = loop.getStep(), last = b.stepBack(loop.getUpperBound(), step);
  Values initial = {b.less(loop.getLowerBound(), loop.getUpperBound()), loop.getLowerBound()};
  llvm::append_range(initial, loop.getInitArgs());
  auto test = [](OpBuilder& head, Location location, ValueRange values) {
    scf::ConditionOp::create(head, location, values.front(), values.drop_front());
  };
  auto safe = scf::WhileOp::create(b, loop.getBody()->getArgumentTypes(), initial, test, nullptr);
  Value counter = loop.getInductionVar();
  safe.getAfter().takeBody(loop.getRegion());
  Emitter latch(safe.getYieldOp());
  safe.getYieldOp()->insertOperands(0, Values{latch.less(counter, last), latch.add(counter, step)});
  loop.erase();
  return safe.getResults().drop_front();
}

} // namespace

Value Rebuilder::applyElementwise(Operation* op, ValueRange operands) {
  // Signs cost a division several instructions, even by a power of two.
  if (isa<arith::DivSIOp>(op) && llvm::all_of(op->getOperands(), isNonNegative))
    return arith::DivUIOp::create(b, operands[0], operands[1]);
  if (isa<arith::RemSIOp>(op) && llvm::all_of(op->getOperands(), isNonNegative))
    return arith::RemUIOp::create(b, operands[0], operands[1]);
  Type element = lowerType(getElementTypeOrSelf(op->getResult(0)));
  OperationState state(op->getLoc(), op->getName(), operands,
                       withElementType(operands.back().getType(), element));
  state.propertiesAttr = op->getPropertiesAsAttribute();
  return b.create(state)->getResult(0);
}

Values Rebuilder::combine(Region& combiner, ValueRange lhs, ValueRange rhs) {
  Block& body = combiner.front();
  IRMapping local;
  local.map(body.getArguments().take_front(lhs.size()), lhs);
  local.map(body.getArguments().take_back(rhs.size()), rhs);
  auto vector = dyn_cast<VectorType>(lhs.front().getType());
  auto widen = [&](Value value) {
    return vector ? b.splat(value, vector.getNumElements()) : value;
  };
  auto operandsOf = [&](Operation& op) {
    return llvm::map_to_vector<4>(op.getOperands(), [&](Value operand) {
      return local.contains(operand) ? local.lookup(operand) : widen(scalar(operand));
    });
  };
  for (Operation& op : body.without_terminator())
    local.map(op.getResult(0), isa<arith::ConstantOp>(op) ? widen(uniformScalar(&op))
                                                          : applyElementwise(&op, operandsOf(op)));
  return operandsOf(body.back());
}

Value Rebuilder::uniformScalar(Operation* op) {
  if (auto splat = dyn_cast<SplatOp>(op))
    return scalar(splat.getSource());
  TypedAttr value = cast<arith::ConstantOp>(op).getValue();
  if (auto tile = dyn_cast<SplatElementsAttr>(value))
    value = tile.getSplatValue<TypedAttr>();
  return lowerConstant(value);
}

Value Rebuilder::lowerConstant(TypedAttr value) {
  return arith::ConstantOp::create(b, value);
}

LLVM::LLVMFuncOp Rebuilder::startFunction(ArrayRef<Type> parameters) {
  auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()), parameters);
  auto function = LLVM::LLVMFuncOp::create(b, kernel.getName(), type);
  function.setNoUnwind(true);
  for (StringRef name : {kWarpsAttr, kMemoryAttr})
    if (Attribute value = kernel->getAttr(name))
      function->setAttr(name, value);
  b.setInsertionPointToStart(function.addEntryBlock(b));
  return function;
}

void Rebuilder::finishFunction() {
  lowerBlock(kernel.front());
  LLVM::ReturnOp::create(b, ValueRange());
  kernel.erase();
}

Value Rebuilder::fromBits(Value bits, Type type) {
  if (type.isInteger(1))
    return b.isNonZero(bits);
  Value narrow = b.resize(bits, b.getIntegerType(type.getIntOrFloatBitWidth()));
  return b.bitcast(narrow, lowerType(type));
}

void Rebuilder::lowerOps(iterator_range<Block::iterator> ops) {
  for (Operation& op : ops) {
    b.setLoc(op.getLoc());
    bool isScalar = op.getNumResults() == 1 && !isTile(op.getResult(0));
    if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op))
      enterControlFlow(&op);
    TypeSwitch<Operation*>(&op)
        .Case([&](scf::ForOp loop) { lowerFor(loop); })
        .Case([&](scf::IfOp branch) { lowerIf(branch); })
        .Case([&](scf::WhileOp loop) { lowerWhile(loop); })
        .Case([&](ExitIfOp exit) { b.clone(*exit, scalars); })
        .Case([&](AdvanceOp advance) {
          Type element = lowerType(advance.getType().getElementType());
          setScalar(advance,
                    b.advance(scalar(advance.getBase()), element, scalar(advance.getOffset())));
        })
        .Case([&](IntToPtrOp pointer) {
          setScalar(pointer, LLVM::IntToPtrOp::create(b, lowerType(pointer.getType()),
                                                      scalar(pointer.getAddress())));
        })
        .Default([&](Operation* other) {
          if (isScalar && isa<arith::ConstantOp>(other))
            return setScalar(other->getResult(0), uniformScalar(other));
          if (!isScalar || !isElementwise(other))
            return lowerOp(other);
          auto operands =
              llvm::map_to_vector(other->getOperands(), [&](Value v) { return scalar(v); });
          setScalar(other->getResult(0), applyElementwise(other, operands));
        });
  }
}

void Rebuilder::lowerFor(scf::ForOp op) {
  Values initial = sendAll(op.getInitArgs(), op.getRegionIterArgs());
  auto loop = scf::ForOp::create(b, scalar(op.getLowerBound()), scalar(op.getUpperBound()),
                                 scalar(op.getStep()), initial,
                                 [](OpBuilder&, Location, Value, ValueRange) {});
  b.setInsertionPointToStart(loop.getBody());
  setScalar(op.getInductionVar(), loop.getInductionVar());
  receiveAll(op.getRegionIterArgs(), loop.getRegionIterArgs());
  lowerBlock(*op.getBody());
  scf::YieldOp::create(b, sendAll(op.getYieldedValues(), op.getRegionIterArgs()));
  b.setInsertionPointAfter(loop);
  bool mayOverflow = loop.getStep().getType().isInteger(64) &&
                     !matchPattern(op.getStep(), m_One()) && !isFarFromOverflow(op);
  receiveAll(op.getResults(), mayOverflow ? testBeforeStepping(b, loop) : loop.getResults());
}

void Rebuilder::lowerIf(scf::IfOp op) {
  Value condition = scalar(op.getCondition());
  if (op->hasAttr(kLikelyAttr))
    condition = b.likely(condition);
  auto branch = scf::IfOp::create(b, typesOfAll(op.getResults()), condition, true,
                                  !op.getElseRegion().empty());
  for (auto [from, to] : llvm::zip(op->getRegions(), branch->getRegions())) {
    if (from.empty())
      continue;
    b.setInsertionPointToStart(&to.front());
    lowerBlock(from.front());
    scf::YieldOp::create(b, sendAll(from.front().back().getOperands(), op.getResults()));
  }
  b.setInsertionPointAfter(branch);
  receiveAll(op.getResults(), branch.getResults());
}

void Rebuilder::lowerWhile(scf::WhileOp op) {
  Values initial = sendAll(op.getInits(), op.getBeforeArguments());
  auto loop = scf::WhileOp::create(b, typesOfAll(op.getResults()), initial, nullptr, nullptr);
  b.setInsertionPointToStart(loop.getBeforeBody());
  receiveAll(op.getBeforeArguments(), loop.getBeforeArguments());
  lowerBlock(*op.getBeforeBody());
  scf::ConditionOp test = op.getConditionOp();
  scf::ConditionOp::create(b, scalar(test.getCondition()),
                           sendAll(test.getArgs(), op.getResults()));
  b.setInsertionPointToStart(loop.getAfterBody());
  receiveAll(op.getAfterArguments(), loop.getAfterArguments());
  lowerBlock(*op.getAfterBody());
  scf::YieldOp::create(b, sendAll(op.getYieldOp().getOperands(), op.getBeforeArguments()));
  b.setInsertionPointAfter(loop);
  receiveAll(op.getResults(), loop.getResults());
}

SmallVector<Type> Rebuilder::typesOfAll(ValueRange targets) {
  SmallVector<Type> types;
  for (Value target : targets)
    types.append(isTile(target) ? carriedTypes(target)
                                : SmallVector<Type>{lowerType(target.getType())});
  return types;
}

Values Rebuilder::sendAll(ValueRange sources, ValueRange targets) {
  SmallVector<Values> tiles =
      send(llvm::filter_to_vector(sources, isTile), llvm::filter_to_vector(targets, isTile));
  Values carried;
  Values* tile = tiles.begin();
  for (Value source : sources)
    carried.append(isTile(source) ? *tile++ : Values{scalar(source)});
  return carried;
}

void Rebuilder::receiveAll(ValueRange targets, ValueRange carried) {
  for (Value target : targets) {
    size_t count = isTile(target) ? carriedTypes(target).size() : 1;
    if (isTile(target))
      receive(target, carried.take_front(count));
    else
      setScalar(target, carried.front());
    carried = carried.drop_front(count);
  }
}

bool roundsAsItFolds(Operation* op) {
  return llvm::any_of(op->getRegion(0).front(), [](Operation& step) {
    return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(step);
  });
}

std::string printFormat(PrintOp op) {
  std::string format = "program (%lld, %lld, %lld): ";
  for (char c : op.getLabel())
    format.append(c == '%' ? 2 : 1, c ? c : ' ');
  if (isTile(op.getValue())) {
    SmallVector<StringRef> axes(shapeOf(op.getValue()).size(), "%d");
    format += "[" + llvm::join(axes, ", ") + "]";
  }
  Type element = getElementTypeOrSelf(op.getValue());
  if (element.isFloat())
    return format + (element.isF64() ? " = %.17g\n" : " = %.9g\n");
  return format + (op.getIsUnsigned() ? " = %llu\n" : " = %lld\n");
}

Value printedValue(Emitter& b, Value element) {
  return b.resize(element, element.getType().isFloat() ? Type(b.getF64Type()) : b.getI64Type());
}

} // namespace mlir::tile
