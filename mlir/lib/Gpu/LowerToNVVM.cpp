// The GPU kernel's entry point, and the dispatch of each op.

#include "mlir/lib/Gpu/Partitions.h"
#include "mlir/lib/Gpu/PendingGroups.h"
#include "mlir/lib/Gpu/SharedAccess.h"
#include "mlir/lib/Gpu/ThreadLowering.h"
#include "mlir/lib/Gpu/WidenBf16.h"
#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Passes.h"
#include "serra/mlir/Target/Ptx.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>

namespace mlir::tile {
#define GEN_PASS_DEF_LOWERTONVVM
#include "serra/mlir/Passes.h.inc"

namespace {

constexpr StringLiteral kSharedSymbol = "serra_shared";
constexpr unsigned kGridParameters = 4;

bool isUnlikely(Block* block) {
  auto branch = dyn_cast<scf::IfOp>(block->getParentOp());
  return branch && branch->hasAttr(kLikelyAttr) && block == branch.elseBlock();
}

/// Whether the earlier passes have left `op` in a form that can be lowered.
bool isReady(Operation* op) {
  if (auto alloc = dyn_cast<AllocOp>(op))
    return alloc.getOffset().has_value();
  if (auto convert = dyn_cast<ConvertLayoutOp>(op))
    return layoutOf(convert.getSource().getType()).hasSameThreads(layoutOf(convert.getType()));
  if (auto mma = dyn_cast<MmaOp>(op); mma && mma.getUnit() == MmaUnit::Warpgroup) {
    auto lhs = dyn_cast<SharedType>(mma.getLhs().getType());
    return mma.getAsync() && panelWidth(mma.getRhs().getType()) && (!lhs || panelWidth(lhs));
  }
  if (isRearrangement(op)) {
    auto slice = dyn_cast<SliceOp>(op);
    LinearLayout layout = layoutOf(op->getOperand(0).getType());
    return slice ? layout == layout.keepInThreads(slice.getPartMask())
                 : !scratchTile(op) || isa<SharedType>(op->getOperands().back().getType());
  }
  // A channel's barriers and counters belong to the partitions that name it.
  auto parts = op->getParentOfType<PartitionsOp>();
  bool produces = isa<TensorMapOp, SendOp, SendAlongOp, DrainOp>(op);
  if (produces || isa<ReceiveOp, ReleaseOp, OfferOp, TakeTurnOp, PassTurnOp>(op)) {
    return parts && parts.getProducer().isAncestor(op->getParentRegion()) == produces &&
           llvm::all_of(op->getOperands(), [&](Value operand) {
             auto type = dyn_cast<SharedType>(operand.getType());
             auto along = dyn_cast<SendAlongOp>(op);
             return !type || (along && operand != along.getChannel()) ||
                    (llvm::is_contained(parts.getChannels(), operand) && panelWidth(type));
           });
  }
  if (auto ticket = dyn_cast<TicketOp>(op))
    return parts && ticket.getCounter().getParentRegion() == parts->getParentRegion();
  return !isa<DotOp, OrderedAddOp>(op);
}

LogicalResult checkReady(func::FuncOp kernel) {
  bool ready = true;
  forEachValue(kernel, [&](Value value) {
    if (ready && isTile(value) && !isa_and_present<LayoutAttr>(tileType(value).getEncoding()))
      ready = succeeded(emitError(value.getLoc(), "a tile has no layout; run tile-assign-layouts"));
  });
  kernel.walk([&](Operation* op) {
    if (ready && !isReady(op))
      ready = succeeded(op->emitOpError("needs the passes from tile-stage-shared to "
                                        "tile-overlap-products first"));
  });
  return success(ready);
}

struct LowerToNVVM : impl::LowerToNVVMBase<LowerToNVVM> {
  void runOnOperation() override {
    for (auto kernel : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (failed(checkReady(kernel)))
        return signalPassFailure();
      ThreadLowering(kernel).run();
    }
    for (auto kernel : getOperation().getOps<LLVM::LLVMFuncOp>())
      widenBf16ByShifts(kernel);
  }
};

} // namespace

Value emitLinearMap(Emitter& b, ArrayRef<unsigned> bases, Value input) {
  // The input bits that move the same distance move together.
  std::map<int, unsigned> masks;
  for (auto [from, basis] : llvm::enumerate(bases))
    for (unsigned to : bitsOf(basis))
      masks[static_cast<int>(llvm::Log2_32(to) - from)] |= 1U << from;
  Value result = b.i32(0);
  for (auto [distance, mask] : masks) {
    Value bits = b.bitAnd(input, mask);
    result = b.bitXor(result,
                      distance < 0 ? b.shiftRight(bits, -distance) : b.shiftLeft(bits, distance));
  }
  return result;
}

void forEachRun(const LinearLayout& layout, unsigned length,
                function_ref<void(unsigned, ArrayRef<unsigned>)> visit) {
  for (unsigned slot = 0; slot < layout.numSlots(); ++slot) {
    unsigned first = layout.indexAt(slot);
    if (first % length == 0)
      visit(first, llvm::map_to_vector(llvm::seq(first, first + length),
                                       [&](unsigned index) { return layout.slotOf(index); }));
  }
}

Value firstLanes(Emitter& b, Value value) {
  Type type = value.getType();
  if (type.isInteger(64)) {
    Values halves = b.unpack(b.bitcast(value, VectorType::get(2, b.getI32Type())));
    return b.bitcast(b.pack({firstLanes(b, halves[0]), firstLanes(b, halves[1])}), type);
  }
  if (!type.isInteger(32))
    return b.resize(firstLanes(b, b.resize(value, b.getI32Type())), type);
  Value everyLane = b.i32(-1), firstLane = b.i32(0), lastLane = b.i32(kWarpSize - 1);
  return NVVM::ShflOp::create(b, value.getType(), everyLane, value, firstLane, lastLane,
                              NVVM::ShflKind::idx, {});
}

Value shuffleAcross(Emitter& b, Value value, unsigned distance) {
  Type type = value.getType();
  if (elementBytes(type) == 8) {
    Values halves = b.unpack(b.bitcast(value, VectorType::get(2, b.getI32Type())));
    for (Value& half : halves)
      half = shuffleAcross(b, half, distance);
    return b.bitcast(b.pack(halves), type);
  }
  Type bits = b.getIntegerType(type.getIntOrFloatBitWidth());
  Value word = b.resize(b.bitcast(value, bits), b.getI32Type());
  Value allLanes = b.i32(-1);
  Value offset = b.i32(distance);
  word = NVVM::ShflOp::create(b, word.getType(), allLanes, word, offset, b.i32(kWarpSize - 1),
                              NVVM::ShflKind::bfly, UnitAttr());
  return b.bitcast(b.resize(word, bits), type);
}

Value renew(Emitter& b, Value value) {
  bool isWide = !value.getType().isInteger(32);
  return emitAsm(b, isWide ? "mov.b64 $0, $1;" : "mov.b32 $0, $1;", isWide ? "=l,l" : "=r,r",
                 value.getType(), value)[0];
}

Values emitAsm(Emitter& b, StringRef text, StringRef constraints, TypeRange results,
               ValueRange operands) {
  Type type = results.size() == 1 ? results.front() : Type();
  if (results.size() > 1)
    type = LLVM::LLVMStructType::getLiteral(b.getContext(), llvm::to_vector(results));
  auto op = LLVM::InlineAsmOp::create(
      b, type, operands, text, constraints, /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
  return results.size() > 1 ? b.unpack(op.getRes()) : Values(op.getResults());
}

void ThreadLowering::run() {
  // Narrow scalars travel in 32 bits, so that a parameter has one of two sizes.
  auto passedType = [&](Type type) {
    return isa<PointerType>(type) ? lowerType(type)
                                  : b.getIntegerType(elementBytes(type) == 8 ? 64 : 32);
  };
  SmallVector<Type> parameters =
      llvm::map_to_vector(kernel.getArgumentTypes().take_front(kMaxGpuParameters), passedType);
  if (kernel.getNumArguments() > kMaxGpuParameters)
    parameters.push_back(b.pointerType(kGlobalSpace));
  parameters.append(kGridParameters, b.getI32Type());
  bool hasProducer = !kernel.getOps<PartitionsOp>().empty();
  if (hasProducer)
    parameters.back() = b.pointerType(kGlobalSpace);
  function = startFunction(parameters);
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
  int32_t warps = numWarps(kernel) + (hasProducer ? kProducerWarps : 0),
          threads = warps * kWarpSize;
  function->setAttr(kWarpsAttr, b.getI32IntegerAttr(warps));
  // Without a count of blocks too, ptxas ignores setmaxnreg.
  if (hasProducer)
    function->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(), b.getI32IntegerAttr(1));
  function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(), b.getDenseI32ArrayAttr({threads}));

