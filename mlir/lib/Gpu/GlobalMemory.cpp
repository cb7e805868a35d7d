// A GPU thread's accesses to a kernel's arguments. Loads and stores are predicated PTX: LLVM would
// put a branch around each, and could then not issue the next before this one is decided.

#include "mlir/lib/Gpu/SharedMemory.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tile {
namespace {

/// Up to 16 bytes of adjacent elements, as the registers of one instruction.
class Packet {
public:
  Packet(Emitter& b, ValueRange elements) : b(b), element(elements.front().getType()) {
    Value stored = b.pack(llvm::map_to_vector(elements, [&](Value v) { return b.toStored(v); }));
    storedType = stored.getType();
    unsigned bits = 8 * elementBytes(element) * elements.size();
    wordsType = VectorType::get(std::max(bits / 32, 1U), b.getIntegerType(std::min(bits, 32U)));
    // PTX has no 8-bit registers.
    for (Value word : b.unpack(b.bitcast(stored, wordsType)))
      words.push_back(bits == 8 ? b.resize(word, b.getI16Type()) : word);
  }

  /// Gives the elements at `address` if `predicate` holds, and otherwise this packet's own.
  Values load(Value address, Value predicate, StringRef hint) {
    size_t n = words.size();
    if (matchPattern(predicate, m_One()) && hint.empty())
      return elementsOf(b.load(wordsType, address, bytes()));
    std::string text =
        llvm::formatv("@${0} ld.global{1} {2}, [${3}];", n + 1, suffix(hint), list(), n);
    std::string constraints = repeat("=") + "l,b";
    for (size_t word = 0; word < n; ++word)
      constraints += "," + std::to_string(word);
    Values operands = {address, predicate};
    operands.append(words);
    Values loaded = emitAsm(b, text, constraints, ValueRange(words).getTypes(), operands);
    for (Value& word : loaded)
      word = b.resize(word, wordsType.getElementType());
    return elementsOf(b.pack(loaded));
  }

  void store(Value address, Value predicate, StringRef hint) {
    size_t n = words.size();
    Values operands = words;
    operands.append({address, predicate});
    std::string text =
        llvm::formatv("@${0} st.global{1} [${2}], {3};", n + 1, suffix(hint), n, list());
    emitAsm(b, text, repeat("") + "l,b", {}, operands);
  }

private:
  unsigned bytes() const { return words.size() * elementBytes(wordsType); }

  Values elementsOf(Value loaded) {
    return llvm::map_to_vector<4>(b.unpack(b.bitcast(loaded, storedType)),
                                  [&](Value v) { return b.fromStored(v, element); });
  }

  std::string suffix(StringRef hint) const {
    std::string vector = words.size() > 1 ? ".v" + std::to_string(words.size()) : "";
    return (hint.empty() ? "" : "." + hint.str()) + vector + ".b" +
           std::to_string(wordsType.getElementTypeBitWidth());
  }

  std::string list() const {
    auto name = [](size_t operand) { return "$" + std::to_string(operand); };
    std::string names = llvm::join(llvm::map_range(llvm::seq(words.size()), name), ", ");
    return words.size() > 1 ? "{" + names + "}" : names;
  }

  std::string repeat(StringRef prefix) const {
    std::string constraints;
    for (Value word : words)
      constraints += (prefix + (word.getType().isInteger(32) ? "r," : "h,")).str();
    return constraints;
  }

