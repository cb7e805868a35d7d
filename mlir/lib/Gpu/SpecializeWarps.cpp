// Gives a kernel's copies to a warpgroup of their own, which loads by TMA:
//
//                                   producer                  consumers
//     find the segment              find the segment          find the segment
//                                   describe its matrix
//     for each trip:          =>    for each trip:            for each trip:
//       copy a tile; wait             send a tile               receive a tile
//       multiply                                                multiply; release the tile
//
// The producer repeats the scalar code that its copies depend on, so it runs ahead, even into the
// next program. A tensor map has the bounds of the kernel's own view, so a neighbouring segment is
// never read. A kernel that does not qualify keeps its cp.async copies.

#include "mlir/lib/Gpu/OperandCopies.h"
#include "mlir/lib/Gpu/Partitions.h"
#include "mlir/lib/Gpu/ScalarSlice.h"
#include "mlir/lib/Gpu/SharedAccess.h"
#include "mlir/lib/Transforms/PlanMemory.h"
#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"
#include "serra/mlir/Passes.h"

namespace mlir::tile {
#define GEN_PASS_DEF_SPECIALIZEWARPS
#include "serra/mlir/Passes.h.inc"

namespace {

template <class Op>
SmallVector<Op> collect(Operation* root) {
  SmallVector<Op> found;
  root->walk([&](Op op) { found.push_back(op); });
  return found;
}

/// A copy, and the span of its block over which its buffer is read.
struct Transfer {
  explicit Transfer(AsyncCopyOp op) : copy(op) {
    for (Operation* user : copy.getBuffer().getUsers()) {
      auto isRead = [](const MemoryAccess& access) { return !access.writes && access.isShared(); };
      if (llvm::none_of(accessesOf(user), isRead))
        continue;
      readers.push_back(user);
      Operation* sibling = copy->getBlock()->findAncestorOpInBlock(*user);
      first = first && first->isBeforeInBlock(sibling) ? first : sibling;
      last = last && sibling->isBeforeInBlock(last) ? last : sibling;
    }
    loop = copy->getParentOfType<LoopLikeOpInterface>();
    auto isDirect = [&](AsyncCopyOp other) {
      return other->getParentOfType<LoopLikeOpInterface>() == loop;
    };
    if (loop && !llvm::all_of(collect<AsyncCopyOp>(loop), isDirect))
      loop = {};
  }

  /// What its tensor map holds.
  Values matrix() {
    return {copy.getBase(), copy.getShape()[0], copy.getShape()[1], copy.getStrides()[0]};
  }

  bool suitsTma(IndexAnalysis& indices) {
    auto isWarpgroup = [](Operation* reader) {
      return isa<MmaOp>(reader) && cast<MmaOp>(reader).getUnit() == MmaUnit::Warpgroup;
    };
    // Writing a tensor map takes longer than a trip does.
    auto isInvariant = [&](Value value) { return !loop || loop.isDefinedOutsideOfLoop(value); };
    if (readers.empty() || !llvm::all_of(readers, isWarpgroup) ||
        elementBytes(copy.getTileType()) != 2 || !panelWidth(copy.getBuffer().getType()) ||
        !llvm::all_of(matrix(), isInvariant) ||
        indices.accessLength(copy) * elementBytes(copy.getTileType()) != kMaxAccessBytes)
      return false;
    // A program that ended with a tile in hand would never release it.
    return llvm::all_of(llvm::make_range(copy->getIterator(), std::next(last->getIterator())),
                        [](Operation& op) { return collect<ExitIfOp>(&op).empty(); });
  }

  AsyncCopyOp copy;
  SmallVector<Operation*> readers;
  Operation *first = nullptr, *last = nullptr;
  /// The loop whose trips it feeds. It is null for a tile that stays while an inner loop runs.
  LoopLikeOpInterface loop;
};

/// Whether a copy may run after `exit` has let the program go on.
bool precedes(ExitIfOp exit, AsyncCopyOp copy) {
  for (Operation* outer = exit; !isa<func::FuncOp>(outer); outer = outer->getParentOp()) {
    Operation* sibling = outer->getBlock()->findAncestorOpInBlock(*copy);
    if (sibling &&
        (outer->isBeforeInBlock(sibling) || (outer == sibling && isa<LoopLikeOpInterface>(outer))))
      return true;
  }
  return false;
}

class Specializer {
public:
  explicit Specializer(func::FuncOp kernel) : kernel(kernel), slice(kernel) {}

  LogicalResult analyze() {
    for (AsyncCopyOp copy : collect<AsyncCopyOp>(kernel))
      transfers.emplace_back(copy);
    // ptxas will not change the registers of a kernel that makes calls.
    if (llvm::all_of(transfers, [](const Transfer& transfer) { return !transfer.loop; }) ||
        !collect<PrintOp>(kernel).empty() ||
        !llvm::all_of(collect<AssertOp>(kernel), [](AssertOp op) { return op.getPromise(); }))
      return failure();
    IndexAnalysis indices(kernel);
    for (Transfer& transfer : transfers) {
      Values operands = transfer.matrix();
      llvm::append_range(operands, transfer.copy.getIndex());
      if (!transfer.suitsTma(indices) || isWrittenIn(kernel, transfer.copy.getBase()) ||
          failed(slice.add(transfer.copy, operands)))
        return failure();
    }
    for (ExitIfOp exit : collect<ExitIfOp>(kernel))
      if (llvm::any_of(transfers, [&](Transfer& each) { return precedes(exit, each.copy); }) &&
          failed(slice.add(exit, exit.getCondition())))
        return failure();
    return success();
  }