  auto passed = [&](unsigned number, Type type) -> Value {
    if (number < kMaxGpuParameters)
      return function.getArgument(number);
    Value table = function.getArgument(kMaxGpuParameters);
    return b.load(type, b.advance(table, b.getI64Type(), b.i64(number - kMaxGpuParameters)), 8);
  };
  for (BlockArgument argument : kernel.getArguments()) {
    Type type = argument.getType();
    Value bits = passed(argument.getArgNumber(), passedType(type));
    setScalar(argument, type.isIntOrFloat() ? fromBits(bits, type) : bits);
  }
  thread = NVVM::ThreadIdXOp::create(b, b.getI32Type());
  finishFunction();
}

Type ThreadLowering::lowerType(Type type) {
  // Nothing reads a token's bit, so LLVM drops it from the loops that carry it.
  if (isa<TokenType>(type))
    return b.getI1Type();
  return isa<PointerType>(type) ? b.pointerType(kGlobalSpace) : type;
}

/// Once one branch may diverge, all that a loop over programs carries leaves the uniform registers.
Value ThreadLowering::agreed(Value scalar) {
  return partitions && scalar.getType().isInteger() ? firstLanes(b, scalar) : scalar;
}

SmallVector<Type> ThreadLowering::carriedTypes(Value tile) {
  return SmallVector<Type>(layoutFor(tile).numSlots(), getElementTypeOrSelf(tile));
}