  Emitter& b;
  Type element;
  Type storedType;
  VectorType wordsType;
  Values words;
};

/// Moves a run in one access if all of its predicates hold, and otherwise one element at a time.
Values moveRun(Emitter& b, Value address, ValueRange elements, ValueRange predicates,
               function_ref<Values(Packet, Value, Value)> move) {
  if (llvm::all_equal(predicates))
    return move(Packet(b, elements), address, predicates.front());
  Value all = predicates.front();
  for (Value predicate : predicates.drop_front())
    all = b.bitAnd(all, predicate);
  auto oneByOne = [&] {
    Values moved;
    for (auto [i, element] : llvm::enumerate(elements))
      moved.append(
          move(Packet(b, element), b.advance(address, element.getType(), b.i64(i)), predicates[i]));
    return moved;
  };
  return b.branch(all, [&] { return move(Packet(b, elements), address, all); }, oneByOne);
}

/// An i64 clamped to 0 ... `most`, as an i32. The machine has no 64-bit minimum.
Value clampNarrow(Emitter& b, Value wide, int64_t most) {
  Value high = b.resize(b.shiftRight(wide, 32), b.getI32Type());
  Value low = b.createOrFold<arith::MinUIOp>(b.resize(wide, b.getI32Type()), b.i32(most));
  return b.select(b.isZero(high), low, b.select(b.less(high, b.i32(0)), b.i32(0), b.i32(most)));
}

/// Only a copy of 16 bytes can bypass the L1 cache.
NVVM::LoadCacheModifierKind cachingFor(unsigned bytes) {
  return bytes == 16 ? NVVM::LoadCacheModifierKind::CG : NVVM::LoadCacheModifierKind::CA;
}

Values pick(ArrayRef<Value> slots, ArrayRef<unsigned> run) {
  return llvm::map_to_vector<4>(run, [&](unsigned slot) { return slots[slot]; });
}

StringRef hintOf(Operation* access) {
  auto hint = access->getAttrOfType<StringAttr>(kCacheAttr);
  return hint ? hint.getValue() : "";
}

/// Starts copying a run, or filling it with zeros if it is not `inside`.
void copyRun(Emitter& b, Value to, Value from, unsigned bytes, Value inside) {
  if (matchPattern(inside, m_One()))
    return void(NVVM::CpAsyncOp::create(b, to, from, bytes, cachingFor(bytes), Value()));
  // NVVM's op lacks the form whose predicate asks for zeros, which takes the least code.
  std::string text = llvm::formatv("cp.async.{0}.shared.global [$0], [$1], {1}, $2;",
                                   stringifyEnum(cachingFor(bytes)), bytes);
  emitAsm(b, text, "r,l,b", {},
          {b.createOrFold<LLVM::PtrToIntOp>(b.getI32Type(), to), from, b.isZero(inside)});
}

/// Replaces the slots of `run` with what is loaded where the predicates hold.
void loadRun(Emitter& b, Operation* op, Value address, ValueRange predicates, Values& slots,
             ArrayRef<unsigned> run) {
  auto load = [&](Packet fill, Value from, Value predicate) {
    return fill.load(from, predicate, hintOf(op));
  };
  for (auto [slot, value] : llvm::zip(run, moveRun(b, address, pick(slots, run), predicates, load)))
    slots[slot] = value;
}

void storeRun(Emitter& b, Operation* op, Value address, ValueRange predicates,
              ValueRange elements) {
  moveRun(b, address, elements, predicates, [&](Packet packet, Value to, Value predicate) {
    packet.store(to, predicate, hintOf(op));
    return Values();
  });
}

} // namespace

/// A window as one thread sees it. Elements are named by their index in thread 0.
class ThreadLowering::Window {
public:
  /// No element is inside unless `active` holds.
  Window(ThreadLowering& lowering, WindowOpInterface op, Value active)
      : layout(layoutOf(op.getTileType())),
        length(std::min(lowering.indices.accessLength(op), layout.runLength())), b(lowering.b),
        type(op.getTileType()), first(lowering.scalar(op.getBase())), active(active),
        whole(b.boolean(true)) {
    for (auto [axis, size] : llvm::enumerate(type.getShape())) {
      Value start = lowering.scalar(op.getIndex()[axis]);
      Value own = emitLinearMap(b, layout.slice(axisMask(type.getShape(), axis)).threads(),
                                lowering.thread);
      auto relative = [&](Value bound) { return clampNarrow(b, b.sub(bound, start), size); };
      Axis& added = axes.emplace_back(Axis{lowering.scalar(op.getStrides()[axis])});
      if (!isNonNegative(op.getIndex()[axis])) {
        added.low = b.sub(relative(b.i64(0)), own);
        whole = b.bitAnd(whole, b.atLeast(start, b.i64(0)));
      }
      Value end = lowering.scalar(op.getShape()[axis]);
      if (Value high = relative(end); getConstantIntValue(high) != size) {
        added.high = b.sub(high, own);
        whole = b.bitAnd(whole, b.atLeast(b.sub(end, start), b.i64(size)));
      }
      Value position = b.add(start, arith::ExtUIOp::create(b, b.getI64Type(), own));
      first = b.advance(first, type.getElementType(), b.mul(position, added.stride));
    }
    if (auto known = op->getAttrOfType<BoolAttr>(kWholeAttr))
      whole = b.boolean(known.getValue());
    isInLoop = op->getParentOfType<scf::ForOp>();
    wholeRuns = !inner().high ||
                lowering.indices.isMultiple(op.getShape()[innerAxis(type.getShape())], length);
  }