  void rewrite(unsigned stages) {
    Block& entry = kernel.front();
    Operation* start = &entry.front();
    Emitter b(start);
    Values channels;
    for (Transfer& transfer : transfers) {
      Operation* old = transfer.copy.getBuffer().getDefiningOp();
      SharedType one = transfer.copy.getBuffer().getType();
      b.setLoc(old->getLoc());
      channels.push_back(
          AllocOp::create(b, SharedType::get(b.getContext(), transfer.loop ? stages : 1,
                                             one.getTile(), one.getLayout())));
      old->replaceAllUsesWith(ValueRange(channels.back()));
    }
    b.setLoc(kernel.getLoc());
    int64_t bytes = llvm::PowerOf2Ceil((channels.size() + 1) * kControlBytes);
    Value control = AllocOp::create(
        b, SharedType::get(b.getContext(), 1, RankedTensorType::get({bytes}, b.getI8Type()),
                           LayoutAttr::get(b.getContext(), LinearLayout{bitsOf(bytes - 1)})));
    auto partitions = PartitionsOp::create(b, channels, control);
    Block* consumers = b.createBlock(&partitions.getConsumers());
    consumers->getOperations().splice(consumers->end(), entry.getOperations(), start->getIterator(),
                                      entry.getTerminator()->getIterator());
    EndOp::create(b);

    b.createBlock(&partitions.getProducer());
    writeProducer(*consumers, b);
    for (Transfer& transfer : transfers)
      receive(transfer);
    consumers->walk([](Operation* op) {
      if (startsCopies(op) || isa<AsyncWaitOp>(op) || (isa<AllocOp>(op) && op->use_empty()))
        op->erase();
    });
  }

private:
  void writeProducer(Block& program, Emitter& b) {
    IRMapping copies;
    slice.copy(program, b, copies, [&](Operation* root) {
      auto copy = dyn_cast<AsyncCopyOp>(root);
      if (!copy)
        return void(b.clone(*root, copies));
      auto own = [&](Value value) { return copies.lookupOrDefault(value); };
      Operation* outermost =
          SendOp::create(b, own(copy.getIndex()[0]), own(copy.getIndex()[1]), copy.getBuffer());
      Values matrix = llvm::map_to_vector<4>(
          llvm::find_if(transfers, [&](Transfer& each) { return each.copy == copy; })->matrix(),
          own);
      for (auto loop = outermost->getParentOfType<LoopLikeOpInterface>();
           loop && llvm::all_of(matrix, [&](Value v) { return loop.isDefinedOutsideOfLoop(v); });
           loop = loop->getParentOfType<LoopLikeOpInterface>())
        outermost = loop;
      OpBuilder before(outermost);
      TensorMapOp::create(before, copy.getLoc(), matrix[0], matrix[1], matrix[2], matrix[3],
                          copy.getBuffer());
    });
    EndOp::create(b);
  }

  static void receive(Transfer& transfer) {
    Value channel = transfer.copy.getBuffer();
    Emitter b(transfer.first);
    b.setLoc(transfer.copy.getLoc());
    Value stage = ReceiveOp::create(b, b.getI32Type(), channel);
    for (Operation* reader : transfer.readers) {
      auto product = cast<MmaOp>(reader);
      if (product.getLhs() == channel)
        product.getLhsStageMutable().assign(stage);
      if (product.getRhs() == channel)
        product.getRhsStageMutable().assign(stage);
    }
    b.setInsertionPointAfter(transfer.last);
    ReleaseOp::create(b, channel, stage);
  }

  func::FuncOp kernel;
  ScalarSlice slice;
  SmallVector<Transfer> transfers;
};

struct SpecializeWarps : impl::SpecializeWarpsBase<SpecializeWarps> {
  using Base::Base;

  void runOnOperation() override {
    // Fewer warps leave room for several programs, which already hide each other's loads.
    if (!getOperation()->hasAttr(kWarpgroupsAttr) || numWarps(getOperation()) != kConsumerWarps)
      return markAllAnalysesPreserved();
    // TMA cannot gather or dequantise, and the consumers would wait for each such load.
    IndexAnalysis indices(getOperation());
    auto needsCopies = [&](scf::ForOp loop) {
      return operandSources(loop, indices).empty() ? WalkResult::advance()
                                                   : WalkResult::interrupt();
    };
    if (getOperation().walk(needsCopies).wasInterrupted())
      return markAllAnalysesPreserved();
    // Take the deepest pipeline that fits in shared memory.
    for (unsigned depth = stages; depth >= 2; --depth) {
      OwningOpRef<func::FuncOp> trial = getOperation().clone();
      Specializer specializer(*trial);
      if (failed(specializer.analyze()))
        break;
      specializer.rewrite(depth);
      if (limit == 0 || planMemory(*trial).bytes <= limit)
        return getOperation().getBody().takeBody(trial->getBody());
    }
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace mlir::tile