SmallVector<Values> ThreadLowering::send(ValueRange sources, ValueRange) {
  return llvm::map_to_vector(sources, [&](Value tile) { return slotsOf(tile); });
}

LinearLayout ThreadLowering::layoutFor(Value value) const {
  return isTile(value) ? layoutOf(value.getType()) : LinearLayout::blocked(1, 1, numWarps(kernel));
}

Values ThreadLowering::slotsOf(Value value) const {
  return isTile(value) ? tiles.lookup(value) : Values{scalar(value)};
}

void ThreadLowering::define(Value value, Values slots) {
  if (isTile(value))
    tiles[value] = std::move(slots);
  else
    setScalar(value, agreed(slots.front()));
}

void ThreadLowering::defineEach(Value tile, function_ref<Value(unsigned)> element) {
  LinearLayout layout = layoutFor(tile);
  define(tile, llvm::map_to_vector<4>(llvm::seq(layout.numSlots()), [&](unsigned slot) {
           return element(layout.indexAt(slot));
         }));
}

Value ThreadLowering::isFirstThread(unsigned mask) {
  return b.isZero(b.bitAnd(thread, mask));
}

ValueRange ThreadLowering::gridParameters() {
  return function.getArguments().take_back(kGridParameters);
}

Value ThreadLowering::gridValue(unsigned axis, bool count) {
  Type i32 = b.getI32Type();
  ValueRange grid = gridParameters();
  Value value;
  if (partitions)
    value = count ? grid[axis] : claimedId(axis);
  else if (count)
    value = axis == 0 ? NVVM::GridDimXOp::create(b, i32) : grid[axis + 1];
  else if (axis == 0)
    value = NVVM::BlockIdXOp::create(b, i32);
  else if (axis == 1)
    value = b.add(grid[0], NVVM::BlockIdYOp::create(b, i32));
  else
    value = b.add(grid[1], NVVM::BlockIdZOp::create(b, i32));
  return arith::ExtUIOp::create(b, b.getI64Type(), value);
}

Value ThreadLowering::sharedMemory(AllocOp op) {
  auto module = function->getParentOfType<ModuleOp>();
  auto global = module.lookupSymbol<LLVM::GlobalOp>(kSharedSymbol);
  if (!global) {
    auto top = OpBuilder::atBlockBegin(module.getBody());
    global =
        LLVM::GlobalOp::create(top, b.getUnknownLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), 0),
                               /*isConstant=*/false, LLVM::Linkage::External, kSharedSymbol,
                               Attribute(), /*alignment=*/1024, kSharedSpace);
  }
  return b.advance(LLVM::AddressOfOp::create(b, global), b.getI8Type(), b.i32(*op.getOffset()));
}

void ThreadLowering::unhoisted(function_ref<void()> emit) {
  Value original = std::exchange(thread, renew(b, thread));
  emit();
  thread = original;
}

