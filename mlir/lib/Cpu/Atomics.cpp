// Atomics on a CPU. A locked instruction takes several times as long as a plain one, and far longer
// when threads share its line. So a relaxed tile is updated plainly where no other thread can see
// that: in a tally of the thread's own, or while it is the only one that runs kernels. See
// runtime/cpu/updates.h.

#include "mlir/lib/Lowering/Atomics.h"

#include "mlir/lib/Cpu/VectorLowering.h"
#include "serra/mlir/Analysis/Flow.h"

namespace mlir::tile {
namespace {

// The layout of `serra::cpu::Tallies`.
constexpr unsigned kTallyCount = 4;
constexpr int64_t kTallyElements = 4096, kTallyTypeOffset = 8, kTallySumsOffset = 64;
constexpr int64_t kTallyBytes = kTallySumsOffset + 8 * kTallyElements;

/// Claiming exclusive access is itself a locked instruction.
constexpr int64_t kFewElements = 8;

bool isOrdered(AtomicOp op) {
  return op.getAcquire() || op.getRelease() || op.getKind() == AtomicKind::Load;
}

/// Whether the kernel cannot tell when the additions to `argument` take effect.
bool isOnlyAddedTo(func::FuncOp kernel, Value argument) {
  auto check = [&](Operation* op) {
    auto atomic = dyn_cast<AtomicOp>(op);
    Value pointer = accessedPointer(op);
    bool adds = atomic && atomic.getKind() == AtomicKind::Add && op->use_empty();
    bool tells = (atomic && isOrdered(atomic)) || (pointer && !adds && mayAlias(pointer, argument));
    return tells ? WalkResult::interrupt() : WalkResult::advance();
  };
  return !kernel.walk(check).wasInterrupted();
}

} // namespace

/// Buffers for one vector of each operand, from which scalar instructions read faster than they
/// could take the vector apart.
struct VectorLowering::Lanes {
  unsigned width;
  Type element;
  Value addresses, masks, values, expected, olds;
  /// Where the lanes that are masked off update.
  Value sinks;
  /// The operand of every lane, if they share one.
  Value uniform;

  Value value(Emitter& b, Value lane) const {
    return uniform ? uniform : at(b, values, element, lane);
  }

