// Lowers a kernel to loops over native vectors.
//
// A stored tile is a row-major buffer in the thread's scratch arena. Any other is an expression,
// which `evaluate` writes out inside the loop that needs it. Vectors run along a tile's inner axis.
// A value that does not vary along that axis is a vector of one element.
#pragma once

#include "mlir/lib/Cpu/Fusion.h"
#include "mlir/lib/Cpu/InPlaceOperands.h"
#include "mlir/lib/Lowering/Rebuilder.h"
#include "serra/mlir/Analysis/ExtentAnalysis.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"
#include "serra/mlir/Target/Host.h"

namespace mlir::tile {

/// `width` elements of a tile, from `index` on along its inner axis.
struct Position {
  Values index;
  unsigned width;

  Position with(unsigned axis, Value value) const {
    Position moved = *this;
    moved.index[axis] = value;
    return moved;
  }
};

class VectorLowering : public Rebuilder {
public:
  VectorLowering(func::FuncOp kernel, CpuTarget target);

  /// Replaces the kernel by a function that takes one `serra::cpu::Program`.
  void run();

private:
  /// How many vectors one trip of a loop handles, to hide the latency of each.
  static constexpr unsigned kUnroll = 4;
  /// The most vectors of a row that is walked with no loop, and so can stay in registers.
  static constexpr unsigned kShortRow = 8;
  static constexpr int64_t kCacheLine = 64;

  // LowerToVectors.cpp: the function, its control flow, and the dispatch.
  Type lowerType(Type type) override;
  void lowerOp(Operation* op) override;
  void enterControlFlow(Operation* op) override;
  SmallVector<Type> carriedTypes(Value) override { return {}; }
  SmallVector<Values> send(ValueRange sources, ValueRange targets) override;
  void receive(Value, ValueRange) override {}
  /// Offsets within `serra::cpu::Program`.
  enum ProgramField : unsigned {
    kArguments = 0,
    kId = 8,
    kCount = 20,
    kScratch = 32,
    kTallies = 40,
    kExclusive = 48,
    kStreams = 56,
    kLeastStreamedBytes = 64,
  };
  Value programField(unsigned offset, Type type);
  Value argumentSlot(unsigned number);
  void lowerPrint(PrintOp op);
  void lowerAssert(AssertOp op);

  // Halves.cpp: 16-bit floats are held as integers.
  Value lowerConstant(TypedAttr value) override;
  Value applyElementwise(Operation* op, ValueRange operands) override;
  Value widenHalf(Value bits, Type half);
  Value narrowToHalf(Value value, Type half);

  // Buffers.cpp: scratch memory, and the loops that walk it.
  Value allocate(RankedTensorType type);
  bool isShortRow(ArrayRef<int64_t> shape) const;
  /// For a tile that control flow carries, or that one register holds.
  Value allocateVariable(RankedTensorType type);
  /// The buffer that the op which defines `tile` should write it to.
  Value destination(Value tile);
  /// A buffer that holds `tile`, filled here if it has none.
  Value bufferOf(Value tile);
  Value offsetBy(Value pointer, Type element, ValueRange index, ValueRange strides);
  Value address(Value buffer, RankedTensorType type, ValueRange index);
  Value read(Value buffer, RankedTensorType type, const Position& at);
  void write(Value vector, Value buffer, RankedTensorType type, const Position& at);
  void fill(Value buffer, Value tile, const Extent& extent);
  bool cutsAtMultiple(const Limit& limit, int64_t step) const;
  bool staysWithinLoop(const Limit& limit, int64_t size) const;
  /// How many of `size` positions lie within the limits.
  Value count(const Limits& limits, int64_t size);
  unsigned widthFor(ArrayRef<int64_t> shape) const;
  /// Loops over blocks of `steps` that cover the extent.
  void forEachBlock(ArrayRef<int64_t> shape, const Extent& extent, ArrayRef<int64_t> steps,
                    function_ref<void(const Values&)> body);
  /// The width at which to evaluate tiles of one shape, which may span several registers.
  unsigned sweepWidth(ValueRange tiles);
  /// Whether a wider vector of `tile` is only more of the same instructions.
  bool widens(Value tile, DenseSet<Value>& seen);
  /// How many elements of a row one trip of a loop handles.
  int64_t groupLength(ArrayRef<int64_t> shape) const;
  /// The vectors are of `width`, or by default of one register.
  void forEachGroup(ArrayRef<int64_t> shape, const Extent& extent,
                    function_ref<void(ArrayRef<Position>)> body, unsigned width = 0);
  void forEachVector(ArrayRef<int64_t> shape, const Extent& extent,
                     function_ref<void(const Position&)> body, unsigned width = 0);
  void forEachElement(ArrayRef<int64_t> shape, function_ref<void(const Position&)> body);

