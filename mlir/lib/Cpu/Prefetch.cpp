// A processor's own prefetcher stops at each page, and gets little help from a loop that also
// computes. So an access to a window asks for the memory about a page further on. If its block
// has a loop with much to compute, the asking is done there, or memory would idle all through it.
//
// A loop that feeds a dot reads its tiles in bursts, for which that is too late. There each dot
// asks for the next trip's tiles, a few rows between its blocks, so memory works while it
// multiplies. A dot of few rows has too few blocks, so it asks every few steps. An operand that is
// packed is read from start to end, so there the dot asks for the memory that follows, a few lines
// at each step.
//
// No processor foresees rows that a list names. A loop that walks such a list looks ahead in it.

#include "mlir/lib/Cpu/ListedRows.h"
#include "mlir/lib/Cpu/Product.h"
#include "serra/mlir/Analysis/Flow.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tile {

namespace {

constexpr int64_t kAheadBytes = 4096;
constexpr int64_t kAheadEntries = 16;
/// The processor's own prefetcher follows a row that is longer.
constexpr int64_t kListedRowBytes = 1024;

/// Into the L2 cache, which can wait for more lines at once than the L1.
void prefetch(Emitter& b, Value address) {
  LLVM::Prefetch::create(b, address, /*write=*/0, /*hint=*/2, /*data=*/1);
}

bool isTranscendental(Operation* op, ArrayRef<int64_t> shape) {
  return isa<math::ExpOp, math::Exp2Op, math::LogOp, math::Log2Op, math::TanhOp, math::ErfOp>(op) &&
         isTile(op->getResult(0)) && shapeOf(op->getResult(0)) == shape;
}

/// The first transcendental function in the block of `window` that has its shape, or null.
Operation* busiestLoop(WindowOpInterface window) {
  for (Operation& op : *window->getBlock())
    if (isTranscendental(&op, window.getTileType().getShape()))
      return &op;
  return nullptr;
}

} // namespace

bool VectorLowering::precedesDot(Operation* op) {
  auto load = dyn_cast<LoadOp>(op);
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  return load && loop && load.getType().getRank() == 2 &&
         matchPattern(load.getStrides()[1], m_One()) &&
         llvm::is_contained(load.getIndex(), loop.getInductionVar()) &&
         std::any_of(op->getIterator(), loop.getBody()->end(), llvm::IsaPred<DotOp>);
}

/// A window's place must be known by the time that the other op's loop runs.
bool VectorLowering::isPrefetchedBy(WindowOpInterface window, Operation* op) {
  auto isReady = [&](Value operand) {
    Operation* maker = operand.getDefiningOp();
    return isTile(operand) || !maker || maker->getBlock() != op->getBlock() ||
           maker->isBeforeInBlock(op);
  };
  unsigned inner = innerAxis(window.getTileType().getShape());
  return op && op == busiestLoop(window) && matchPattern(window.getStrides()[inner], m_One()) &&
         llvm::all_of(window->getOperands(), isReady);
}

void VectorLowering::prefetchDuring(Operation* op, const Position& at) {
  // Only the first of its shape can be chosen, so a long block is not searched for each.
  for (Operation* earlier = op->getPrevNode(); earlier; earlier = earlier->getPrevNode())
    if (isTranscendental(earlier, shapeOf(op->getResult(0))))
      return;
  for (WindowOpInterface window : op->getBlock()->getOps<WindowOpInterface>())
    if (isPrefetchedBy(window, op))
      prefetchAhead(window, addressIn(window, at), at.width, /*wholeTile=*/true);
}

void VectorLowering::prefetchAtAccess(WindowOpInterface op, Value address, unsigned width) {
  if (!isPrefetchedBy(op, busiestLoop(op)))
    prefetchAhead(op, address, width, /*wholeTile=*/false);
}

void VectorLowering::prefetchAhead(WindowOpInterface op, Value address, unsigned width,
                                   bool wholeTile) {
  RankedTensorType type = op.getTileType();
  ArrayRef<int64_t> shape = type.getShape();
  unsigned inner = innerAxis(shape);
  int64_t rowBytes = shape[inner] * elementBytes(type);
  if (precedesDot(op) || listEntryOf(op) ||
      type.getNumElements() * elementBytes(type) < kAheadBytes / 8)
    return;
  Value distance = b.i64(kAheadBytes / elementBytes(type));
  if (type.getNumElements() > shape[inner]) {
    unsigned outer = innerAxis(shape.take_front(inner));
    int64_t rows = llvm::divideCeil(kAheadBytes, rowBytes);
    Value stride = scalar(op.getStrides()[outer]);
    distance = b.max(distance, b.mul(stride, rows));
    // That loop runs once all of this tile has been read.
    if (wholeTile && shape[outer] > rows)
      distance =
          b.max(distance, b.mul(stride, count(ExtentAnalysis::inside(op)[outer], shape[outer])));
  } else {
    // What follows one row, as of an embedding table, is not likely to be wanted.
    Value left = b.sub(scalar(op.getShape()[inner]), scalar(op.getIndex()[inner]));
    distance = b.select(b.less(distance, left), distance, b.i64(0));
  }
  address = b.advance(address, lowerType(type.getElementType()), distance);
  // A line that is in the cache cannot be streamed past it.
  if (Value streamed = isStreamed(op))
    address = b.select(streamed, arena, address);
  for (int64_t at = 0; at < width * elementBytes(type); at += kCacheLine)
    prefetch(b, b.advance(address, b.getI8Type(), b.i64(at)));
}

