// Makes every use of shared memory explicit, with a swizzle chosen for its writer and its readers.

#include "mlir/lib/Gpu/DotLayouts.h"
#include "mlir/lib/Gpu/SharedAccess.h"
#include "mlir/lib/Gpu/StageAtomics.h"
#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"
#include "serra/mlir/Passes.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::tile {
#define GEN_PASS_DEF_STAGESHARED
#include "serra/mlir/Passes.h.inc"

namespace {

Value allocate(Emitter& b, RankedTensorType tile, const LinearLayout& layout) {
  return AllocOp::create(b, SharedType::get(b.getContext(), 1, tile.dropEncoding(),
                                            LayoutAttr::get(b.getContext(), layout)));
}

/// What the readers of a buffer ask of its layout.
struct Readers {
  /// Of the threads that load from it.
  SmallVector<LinearLayout> layouts;
  /// Not 0 if warpgroups read it: the widest panels that all of them can.
  unsigned panelWidth = 0;

  /// Adds a dot, which takes `held` in registers, or else `adjacent` columns at a time.
  void add(DotShape shape, const LinearLayout& held, unsigned adjacent) {
    if (shape.unit == MmaUnit::Warpgroup)
      panelWidth = std::min(panelWidth ? panelWidth : kMaxPanelBytes / shape.bytes, adjacent);
    else
      layouts.push_back(held);
  }

  Value allocateFor(Emitter& b, RankedTensorType tile) const {
    return allocate(b, tile,
                    panelWidth ? panelLayout(tile, panelWidth)
                               : swizzledLayout(tile, layoutOf(tile), layouts));
  }
};

Value storeToShared(Emitter& b, Value tile, const Readers& readers) {
  Value buffer = readers.allocateFor(b, tileType(tile));
  SharedStoreOp::create(b, tile, buffer);
  return buffer;
}

/// An operand is stored before its transposition, which the dot undoes as it reads.
struct DotOperand {
  explicit DotOperand(Value operand) : tile(operand) {
    while (auto transpose = tile.getDefiningOp<TransposeOp>()) {
      transposed ^= transpose.getOrder()[0] == 1;
      tile = transpose.getSource();
    }
  }

  Value tile;
  bool transposed = false;
};

bool lhsStaysInRegisters(DotOp dot) {
  DotShape shape = DotShape::of(dot);
  return shape.unit != MmaUnit::Scalar &&
         layoutOf(dot.getLhs().getType()) == shape.lhsLayout(layoutOf(dot.getType()));
}

bool onlyFeedsDots(Value tile) {
  return llvm::all_of(tile.getUses(), [](OpOperand& use) {
    if (auto dot = dyn_cast<DotOp>(use.getOwner()))
      return use == dot.getRhsMutable() ||
             (use == dot.getLhsMutable() && !lhsStaysInRegisters(dot));
    return isa<TransposeOp>(use.getOwner()) && onlyFeedsDots(use.getOwner()->getResult(0));
  });
}

class Stager {
public:
  explicit Stager(func::FuncOp kernel) : kernel(kernel), indices(kernel) {}

  void stageDots() {
    SmallVector<DotOp> dots;
    llvm::MapVector<Value, Readers> readers;
    kernel.walk([&](DotOp dot) {
      dots.push_back(dot);
      DotShape shape = DotShape::of(dot);
      DotOperand lhs(dot.getLhs());
      DotOperand rhs(dot.getRhs());
      LinearLayout result = layoutOf(dot.getType());
      if (!lhsStaysInRegisters(dot))
        readers[lhs.tile].add(shape, shape.lhsLayout(result, lhs.transposed),
                              lhs.transposed ? kWarpgroupRows : shape.k);
      readers[rhs.tile].add(shape, shape.rhsLayout(result, rhs.transposed),
                            rhs.transposed ? shape.k : shape.warpgroupColumns(result));
    });
    DenseMap<Value, Value> buffers;
    for (auto& [tile, all] : readers)
      buffers[tile] = stage(tile, all);

    // Later dots first, since the buffers are found by tiles that may be earlier dots' results.
    for (DotOp dot : llvm::reverse(dots))
      replaceDot(dot, buffers);
    for (AsyncCopyOp copy : copies)
      waitBeforeFirstUse(copy);
  }

private:
  bool canCopyAsync(LoadOp load) {
    unsigned length = std::min(indices.accessLength(load), layoutOf(load.getType()).runLength());
    bool zeroFill =
        matchPattern(load.getFill(), m_Zero()) || matchPattern(load.getFill(), m_PosZeroFloat());
    // It may still be reading until the block that holds it ends.
    return zeroFill && length * elementBytes(load.getType()) >= kMinCopyBytes &&
           onlyFeedsDots(load) && !isWrittenIn(load->getParentOp(), load.getBase());
  }

  Value stage(Value tile, const Readers& readers) {
    Emitter b(tile.getLoc(), kernel.getContext());
    b.setInsertionPointAfterValue(tile);
    auto load = tile.getDefiningOp<LoadOp>();
    if (!load || !canCopyAsync(load))
      return storeToShared(b, tile, readers);
    RankedTensorType type = load.getType();
    Value buffer = readers.allocateFor(b, type);
    copies.push_back(AsyncCopyOp::create(b, load.getBase(), load.getIndex(), load.getShape(),
                                         load.getStrides(), buffer, b.i32(0), type));
    if (load->hasAttr(kRecoveredAttr))
      copies.back()->setAttr(kRecoveredAttr, b.getUnitAttr());
    AsyncCommitOp::create(b);
    return buffer;
  }