/// Registers matter most in a loop of products, and instructions least in the loops around it.
void ThreadLowering::lowerBlock(Block& block) {
  auto isInInnerLoop = [&](MmaOp op) {
    auto loop = op->getParentOfType<LoopLikeOpInterface>();
    return loop != block.getParentOp() ? WalkResult::interrupt() : WalkResult::advance();
  };
  if (isa<LoopLikeOpInterface>(block.getParentOp()) && block.walk(isInInnerLoop).wasInterrupted())
    return unhoisted([&] { Rebuilder::lowerBlock(block); });
  Rebuilder::lowerBlock(block);
}

void ThreadLowering::lowerOp(Operation* op) {
  // Gives each slot of the result the element of the source that `sourceIndex` names.
  auto rearrange = [&](function_ref<unsigned(unsigned)> sourceIndex) {
    LinearLayout from = layoutFor(op->getOperand(0));
    Values source = slotsOf(op->getOperand(0));
    defineEach(op->getResult(0),
               [&](unsigned index) { return source[from.slotOf(sourceIndex(index))]; });
  };
  TypeSwitch<Operation*>(op)
      .Case([&](ProgramIdOp id) { setScalar(id, gridValue(id.getAxis(), false)); })
      .Case([&](NumProgramsOp count) { setScalar(count, gridValue(count.getAxis(), true)); })
      .Case<arith::ConstantOp, SplatOp>([&](auto uniform) {
        Value value = uniformScalar(op);
        defineEach(uniform, [&](unsigned) { return value; });
      })
      .Case([&](IotaOp iota) {
        Value first;
        auto find = [&] { first = emitLinearMap(b, layoutFor(iota).threads(), thread); };
        isUnlikely(op->getBlock()) ? unhoisted(find) : find();
        defineEach(iota, [&](unsigned index) { return b.add(first, index); });
      })
      .Case<ExtractOp, ReshapeOp, ConvertLayoutOp>(
          [&](auto) { rearrange([](unsigned index) { return index; }); })
      .Case([&](TransposeOp transpose) { define(transpose, slotsOf(transpose.getSource())); })
      .Case([&](BroadcastOp broadcast) {
        unsigned kept = broadcastMask(shapeOf(broadcast.getSource()), shapeOf(broadcast));
        rearrange([&](unsigned index) { return extractBits(index, kept); });
      })
      .Case([&](arith::SelectOp select) { lowerSelect(select); })
      .Case([&](arith::CmpIOp compare) { lowerComparison(compare); })
      .Case([&](LoadOp load) { lowerLoad(load); })
      .Case([&](StoreOp store) { lowerStore(store); })
      .Case([&](GatherOp gather) { lowerGather(gather); })
      .Case([&](ScatterOp scatter) { lowerScatter(scatter); })
      .Case([&](AtomicOp atomic) { lowerAtomic(atomic); })
      .Case([&](AllocOp alloc) { setScalar(alloc, sharedMemory(alloc)); })
      .Case([&](SharedStoreOp store) {
        auto emit = [&] { storeToShared(store.getValue(), store.getBuffer()); };
        partitions ? unhoisted(emit) : emit();
      })
      .Case([&](ConvertFp8Op convert) { lowerConvertFp8(convert); })
      .Case([&](SliceOp slice) { lowerSlice(slice); })
      .Case([&](ConcatOp concat) { lowerConcat(concat); })
      .Case([&](FlipOp flip) { lowerFlip(flip); })
      .Case([&](SortOp sort) { lowerSort(sort); })
      .Case([&](TakeOp take) { lowerTake(take); })
      .Case([&](HistogramOp histogram) { lowerHistogram(histogram); })
      .Case([&](AsyncGatherOp copy) { lowerAsyncGather(copy); })
      .Case([&](SharedLoadOp load) { lowerSharedLoad(load); })
      .Case([&](AsyncCopyOp copy) { lowerAsyncCopy(copy); })
      .Case([&](AsyncCommitOp commit) {
        NVVM::CpAsyncCommitGroupOp::create(b);
        setScalar(commit, b.boolean(false));
      })
      .Case([&](AsyncWaitOp wait) { NVVM::CpAsyncWaitGroupOp::create(b, pendingGroups(wait)); })
      .Case([&](BarrierOp) { synchronize(); })
      .Case([&](PartitionsOp parts) { lowerPartitions(parts); })
      .Case([&](TensorMapOp map) { lowerTensorMap(map); })
      .Case([&](SendOp send) { lowerSend(send); })
      .Case([&](SendAlongOp send) { unhoisted([&] { lowerSendAlong(send); }); })
      .Case([&](DrainOp drain) { lowerDrain(drain); })
      .Case([&](OfferOp offer) { lowerOffer(offer); })
      .Case([&](TicketOp ticket) { setScalar(ticket, claimedId(3)); })
      .Case([&](ReceiveOp receive) { lowerReceive(receive); })
      .Case([&](ReleaseOp release) { lowerRelease(release); })
      .Case([&](TakeTurnOp) { takeTurn(); })
      .Case([&](PassTurnOp) { passTurn(); })
      .Case([&](ReduceOp reduce) { lowerReduce(reduce); })
      .Case([&](ScanOp scan) { lowerScan(scan); })
      .Case([&](MmaOp mma) {
        if (mma.getUnit() == MmaUnit::Warpgroup)
          return startWarpgroupProduct(mma);
        mma.getUnit() == MmaUnit::Scalar ? multiplyScalars(mma) : multiplyOnTensorCores(mma);
      })
      .Case([&](MmaWaitOp wait) { lowerMmaWait(wait); })
      .Case([&](ProxyFenceOp) { emitAsm(b, "fence.proxy.async.shared::cta;", "", {}, {}); })
      .Case([&](PrintOp print) { lowerPrint(print); })
      .Case([&](AssertOp check) { lowerAssert(check); })
      .Default([&](Operation*) { lowerElementwise(op); });
  if (op->getNumResults() == 1 && isTile(op->getResult(0)))
    packOperand(op->getResult(0));
}