  /// Emits `access` twice where that pays: for a tile that lies wholly inside the array, as most
  /// do, it gets a window with no bounds.
  Values specialize(function_ref<Values(Window&)> access) {
    // A loop's test is mostly computed before it.
    unsigned fewRuns = isInLoop ? 1 : 4;
    bool isShort = wholeRuns && layout.numSlots() / length <= fewRuns;
    if (matchPattern(whole, m_Zero()) || (isShort && !matchPattern(whole, m_One())))
      return access(*this);
    Window unbounded = *this;
    unbounded.wholeRuns = true;
    for (Axis& axis : unbounded.axes)
      axis = {axis.stride};
    return b.branch(
        b.likely(whole), [&] { return access(unbounded); }, [&] { return access(*this); });
  }

  /// Steps from the last address, so that all rows share one multiple of their stride.
  Value address(unsigned index) {
    // Without the move, LLVM would give each row a pointer of its own to carry round the loop.
    if (!latest)
      latest = isInLoop ? emitAsm(b, "mov.b64 $0, $1;", "=l,l", first.getType(), first)[0] : first;
    int64_t fixed = 0;
    for (auto [number, axis] : llvm::enumerate(axes)) {
      int64_t position = coordinate(index, number);
      if (std::optional<int64_t> stride = getConstantIntValue(axis.stride))
        fixed += position * *stride;
      else if (int64_t steps = position - coordinate(latestIndex, number))
        latest = b.advance(latest, type.getElementType(), b.mul(axis.stride, steps));
    }
    latestIndex = index;
    return b.advance(latest, type.getElementType(), b.i64(fixed));
  }

  /// Whether each element of the run that starts at `index` is inside.
  Values predicates(unsigned index) {
    if (wholeRuns)
      return Values(length, isInside(index));
    return llvm::map_to_vector<4>(llvm::seq(index, index + length),
                                  [&](unsigned element) { return isInside(element); });
  }

  /// How many elements of that run are inside. They are always its first.
  Value countInside(unsigned index) {
    Value count = b.i32(length);
    if (!wholeRuns) {
      int64_t column = coordinate(index, innerAxis(type.getShape()));
      count = b.min(count, b.add(inner().high, -column));
    }
    return b.select(isInside(index), count, b.i32(0));
  }

  const LinearLayout layout;
  const unsigned length; ///< Of the runs that one access can move.

private:
  /// The bounds are relative to the thread's first element, and null where they cannot bind.
  struct Axis {
    Value stride, low, high;
  };

  const Axis& inner() const { return axes[innerAxis(type.getShape())]; }

  unsigned coordinate(unsigned index, unsigned axis) const {
    return extractBits(index, axisMask(type.getShape(), axis));
  }

  Value isInside(unsigned index) {
    Value inside = active;
    for (auto [number, axis] : llvm::enumerate(axes)) {
      if (axis.low)
        inside = b.bitAnd(inside, b.atLeast(b.i32(coordinate(index, number)), axis.low));
      if (axis.high)
        inside = b.bitAnd(inside, b.less(b.i32(coordinate(index, number)), axis.high));
    }
    return inside;
  }

  Emitter& b;
  RankedTensorType type;
  Value first;
  /// The last address that was asked for, without its constant part, and its index.
  Value latest;
  unsigned latestIndex = 0;
  Value active;
  Value whole; ///< Whether all of the tile is inside.
  SmallVector<Axis, 2> axes;
  bool isInLoop;
  bool wholeRuns; ///< Whether the array's end never falls within a run.
};

void ThreadLowering::lowerLoad(LoadOp op) {
  define(op, Window(*this, op, b.boolean(true)).specialize([&](Window& window) {
    Values slots(window.layout.numSlots(), scalar(op.getFill()));
    forEachRun(window.layout, window.length, [&](unsigned index, ArrayRef<unsigned> run) {
      Value address = window.address(index);
      loadRun(b, op, address, window.predicates(index), slots, run);
    });
    return slots;
  }));
}

void ThreadLowering::lowerStore(StoreOp op) {
  Value owner = isFirstThread(layoutFor(op.getValue()).copyMask());
  Values slots = slotsOf(op.getValue());
  Window(*this, op, owner).specialize([&](Window& window) {
    forEachRun(window.layout, window.length, [&](unsigned index, ArrayRef<unsigned> run) {
      Value address = window.address(index);
      storeRun(b, op, address, window.predicates(index), pick(slots, run));
    });
    return Values();
  });
}