void VectorLowering::prefetchListedRow(LoadOp op) {
  GatherOp entry = listEntryOf(op);
  if (!entry)
    return;
  SetVector<Value> lists = argumentsBehind(entry.getBase());
  auto list = dyn_cast<BlockArgument>(lists.front());
  ValueRange layout = list ? layoutOfArgument(list) : ValueRange();
  if (lists.size() > 1 || layout.empty())
    return;
  RankedTensorType type = op.getType();

  // The look ahead may leave the loop's own part of the list, as for the next bag, but not the
  // tensor that holds it.
  Type entryType = entry.getType();
  Value end = scalar(lists.front());
  for (auto [size, stride] : llvm::zip(layout, layout.drop_front(layout.size() / 2)))
    end = b.advance(end, entryType, b.mul(b.add(scalar(size), -1), scalar(stride)));
  Value here = b.advance(scalar(entry.getBase()), entryType, scalar(entry.getOffsets()));
  Value later = b.advance(here, entryType, b.i64(kAheadEntries));
  Value isInside = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ule, later, end);
  b.when(b.bitAnd(scalar(entry.getMask()), isInside), [&] {
    Value ahead = b.load(entryType, later, elementBytes(entryType));
    Value row = b.mul(b.resize(ahead, b.getI64Type()), scalar(op.getStrides()[0]));
    Type element = lowerType(type.getElementType());
    Value start = b.advance(scalar(op.getBase()), element, b.add(row, scalar(op.getIndex()[1])));
    Value columns = count({{op.getIndex()[1], op.getShape()[1]}}, type.getDimSize(1));
    // With no loop or branch, either of which slows a lookup. A masked load waits for the lines of
    // its idle lanes too, so the row ends with its last vector. It need not begin a line, so that
    // end may be in one line more.
    Value last = b.bitOr(b.add(columns, -1), b.i64(widthFor(type.getShape()) - 1));
    int64_t bytes = std::min(type.getDimSize(1) * elementBytes(type), kListedRowBytes);
    for (int64_t at = 0; at < bytes + kCacheLine; at += kCacheLine)
      prefetch(b, b.advance(start, element, b.min(last, b.i64(at / elementBytes(type)))));
  });
}

/// Those since the last dot.
SmallVector<LoadOp> VectorLowering::loadsToPrefetch(DotOp dot) {
  SmallVector<LoadOp> loads;
  for (Operation* op = dot->getPrevNode(); op && !isa<DotOp>(op); op = op->getPrevNode())
    if (precedesDot(op))
      loads.push_back(cast<LoadOp>(op));
  return loads;
}

Value VectorLowering::nextCorner(LoadOp load) {
  auto loop = cast<scf::ForOp>(load->getParentOp());
  Value corner = scalar(load.getBase());
  for (auto [index, stride] : llvm::zip(load.getIndex(), load.getStrides())) {
    Value next = scalar(index);
    if (index == loop.getInductionVar())
      next = b.add(next, scalar(loop.getStep()));
    corner =
        b.advance(corner, lowerType(load.getType().getElementType()), b.mul(next, scalar(stride)));
  }
  return corner;
}

VectorLowering::Prefetcher VectorLowering::dripPrefetches(ArrayRef<LoadOp> loads, int64_t turns) {
  constexpr int64_t kMostLinesInTurn = 16;
  auto linesAcross = [](LoadOp load) -> int64_t {
    return llvm::divideCeil(shapeOf(load)[1] * elementBytes(load.getType()), kCacheLine);
  };
  auto suits = [&](LoadOp load) {
    int64_t lines = linesAcross(load) * shapeOf(load)[0];
    return turns <= lines && lines <= kMostLinesInTurn * turns;
  };
  if (loads.empty() || !llvm::all_of(loads, suits))
    return nullptr;
  Values corners = llvm::map_to_vector<4>(loads, [&](LoadOp load) { return nextCorner(load); });
  return [=, this, loads = SmallVector<LoadOp>(loads)](Value turn) {
    for (auto [each, corner] : llvm::zip(loads, corners)) {
      LoadOp load = each;
      int64_t across = linesAcross(load), lines = across * shapeOf(load)[0];
      Value first = b.mul(turn, lines / turns);
      Value rowBytes = b.mul(scalar(load.getStrides()[0]), elementBytes(load.getType()));
      for (int64_t more = 0; more < lines / turns; ++more) {
        Value line = b.add(first, more);
        prefetch(b,
                 offsetBy(corner, b.getI8Type(),
                          {b.shiftRight(line, llvm::Log2_64(across)), b.bitAnd(line, across - 1)},
                          {rowBytes, b.i64(kCacheLine)}));
      }
    }
  };
}

