// Makes every use of shared memory explicit, with a swizzle chosen for its writer and its readers.

#include "mlir/lib/Gpu/DotLayouts.h"
#include "mlir/lib/Gpu/SharedAccess.h"
#include "mlir/lib/Gpu/StageAtomics.h"
#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"
#include "serra/mlir/Passes.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::tile {
#define GEN_PASS_DEF_STAGESHARED
#include "serra/mlir/Passes.h.inc"

namespace {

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
    return AllocOp::create(b, 1, tile,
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
    for (auto [copy, token] : copies)
      waitBeforeFirstUse(copy, token);
  }

private:
  bool canCopyAsync(LoadOp load) {
    unsigned length = std::min(indices.accessLength(load), layoutOf(load.getType()).runLength());
    // It may still be reading until the block that holds it ends.
    return hasZeroBits(load.getFill()) && length * elementBytes(load.getType()) >= kMinCopyBytes &&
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
    auto copy = AsyncCopyOp::create(b, load.getBase(), load.getIndex(), load.getShape(),
                                    load.getStrides(), buffer, b.i32(0), type);
    if (load->hasAttr(kRecoveredAttr))
      copy->setAttr(kRecoveredAttr, b.getUnitAttr());
    copies.emplace_back(copy, AsyncCommitOp::create(b));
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
  static void waitBeforeFirstUse(AsyncCopyOp copy, Value token) {
    Block* block = copy->getBlock();
    Operation* first = block->getTerminator();
    for (Operation* user : copy.getBuffer().getUsers())
      if (Operation* sibling = block->findAncestorOpInBlock(*user);
          user != copy && sibling->isBeforeInBlock(first))
        first = sibling;
    if (auto wait = dyn_cast<AsyncWaitOp>(first->getPrevNode())) {
      wait.getBuffersMutable().append(copy.getBuffer());
      wait.getTokensMutable().append(token);
      return;
    }
    Emitter b(first);
    AsyncWaitOp::create(b, token, copy.getBuffer());
  }

  func::FuncOp kernel;
  IndexAnalysis indices;
  SmallVector<std::pair<AsyncCopyOp, Value>> copies;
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

template <class Op>
void giveScratchTile(Op op) {
  Emitter b(op);
  if (RankedTensorType tile = scratchTile(op))
    op.getScratchMutable().assign(AllocOp::create(b, 1, tile, rowMajorLayout(tile)));
}

template <class Op>
void giveScratch(Op op) {
  ScratchCells cells = ScratchCells::of(op, op.getAxis());
  if (cells.count == 0)
    return;
  Emitter b(op);
  int64_t bytes = llvm::PowerOf2Ceil(cells.count * cells.bytes * op.getNumResults());
  auto type = RankedTensorType::get({bytes}, b.getI8Type());
  op.getScratchMutable().assign(AllocOp::create(b, 1, type, rowMajorLayout(type)));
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

} // namespace mlir::tile
