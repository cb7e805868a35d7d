// The CPU kernel's entry point, its control flow, and the dispatch of each op to its lowering.

#include "mlir/lib/Cpu/VectorLowering.h"
#include "serra/mlir/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tile {
#define GEN_PASS_DEF_LOWERTOVECTORS
#include "serra/mlir/Passes.h.inc"

namespace {

/// A flip costs a CPU only one shuffle of each vector.
void scanForwards(ScanOp op) {
  if (!op.getReverse())
    return;
  op.setReverse(false);
  Emitter b(op);
  for (OpOperand& source : op.getSourcesMutable())
    source.set(FlipOp::create(b, source.get().getType(), source.get(), Value(), op.getAxis()));
  b.setInsertionPointAfter(op);
  for (Value result : op.getResults()) {
    auto flipped = FlipOp::create(b, result.getType(), result, Value(), op.getAxis());
    result.replaceAllUsesExcept(flipped, flipped);
  }
}

struct LowerToVectors : impl::LowerToVectorsBase<LowerToVectors> {
  using Base::Base;

  void runOnOperation() override {
    CpuTarget target = CpuTarget::withFeatures(features);
    WalkResult checked = getOperation().walk([&](DotOp dot) -> WalkResult {
      RankedTensorType rhs = dot.getRhs().getType();
      if (rhs.getElementType().isBF16() && !target.productFor(rhs))
        return dot.emitOpError("needs tile-promote-halves first");
      return WalkResult::advance();
    });
    if (checked.wasInterrupted())
      return signalPassFailure();
    getOperation().walk(scanForwards);
    for (auto kernel : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      VectorLowering(kernel, target).run();
  }
};

} // namespace

VectorLowering::VectorLowering(func::FuncOp kernel, CpuTarget target)
    : Rebuilder(kernel), target(std::move(target)), extents(kernel), indices(kernel),
      inPlace(kernel, this->target, extents, indices) {}

void VectorLowering::run() {
  program = startFunction(b.pointerType()).getArgument(0);
  arena = programField(kScratch, b.pointerType());
  for (BlockArgument argument : kernel.getArguments()) {
    Value slot = argumentSlot(argument.getArgNumber());
    setScalar(argument, isa<PointerType>(argument.getType())
                            ? b.load(b.pointerType(), slot, 8)
                            : fromBits(b.load(b.getI64Type(), slot, 8), argument.getType()));
  }
  openStreams();
  finishFunction();
}

Value VectorLowering::programField(unsigned offset, Type type) {
  return b.load(type, b.advance(program, b.getI8Type(), b.i64(offset)), 4);
}

Value VectorLowering::argumentSlot(unsigned number) {
  return b.advance(programField(kArguments, b.pointerType()), b.getI64Type(), b.i64(number));
}

Type VectorLowering::lowerType(Type type) {
  if (isa<PointerType>(type))
    return b.pointerType();
  return type.isF16() || type.isBF16() ? b.getI16Type() : type;
}

void VectorLowering::lowerOp(Operation* op) {
  auto gridValue = [&](auto grid, unsigned field) {
    Value narrow = programField(field + 4 * grid.getAxis(), b.getI32Type());
    setScalar(grid, b.resize(narrow, b.getI64Type()));
  };
  if (inPlace.absorbs(op))
    return;
  if (auto load = dyn_cast<LoadOp>(op))
    prefetchListedRow(load);
  if (op->getNumResults() == 1 && isTile(op->getResult(0)) && !fusion.isStored(op->getResult(0)))
    return;
  TypeSwitch<Operation*>(op)
      .Case([&](ProgramIdOp id) { gridValue(id, kId); })
      .Case([&](NumProgramsOp count) { gridValue(count, kCount); })
      .Case([&](ExtractOp extract) {
        Position only{Values(shapeOf(extract.getSource()).size(), b.i64(0)), 1};
        setScalar(extract, evaluateScalar(extract.getSource(), only));
      })
      .Case([&](ReshapeOp reshape) {
        Value buffer = bufferOf(reshape.getSource());
        buffers[reshape] = buffer;
      })
      .Case([&](TransposeOp transpose) { lowerTranspose(transpose); })
      .Case([&](ReduceOp reduce) {
        if (!buffers.contains(reduce.getResult(0)))
          lowerReduce(reduce, extents.needed(reduce));
      })
      .Case([&](ScanOp scan) { lowerScan(scan); })
      .Case([&](DotOp dot) { lowerDot(dot); })
      .Case([&](StoreOp store) { lowerStore(store); })
      .Case([&](ScatterOp write) {
        if (!isTile(write.getValue()))
          return scatter(write, {{}, 1});
        ArrayRef<int64_t> shape = shapeOf(write.getValue());
        forEachVector(shape, Extent(shape.size()), [&](const Position& at) { scatter(write, at); });
      })
      .Case([&](AtomicOp atomic) { lowerAtomic(atomic); })
      .Case([&](ConcatOp concat) { lowerConcat(concat); })
      .Case([&](TakeOp take) { lowerTake(take); })
      .Case([&](SortOp sort) { lowerSort(sort); })
      .Case([&](HistogramOp histogram) { lowerHistogram(histogram); })
      .Case([&](PrintOp print) { lowerPrint(print); })
      .Case([&](AssertOp check) { lowerAssert(check); })
      .Default([&](Operation* other) {
        Value result = other->getResult(0);
        if (!isTile(result))
          return setScalar(result, b.element(gather(cast<GatherOp>(other), {{}, 1}), 0));
        if (ReduceOp reduce = soleReduction(result))
          return storeWhileReducing(result, reduce);
        // Its operands are whole if it could trap on garbage, and otherwise as large as it is.
        Value buffer = destination(result);
        fill(buffer, result, extents.observed(result));
        buffers[result] = buffer;
      });
}

void VectorLowering::enterControlFlow(Operation* op) {
  auto share = [&](ValueRange tiles, ValueRange aliases) {
    for (auto [tile, alias] : llvm::zip(tiles, aliases)) {
      if (isTile(tile)) {
        Value buffer = allocateVariable(tileType(tile));
        buffers[tile] = buffer;
        buffers[alias] = buffer;
      }
    }
  };
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return share(loop.getResults(), loop.getRegionIterArgs());
  auto loop = dyn_cast<scf::WhileOp>(op);
  if (!loop)
    return share(op->getResults(), op->getResults());
  share(loop.getResults(), loop.getAfterArguments());
  share(loop.getBeforeArguments(), loop.getBeforeArguments());
}

SmallVector<Values> VectorLowering::send(ValueRange sources, ValueRange targets) {
  // A source that may read one of the targets, as in a swap, is set aside before any is written.
  struct Copy {
    Value from, to;
    RankedTensorType type;
  };
  SmallVector<Copy> setAside;
  SmallVector<std::pair<Value, Value>> direct;
  for (auto [source, target] : llvm::zip(sources, targets)) {
    Value home = buffers.lookup(target);
    if (buffers.lookup(source) == home)
      continue;
    Operation* maker = source.getDefiningOp();
    bool ownsBuffer = maker && !isa<ReshapeOp>(maker) && fusion.isStored(source);
    bool isInside =
        isa<BlockArgument>(target) &&
        target.getParentBlock()->getParentOp()->isAncestor(source.getParentBlock()->getParentOp());
    if (ownsBuffer || !isInside) {
      direct.emplace_back(source, target);
      continue;
    }
    setAside.push_back({allocate(tileType(source)), home, tileType(source)});
    fill(setAside.back().from, source, extents.observed(source));
  }
  for (auto [source, target] : direct)
    fill(buffers.lookup(target), source, extents.observed(source));
  for (const Copy& copy : setAside)
    forEachVector(copy.type.getShape(), Extent(copy.type.getRank()), [&](const Position& at) {
      write(read(copy.from, copy.type, at), copy.to, copy.type, at);
    });
  return SmallVector<Values>(sources.size());
}

void VectorLowering::lowerPrint(PrintOp op) {
  Value format = b.string(printFormat(op));
  Type element = getElementTypeOrSelf(op.getValue());
  auto printAt = [&](const Position& at) {
    Values arguments = {format};
    for (unsigned axis = 0; axis < 3; ++axis)
      arguments.push_back(b.resize(programField(kId + 4 * axis, b.getI32Type()), b.getI64Type()));
    for (Value index : at.index)
      arguments.push_back(b.resize(index, b.getI32Type()));
    Value value = evaluateScalar(op.getValue(), at);
    arguments.push_back(
        printedValue(b, value.getType() == element ? value : widenHalf(value, element)));
    b.call("printf", LLVM::LLVMFunctionType::get(b.getI32Type(), {b.pointerType()}, true),
           arguments);
  };
  forEachElement(isTile(op.getValue()) ? shapeOf(op.getValue()) : ArrayRef<int64_t>(), printAt);
}

/// The slot after the last argument points to where the launcher looks for a failure's text.
void VectorLowering::lowerAssert(AssertOp op) {
  Value fails = b.isZero(scalar(op.getCondition()));
  b.when(fails, [&] {
    SourceLine source = sourceLine(op.getLoc());
    Value text = b.string((source.file + ":" + Twine(source.line) + ": " + op.getMessage()).str());
    Value report = b.load(b.pointerType(), argumentSlot(kernel.getNumArguments()), 8);
    LLVM::StoreOp::create(b, text, report, 8, false, false, false, LLVM::AtomicOrdering::monotonic);
  });
  ExitIfOp::create(b, fails);
}

} // namespace mlir::tile