VectorLowering::Prefetcher VectorLowering::sharePrefetches(ArrayRef<LoadOp> loads, Value turns) {
  struct Share {
    Value corner, stride, rows;
    RankedTensorType type;
  };
  SmallVector<Share> shares;
  for (LoadOp load : loads) {
    Share& share = shares.emplace_back(
        Share{nextCorner(load), scalar(load.getStrides()[0]), Value(), load.getType()});
    Value divisor = b.resize(b.max(turns, b.i64(1)), b.getI32Type());
    Value rows = arith::DivUIOp::create(b, b.add(divisor, share.type.getDimSize(0) - 1), divisor);
    share.rows = b.resize(rows, b.getI64Type());
  }
  return [this, shares](Value turn) {
    for (const Share& share : shares) {
      Value first = b.mul(turn, share.rows);
      Value end = b.min(b.add(first, share.rows), b.i64(share.type.getDimSize(0)));
      Type element = lowerType(share.type.getElementType());
      b.loop(first, end, 1, [&](Value row) {
        Value start = b.advance(share.corner, element, b.mul(row, share.stride));
        int64_t line = kCacheLine / elementBytes(share.type);
        for (int64_t column = 0; column < share.type.getDimSize(1); column += line)
          prefetch(b, b.advance(start, element, b.i64(column)));
      });
    }
  };
}

void VectorLowering::prefetchAfterProduct(const Product& product, const Panel& panel, Value top,
                                          int64_t height) {
  if (!product.packed)
    return;
  DominanceInfo dominance;
  auto isKnown = [&](Value operand) {
    return isTile(operand) || dominance.properlyDominates(operand, product.op);
  };
  for (Operation* op = product.op; op; op = op->getNextNode()) {
    auto window = dyn_cast<WindowOpInterface>(op);
    if (!window || window.getTileType().getShape() != shapeOf(product.op->getResult(0)) ||
        !matchPattern(window.getStrides()[1], m_One()) || !llvm::all_of(op->getOperands(), isKnown))
      continue;
    int64_t line = kCacheLine / elementBytes(window.getTileType());
    for (int64_t row = 0; row < height; ++row)
      for (int64_t offset = 0; offset < panel.vectors * product.width; offset += line)
        prefetch(b, addressIn(window, {{b.add(top, row), b.add(panel.column, offset)}, 1}));
  }
}

VectorLowering::Prefetcher VectorLowering::prefetchNextPanel(const Product& product,
                                                             const Panel& panel, Value blocks) {
  if (!product.packed)
    return [](Value) {};
  auto [load, depthAxis, run, group, runStride] = *product.packed;
  // The same columns go on while the array has more depth, and then the next begin.
  Value first = b.mul(scalar(load.getIndex()[depthAxis]), group);
  Value further = b.add(panel.start, panel.most);
  Value goesOn = b.less(b.add(first, further), b.mul(scalar(load.getShape()[depthAxis]), group));
  Value k = b.select(goesOn, further, b.sub(b.i64(0), first));
  int64_t columns = panel.vectors * product.width;
  Value column = b.select(goesOn, panel.column, b.add(panel.column, std::max(columns, run)));
  Values runs;
  for (int64_t offset = 0; offset < columns; offset += run)
    runs.push_back(packedAddress(*product.packed, k, column, offset));

  // Two blocks are enough to cover it, so that 16 rows keep memory busy while they are multiplied.
  int64_t rowBytes = run * elementBytes(load.getType());
  int64_t lines = llvm::divideCeil(product.stepDepth() * rowBytes, kCacheLine);
  Value divisor = b.resize(b.max(blocks, b.i64(2)), b.getI32Type());
  Value pace = arith::DivUIOp::create(b, b.add(divisor, rowBytes - 1), divisor);
  pace = b.resize(pace, b.getI64Type());
  return [this, runs, lines, pace](Value covered) {
    for (Value start : runs)
      for (int64_t line = 0; line < lines; ++line)
        prefetch(b,
                 offsetBy(start, b.getI8Type(), {covered, b.i64(line)}, {pace, b.i64(kCacheLine)}));
  };
}

} // namespace mlir::tile