  // Evaluate.cpp: expressions.
  /// A vector of `at.width` elements, or of one if they are all the same.
  Value evaluate(Value tile, const Position& at);
  Value evaluateWide(Value tile, const Position& at) {
    return b.splat(evaluate(tile, at), at.width);
  }
  /// The element at a position of width 1, or a scalar itself.
  Value evaluateScalar(Value value, const Position& at);
  Value compute(Operation* op, const Position& at);
  /// `vectors` has the parts of its expression that are known at this position.
  Value computeElementwise(Operation* op, const Position& at, DenseMap<Value, Value>& vectors);
  /// The value that `tile` has past the ends of its loads, as a vector along the axis `along`.
  Value evaluateBeyond(Value tile, const Position& at, unsigned along,
                       DenseMap<Value, Value>& vectors);
  /// For a mask that holds before some position, how many lanes from `at` on that is; or null.
  Value leadingLanes(Value mask, const Position& at);
  Value selectLeading(Value lanes, Value chosen, Value other);
  Position withinSource(ReshapeOp op, const Position& at);
  Position withinSource(BroadcastOp op, const Position& at, unsigned along);
  Value countFrom(Value first, unsigned width);
  void lowerTranspose(TransposeOp op);

  // GlobalMemory.cpp
  struct WindowAccess;
  Value addressIn(WindowOpInterface op, const Position& at);
  using WindowVisitor = function_ref<Values(const WindowAccess&)>;
  /// Where a row of a window goes instead of its own place, and how much of it.
  struct Detour {
    Value address, high;
  };
  WindowAccess findBounds(WindowOpInterface op, const Position& at, const Detour* detour);
  Values locate(WindowOpInterface op, const Position& at, WindowVisitor visit,
                const Detour* detour = nullptr);
  Value loadWindow(LoadOp op, const Position& at);
  void storeWindow(StoreOp op, const Position& at, const Detour* detour = nullptr);
  /// For a contiguous vector at an edge, copies the lanes inside between its place and `spare`.
  void copyInside(const WindowAccess& access, Value spare, VectorType type, bool isStore);
  void lowerStore(StoreOp op);
  /// Calls `access` with the first address of a vector, or with all, and a mask that may be null.
  template <class Op>
  Values accessIndexed(Op op, const Position& at, function_ref<Values(Value, Value)> access);
  Value gather(GatherOp op, const Position& at);
  void scatter(ScatterOp op, const Position& at);

  // WriteStreams.cpp
  /// Gives a stream to each argument that can have one.
  void openStreams();
  /// Whether `op` goes through a stream in this launch, or null if it never does.
  Value isStreamed(Operation* op);
  /// Calls `write` for a row of `bytes` at `address`, with whether it is streamed and where to.
  void streamRow(StoreOp op, Value address, Value bytes, function_ref<void(Value, Value)> write);

  // Atomics.cpp
  struct Lanes;
  void lowerAtomic(AtomicOp op);
  /// Gives the address of the tally that stands for the op's base, and how far that base is into
  /// it.
  std::optional<std::pair<Value, Value>> openTally(AtomicOp op);
  Value claimExclusive(AtomicOp op);
  Value updated(AtomicOp op, Value old, Value value, Value expected);
  Value updateLocked(AtomicOp op, Value pointer, Value value, Value expected);
  void updatePlainly(AtomicOp op, const Lanes& lanes, Value target, Value offsets, Value mask);
  void updateEachLocked(AtomicOp op, const Lanes& lanes, Value offsets, Value mask);

  // Rearrange.cpp
  Value evaluateSlice(SliceOp op, const Position& at);
  /// Two whole vectors' worth of an interleaved tile that only a store reads.
  Value evaluatePairs(ConcatOp op, const Position& at);
  Value evaluateFlip(FlipOp op, const Position& at);
  void lowerConcat(ConcatOp op);
  void lowerTake(TakeOp op);
  void lowerSort(SortOp op);
  void lowerHistogram(HistogramOp op);