  static void eraseIfUnused(Value tile) {
    Operation* op = tile.getDefiningOp();
    if (!isa_and_present<TransposeOp, LoadOp>(op) || !tile.use_empty())
      return;
    Value source = op->getOperand(0);
    op->erase();
    eraseIfUnused(source);
  }

  static void replaceDot(DotOp dot, const DenseMap<Value, Value>& buffers) {
    Emitter b(dot);
    DotOperand lhs(dot.getLhs());
    DotOperand rhs(dot.getRhs());
    bool inRegisters = lhsStaysInRegisters(dot);
    Value stage = b.i32(0);
    dot.replaceAllUsesWith(MmaOp::create(b, dot.getType(), DotShape::of(dot).unit,
                                         inRegisters ? dot.getLhs() : buffers.lookup(lhs.tile),
                                         stage, buffers.lookup(rhs.tile), stage,
                                         dot.getAccumulator(), !inRegisters && lhs.transposed,
                                         rhs.transposed, /*async=*/false, dot.getFp8Attr())
                               .getResult());
    for (OpOperand* operand : {&dot.getLhsMutable(), &dot.getRhsMutable()}) {
      Value tile = operand->get();
      operand->drop();
      eraseIfUnused(tile);
    }
    dot.erase();
  }

  /// The wait stays in the copy's block, so that a copy made before a loop is awaited once.
  static void waitBeforeFirstUse(AsyncCopyOp copy) {
    Block* block = copy->getBlock();
    Operation* first = block->getTerminator();
    for (Operation* user : copy.getBuffer().getUsers())
      if (Operation* sibling = block->findAncestorOpInBlock(*user);
          user != copy && sibling->isBeforeInBlock(first))
        first = sibling;
    // Groups land in order, so those committed since need not have.
    auto between = llvm::make_range(std::next(copy->getIterator()), first->getIterator());
    unsigned later = llvm::count_if(between, llvm::IsaPred<AsyncCommitOp>) - 1;
    if (auto wait = dyn_cast<AsyncWaitOp>(first->getPrevNode())) {
      wait.getBuffersMutable().append(copy.getBuffer());
      wait.setPending(std::min(wait.getPending(), later));
      return;
    }
    Emitter b(first);
    AsyncWaitOp::create(b, copy.getBuffer(), later);
  }

  func::FuncOp kernel;
  IndexAnalysis indices;
  SmallVector<AsyncCopyOp> copies;
};

void stageConversion(ConvertLayoutOp op) {
  LinearLayout to = layoutOf(op.getType());
  if (layoutOf(op.getSource().getType()).hasSameThreads(to))
    return;
  Emitter b(op);
  Value buffer = storeToShared(b, op.getSource(), {{to}});
  op.replaceAllUsesWith(SharedLoadOp::create(b, op.getType(), buffer, Value()).getResult());
  op.erase();
}

/// Of the threads that hold copies of an element only one does the update, and tells the others.
void shareOldValues(AtomicOp op) {
  LinearLayout layout = layoutOf(op.getType());
  if (layout.copyMask() == 0 || op->use_empty())
    return;
  SmallVector<OpOperand*> uses(llvm::make_pointer_range(op->getUses()));
  Emitter b(op->getNextNode());
  b.setLoc(op.getLoc());
  Value shared = SharedLoadOp::create(b, op.getType(), storeToShared(b, op, {{layout}}), Value());
  for (OpOperand* use : uses)
    use->set(shared);
}

/// The thread that makes an ordered update speaks for all of the program's.
void orderThreads(AtomicOp op) {
  Emitter b(op);
  if (op.getRelease())
    BarrierOp::create(b);
  b.setInsertionPointAfter(op);
  // Sharing the old values takes a barrier anyway.
  if (op.getAcquire() && (layoutOf(op.getType()).copyMask() == 0 || op->use_empty()))
    BarrierOp::create(b);
}

template <class Op>
void giveScratchTile(Op op) {
  Emitter b(op);
  if (RankedTensorType tile = scratchTile(op))
    op.getScratchMutable().assign(allocate(b, tile, {bitsOf(tile.getNumElements() - 1)}));
}

template <class Op>
void giveScratch(Op op) {
  ScratchCells cells = ScratchCells::of(op, op.getAxis());
  if (cells.count == 0)
    return;
  Emitter b(op);
  int64_t bytes = llvm::PowerOf2Ceil(cells.count * cells.bytes * op.getNumResults());
  op.getScratchMutable().assign(
      allocate(b, RankedTensorType::get({bytes}, b.getI8Type()), {bitsOf(bytes - 1)}));
}

struct StageShared : impl::StageSharedBase<StageShared> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    Stager(kernel).stageDots();
    kernel.walk(stageConversion);
    kernel.walk(stageAtomic);
    kernel.walk([](Operation* op) {
      TypeSwitch<Operation*>(op).Case<FlipOp, SortOp, TakeOp, HistogramOp>(
          [](auto typed) { giveScratchTile(typed); });
    });
    kernel.walk(giveScratch<ReduceOp>);
    kernel.walk(giveScratch<ScanOp>);
  }
};

} // namespace

void stageAtomic(AtomicOp op) {
  orderThreads(op);
  shareOldValues(op);
}

} // namespace mlir::tile