ThreadLowering::CopyAddresses ThreadLowering::addressesOf(AsyncCopyOp op) {
  Window window(*this, op, b.boolean(true));
  SharedAddresses shared(*this, op.getBuffer(), op.getStage(), window.layout.threads());
  CopyAddresses addresses;
  forEachRun(window.layout, window.length, [&](unsigned index, ArrayRef<unsigned>) {
    Value to = shared.at(index);
    addresses[index] = {to, window.address(index)};
  });
  return addresses;
}

/// The two sides of a branch made by `tile-skip-bounds` differ only in their bounds.
void ThreadLowering::enterControlFlow(Operation* op) {
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && partitions)
    parkPassengers(loop);
  if (auto branch = dyn_cast<scf::IfOp>(op); branch && branch.elseBlock())
    for (auto [whole, bounded] : llvm::zip(branch.thenBlock()->getOps<AsyncCopyOp>(),
                                           branch.elseBlock()->getOps<AsyncCopyOp>()))
      if (whole->hasAttr(kWholeAttr) && whole.getTileType() == bounded.getTileType() &&
          llvm::equal(whole->getOperands(), bounded->getOperands())) {
        CopyAddresses addresses = addressesOf(whole);
        copyAddresses[whole] = addresses;
        copyAddresses[bounded] = addresses;
      }
}

void ThreadLowering::lowerAsyncCopy(AsyncCopyOp op) {
  CopyAddresses addresses = copyAddresses.contains(op) ? copyAddresses[op] : addressesOf(op);
  Window bounded(*this, op, b.boolean(true));
  unsigned bytes = elementBytes(op.getTileType());
  unsigned size = bounded.length * bytes;
  auto copy = [&](Window& window) {
    forEachRun(window.layout, window.length, [&](unsigned index, ArrayRef<unsigned>) {
      auto [to, from] = addresses[index];
      Values inside = window.predicates(index);
      if (llvm::all_equal(inside))
        copyRun(b, to, from, size, inside.front());
      else
        NVVM::CpAsyncOp::create(b, to, from, size, cachingFor(size),
                                b.mul(window.countInside(index), bytes));
    });
    return Values();
  };
  b.when(isFirstThread(bounded.layout.copyMask()), [&] { bounded.specialize(copy); });
}

void ThreadLowering::lowerAsyncGather(AsyncGatherOp op) {
  LinearLayout layout = layoutFor(op.getOffsets());
  Type element = op.getBase().getType().getElementType();
  Values offsets = slotsOf(op.getOffsets()), masks = slotsOf(op.getMask());
  SharedAddresses shared(*this, op.getBuffer(), op.getStage(), layout.threads());
  b.when(isFirstThread(layout.copyMask()), [&] {
    forEachRun(layout, op.getLength(), [&](unsigned index, ArrayRef<unsigned> run) {
      Value from = b.advance(scalar(op.getBase()), element, offsets[run.front()]);
      copyRun(b, shared.at(index), from, op.getLength() * elementBytes(element),
              masks[run.front()]);
    });
  });
}

template <class Op>
void ThreadLowering::forEachIndexedRun(Op op, Value active, IndexedVisitor visit) {
  LinearLayout layout = layoutFor(op.getValue());
  unsigned length =
      std::min(indices.accessLength(op.getBase(), op.getOffsets()), layout.runLength());
  Values offsets = slotsOf(op.getOffsets());
  Values masks = slotsOf(op.getMask());
  bool uniform = indices.isConstant(op.getMask(), length);
  forEachRun(layout, length, [&](unsigned, ArrayRef<unsigned> run) {
    Values predicates;
    for (unsigned slot : run)
      predicates.push_back(uniform && !predicates.empty() ? predicates.front()
                                                          : b.bitAnd(masks[slot], active));
    Type element = getElementTypeOrSelf(op.getValue());
    visit(b.advance(scalar(op.getBase()), element, offsets[run.front()]), predicates, run);
  });
}

void ThreadLowering::lowerGather(GatherOp op) {
  Values slots = slotsOf(op.getValue());
  forEachIndexedRun(op, b.boolean(true),
                    [&](Value address, ValueRange predicates, ArrayRef<unsigned> run) {
                      loadRun(b, op, address, predicates, slots, run);
                    });
  define(op, slots);
}

void ThreadLowering::lowerScatter(ScatterOp op) {
  Values slots = slotsOf(op.getValue());
  Value owner = isFirstThread(layoutFor(op.getValue()).copyMask());
  forEachIndexedRun(op, owner, [&](Value address, ValueRange predicates, ArrayRef<unsigned> run) {
    storeRun(b, op, address, predicates, pick(slots, run));
  });
}

} // namespace mlir::tile