  // Reductions.cpp
  Values evaluateAll(ValueRange tiles, const Position& at);
  using PartialVisitor = function_ref<void(const Position&, ValueRange)>;
  struct Steps;
  Values foldSteps(const Steps& steps, Value first, int64_t size,
                   function_ref<void(Value, ValueRange)> visit);
  SmallVector<Values> foldAlong(Operation* op, unsigned axis, int64_t step,
                                ArrayRef<Position> group, PartialVisitor visit = nullptr);
  /// How many positions along its axis `op` folds one by one, or null if that is all.
  Value foldedLength(ReduceOp op);
  /// Completes the fold of so many positions.
  Value foldBeyond(ReduceOp op, const Position& at, Value folded, Value total);
  /// Stores `tile` in the loop of a reduction of it, which saves reading it again.
  void storeWhileReducing(Value tile, ReduceOp op);
  void lowerReduce(ReduceOp op, Extent extent);
  void reduceInnerAxis(ReduceOp op, const Extent& extent, PartialVisitor finish);
  Values reduceEachVector(Region& combiner, SmallVector<Values> rows);
  void lowerScan(ScanOp op);
  void scanRow(ScanOp op, const Position& start, PartialVisitor visit);

  // Dot.cpp: the loops of a product.
  struct Product;
  struct Panel;
  void lowerDot(DotOp op);
  void multiplyColumns(Product& product, Value column, unsigned vectors);
  Values readStep(const Product& product, const Panel& panel, Value k);
  void findExcess(const Product& product, Panel& panel);
  void multiplyPanel(Product& product, const Panel& panel, Value number, int64_t panels);
  void multiplyBlock(Product& product, const Panel& panel, Value top, int64_t height,
                     function_ref<void(Value)> duringSteps = nullptr,
                     function_ref<void(Value)> beforeTurn = nullptr);

  // DotOperands.cpp: its operands, in the form that its instruction takes.
  void placeLhs(Product& product);
  void copyBytesOnLeft(Product& product);
  Value findSubnormalOnLeft(Product& product);
  /// For bf16, gives whether any element is subnormal.
  Value placePanel(Product& product, Panel& panel);
  Value copyPanel(Product& product, const Panel& panel);
  Value packedAddress(const PackedOperand& packed, Value k, Value column, int64_t offset);
  /// Rows `k` and on of the right operand, as the vector that one step multiplies.
  Value gatherStep(Product& product, Value k, Value column, int64_t offset);
  Value stepAddress(const Product& product, const Panel& panel, Value k, unsigned vector);

  // Prefetch.cpp
  /// Emits the prefetches of one turn, given its number.
  using Prefetcher = std::function<void(Value)>;
  /// Whether `op` loads a matrix that moves with its loop's counter, and a dot follows it there.
  static bool precedesDot(Operation* op);
  static SmallVector<LoadOp> loadsToPrefetch(DotOp dot);
  static bool isPrefetchedBy(WindowOpInterface window, Operation* op);
  /// Called for each vector of an elementwise `op`, and of a window.
  void prefetchDuring(Operation* op, const Position& at);
  void prefetchAtAccess(WindowOpInterface op, Value address, unsigned width);
  /// With `wholeTile`, asks for the next tile even if that is more than a page ahead.
  void prefetchAhead(WindowOpInterface op, Value address, unsigned width, bool wholeTile);
  /// Does nothing unless `op` loads one row, whose number its loop has read from a list.
  void prefetchListedRow(LoadOp op);
  /// Where the tile of a load's next trip starts.
  Value nextCorner(LoadOp load);
  Prefetcher sharePrefetches(ArrayRef<LoadOp> loads, Value turns);
  /// The same for so many turns that each takes a few lines. Null if they would not.
  Prefetcher dripPrefetches(ArrayRef<LoadOp> loads, int64_t turns);
  /// Asks for a block of each window that is likely to meet the result, as in an epilogue.
  void prefetchAfterProduct(const Product& product, const Panel& panel, Value top, int64_t height);
  /// A turn is two steps. Its number is the depth that the panel's `blocks` have covered so far.
  Prefetcher prefetchNextPanel(const Product& product, const Panel& panel, Value blocks);

  CpuTarget target;
  ExtentAnalysis extents;
  IndexAnalysis indices;
  InPlaceOperands inPlace;
  Fusion fusion;
  DenseMap<Value, Value> buffers;
  /// Tiles that a reduction under way computes, and the buffers that it leaves them in.
  DenseMap<Value, Value> unwritten;
  /// For an argument with a write stream: its address, and whether this launch uses it.
  DenseMap<Value, std::pair<Value, Value>> streams;
  /// The arguments that have one of the thread's tallies.
  SetVector<Value> tallied;
  Value program;
  Value arena;
};

} // namespace mlir::tile