void ThreadLowering::lowerPrint(PrintOp op) {
  LinearLayout layout = layoutFor(op.getValue());
  ArrayRef<int64_t> shape = isTile(op.getValue()) ? shapeOf(op.getValue()) : ArrayRef<int64_t>();
  // vprintf takes its arguments in memory, each at its natural alignment.
  Emitter entry(&function.front().front());
  Value buffer = LLVM::AllocaOp::create(entry, b.pointerType(), b.getI64Type(),
                                        entry.i32(shape.size() + 4), 8);
  b.when(isFirstThread(layout.copyMask()), [&] {
    Value format = b.string(printFormat(op), kGlobalSpace);
    Value first = emitLinearMap(b, layout.threads(), thread);
    for (auto [slot, element] : llvm::enumerate(slotsOf(op.getValue()))) {
      Values arguments = {gridValue(0, false), gridValue(1, false), gridValue(2, false)};
      for (unsigned axis = 0; axis < shape.size(); ++axis) {
        Value bits = b.bitAnd(b.add(first, layout.indexAt(slot)), axisMask(shape, axis));
        arguments.push_back(b.shiftRight(bits, llvm::Log2_32(axisStride(shape, axis))));
      }
      arguments.push_back(printedValue(b, element));
      unsigned offset = 0;
      for (Value argument : arguments) {
        unsigned bytes = elementBytes(argument.getType());
        offset = llvm::alignTo(offset, bytes);
        b.store(argument, b.advance(buffer, b.getI8Type(), b.i32(offset)), bytes);
        offset += bytes;
      }
      auto type = LLVM::LLVMFunctionType::get(b.getI32Type(), {b.pointerType(), b.pointerType()});
      b.call("vprintf", type, {format, buffer});
    }
  });
}

void ThreadLowering::lowerAssert(AssertOp op) {
  Value fails = b.isZero(scalar(op.getCondition()));
  if (op.getPromise())
    return void(emitAsm(b, "@$0 trap;", "b", {}, fails));
  b.when(b.bitAnd(fails, b.isZero(thread)), [&] {
    SourceLine source = sourceLine(op.getLoc());
    Values arguments = {b.string(op.getMessage(), kGlobalSpace),
                        b.string(source.file, kGlobalSpace), b.i32(source.line),
                        b.string(kernel.getName(), kGlobalSpace),
                        /*bytes in a character=*/b.i64(1)};
    auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                            llvm::to_vector(ValueRange(arguments).getTypes()));
    b.call("__assertfail", type, arguments);
  });
  ExitIfOp::create(b, fails);
}

} // namespace mlir::tile