  Value at(Emitter& b, Value buffer, Type type, Value lane) const {
    return b.load(type, b.advance(buffer, type, lane), elementBytes(type));
  }
};

std::optional<std::pair<Value, Value>> VectorLowering::openTally(AtomicOp op) {
  SetVector<Value> roots = argumentsBehind(op.getBase());
  Type element = op.getType().getElementType();
  unsigned bytes = elementBytes(element);
  if (roots.size() > 1 || !isa<BlockArgument>(roots[0]) || bytes < 4 ||
      op.getType().getNumElements() <= kFewElements || !isOnlyAddedTo(kernel, roots[0]) ||
      (tallied.size() == kTallyCount && !tallied.contains(roots[0])))
    return std::nullopt;
  tallied.insert(roots[0]);
  auto field = [&](int64_t offset) {
    int64_t number = llvm::find(tallied, roots[0]) - tallied.begin();
    return b.advance(programField(kTallies, b.pointerType()), b.getI8Type(),
                     b.i64(number * kTallyBytes + offset));
  };
  b.store(scalar(roots[0]), field(0), 8);
  b.store(b.i32(2 * element.isFloat() + bytes / 8), field(kTallyTypeOffset), 4);
  auto address = [&](Value pointer) -> Value {
    return LLVM::PtrToIntOp::create(b, b.getI64Type(), scalar(pointer));
  };
  Value distance = b.sub(address(op.getBase()), address(roots[0]));
  return std::pair(field(kTallySumsOffset), b.createOrFold<arith::DivSIOp>(distance, b.i64(bytes)));
}

/// Gives whether it now holds the access.
Value VectorLowering::claimExclusive(AtomicOp op) {
  if (isOrdered(op) || op.getType().getNumElements() <= kFewElements)
    return b.boolean(false);
  Value state = programField(kExclusive, b.pointerType());
  auto claim = [&] {
    Value old = compareExchange(b, state, b.i32(0), b.i32(1));
    LLVM::FenceOp::create(b, LLVM::AtomicOrdering::acquire);
    return Values{b.isZero(old)};
  };
  return b.branch(b.isNonZero(LLVM::PtrToIntOp::create(b, b.getI64Type(), state)), claim,
                  [&] { return Values{b.boolean(false)}; })[0];
}

Value VectorLowering::updated(AtomicOp op, Value old, Value value, Value expected) {
  Type element = op.getType().getElementType();
  if (expected)
    return b.select(b.compare(arith::CmpIPredicate::eq, asInteger(b, old), asInteger(b, expected)),
                    value, old);
  if (op.getKind() == AtomicKind::Exchange)
    return value;
  if (value.getType() == element)
    return updatedValue(b, op.getKind(), old, value);
  Value wide = widenHalf(old, element);
  return narrowToHalf(updatedValue(b, op.getKind(), wide, widenHalf(value, element)), element);
}

Value VectorLowering::updateLocked(AtomicOp op, Value pointer, Value value, Value expected) {
  using enum AtomicKind;
  Type type = value.getType();
  if (op.getKind() == Load)
    return loadVolatile(b, type, pointer);
  if (expected)
    return compareExchange(b, pointer, expected, value);
  if (op.getKind() == Exchange || (!op.getType().getElementType().isFloat() &&
                                   llvm::is_contained({Add, And, Or, Xor}, op.getKind())))
    return updateAtomically(b, op.getKind(), pointer, value);
  Value old = retryExchange(
      b, asInteger(b, value).getType(), pointer,
      [&](Value bits) { return asInteger(b, updated(op, b.bitcast(bits, type), value, {})); },
      [&](Value guess, Value next) { return compareExchange(b, pointer, guess, next); });
  return b.bitcast(old, type);
}

void VectorLowering::updatePlainly(AtomicOp op, const Lanes& lanes, Value target, Value offsets,
                                   Value mask) {
  unsigned bytes = elementBytes(lanes.element);
  auto address = [&](Value pointer) -> Value {
    return LLVM::PtrToIntOp::create(b, b.getI64Type(), pointer);
  };
  auto updateAt = [&](Value places) {
    b.store(places, lanes.addresses, 4);
    for (unsigned number = 0; number < lanes.width; ++number) {
      Value lane = b.i64(number);
      Value place = lanes.at(b, lanes.addresses, getElementTypeOrSelf(places), lane);
      Value pointer = b.advance(target, lanes.element, b.resize(place, b.getI64Type()));
      Value old = b.load(lanes.element, pointer, bytes);
      Value expected = lanes.expected ? lanes.at(b, lanes.expected, lanes.element, lane) : Value();
      b.store(updated(op, old, lanes.value(b, lane), expected), pointer, bytes);
      if (lanes.olds)
        b.store(old, b.advance(lanes.olds, lanes.element, lane), bytes);
    }
  };
  Value isWhole = b.likely(b.allLanes(mask));
  auto widened = offsets.getDefiningOp<arith::ExtSIOp>();
  b.when(isWhole, [&] {
    updateAt(widened && elementBytes(widened.getIn().getType()) == 4 ? widened.getIn() : offsets);
  });
  b.when(b.isZero(isWhole), [&] {
    Value sink = b.createOrFold<arith::ShRSIOp>(b.sub(address(lanes.sinks), address(target)),
                                                b.i64(llvm::Log2_32(bytes)));
    updateAt(b.select(mask, offsets, countFrom(sink, lanes.width)));
  });
}

void VectorLowering::updateEachLocked(AtomicOp op, const Lanes& lanes, Value offsets, Value mask) {
  b.store(offsets, lanes.addresses, 8);
  b.store(mask, lanes.masks, 1);
  b.loop(b.i64(0), b.i64(lanes.width), 1, [&](Value lane) {
    b.when(lanes.at(b, lanes.masks, b.getI1Type(), lane), [&] {
      Value pointer = b.advance(scalar(op.getBase()), lanes.element,
                                lanes.at(b, lanes.addresses, b.getI64Type(), lane));
      Value expected = lanes.expected ? lanes.at(b, lanes.expected, lanes.element, lane) : Value();
      Value old = updateLocked(op, pointer, lanes.value(b, lane), expected);
      if (lanes.olds)
        b.store(old, b.advance(lanes.olds, lanes.element, lane), elementBytes(lanes.element));
    });
  });
}

void VectorLowering::lowerAtomic(AtomicOp op) {
  RankedTensorType type = op.getType();
  unsigned width = widthFor(type.getShape());
  Type element = lowerType(type.getElementType());
  auto room = [&](Type each, bool isNeeded = true) {
    return isNeeded ? allocate(RankedTensorType::get({width}, each)) : Value();
  };
  Lanes lanes{width,
              element,
              room(b.getI64Type()),
              room(b.getI8Type()),
              room(element),
              room(element, op.getExpected() != nullptr),
              room(element, !op->use_empty()),
              room(element),
              Value()};
  if (Operation* maker = op.getValue().getDefiningOp();
      isa_and_present<arith::ConstantOp, SplatOp>(maker))
    lanes.uniform = uniformScalar(maker);
  Value result = op->use_empty() ? Value() : allocate(type);
  if (op.getRelease())
    LLVM::FenceOp::create(b, LLVM::AtomicOrdering::release);
  std::optional<std::pair<Value, Value>> tally = openTally(op);
  Value isExclusive = claimExclusive(op);

  auto sweep = [&](function_ref<void(Value offsets, Value mask)> update) {
    SmallVector<int64_t> steps(type.getRank(), 1);
    steps[innerAxis(type.getShape())] = width;
    forEachBlock(type.getShape(), Extent(type.getRank()), steps, [&](const Values& index) {
      Position at{index, width};
      if (!lanes.uniform)
        b.store(evaluateWide(op.getValue(), at), lanes.values, 1);
      if (op.getExpected())
        b.store(evaluateWide(op.getExpected(), at), lanes.expected, 1);
      Value mask = evaluateWide(op.getMask(), at);
      update(evaluateWide(op.getOffsets(), at), mask);
      if (!result)
        return;
      Value olds = b.load(VectorType::get(width, element), lanes.olds, 1);
      Value zeros = b.splat(lowerConstant(b.getZeroAttr(type.getElementType())), width);
      write(b.select(mask, olds, zeros), result, type, at);
    });
  };
  auto shared = [&](Value offsets, Value mask) {
    if (!tally)
      return updateEachLocked(op, lanes, offsets, mask);
    Value places = b.add(offsets, b.splat(tally->second, width));
    Value fits =
        b.compare(arith::CmpIPredicate::ult, places, b.integer(places.getType(), kTallyElements));
    Value inside = b.bitAnd(mask, fits), outside = b.bitXor(mask, inside);
    auto any = [&](Value some) { return b.isZero(b.allLanes(b.isZero(some))); };
    b.when(any(inside), [&] { updatePlainly(op, lanes, tally->first, places, inside); });
    b.when(any(outside), [&] { updateEachLocked(op, lanes, offsets, outside); });
  };
  auto exclusively = [&] {
    sweep([&](Value offsets, Value mask) {
      updatePlainly(op, lanes, scalar(op.getBase()), offsets, mask);
    });
    LLVM::StoreOp::create(b, b.i32(0), programField(kExclusive, b.pointerType()), 4, false, false,
                          false, LLVM::AtomicOrdering::release);
  };
  if (!matchPattern(isExclusive, m_Zero()))
    b.when(isExclusive, exclusively);
  b.when(b.isZero(isExclusive), [&] { sweep(shared); });
  if (op.getAcquire())
    LLVM::FenceOp::create(b, LLVM::AtomicOrdering::acquire);
  buffers[op] = result;
}

} // namespace mlir::tile
