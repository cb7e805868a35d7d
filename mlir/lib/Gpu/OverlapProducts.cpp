// A warpgroup's product runs while its threads go on. This pass gives them something to do:
//
//     wait for this trip            wait for this trip
//     barrier                       barrier
//     copy a later trip             s = mma async ...
//     s = mma ...            =>     u = mma async ...
//     u = mma ...                   copy a later trip
//     p = exp(s)                    p = exp(wait s, pending 1)
//     e = p * u                     e = p * (wait u, pending 0)
//
// Barriers were placed as if a product finished at once, so none may outlast the next barrier,
// unless it reads only channels, which have barriers of their own.

#include "mlir/lib/Gpu/Partitions.h"
#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Analysis/Effects.h"
#include "serra/mlir/Passes.h"

#include <deque>

namespace mlir::tile {
#define GEN_PASS_DEF_OVERLAPPRODUCTS
#include "serra/mlir/Passes.h.inc"

namespace {

MmaOp asWarpgroupProduct(Operation* op) {
  auto mma = dyn_cast<MmaOp>(op);
  return mma && mma.getUnit() == MmaUnit::Warpgroup && !mma.getAsync() ? mma : MmaOp();
}

/// Whether all that `op` accesses is in buffers that a producer fills.
bool onlyReadsChannels(Operation* op) {
  auto partitions = op->getParentOfType<PartitionsOp>();
  return partitions && llvm::all_of(accessesOf(op), [&](const MemoryAccess& access) {
           return access.isShared() && !partitions->isAncestor(access.memory.getDefiningOp());
         });
}

/// Whether `product` cannot run on through `op`. Only a branch that just computes can be crossed.
bool ends(Operation* op, MmaOp product) {
  if (isa<RegionBranchOpInterface>(op))
    return isa<LoopLikeOpInterface>(op) || !isMemoryEffectFree(op);
  if (synchronizes(op))
    return !onlyReadsChannels(product);
  return isOpaque(op) || op->hasTrait<OpTrait::IsTerminator>();
}

/// Moves a barrier up to the latest product that runs on through it, where the threads would wait
/// anyway.
void meetUnderProduct(BarrierOp barrier) {
  for (Operation* op = barrier->getPrevNode(); op; op = op->getPrevNode()) {
    if (asWarpgroupProduct(op) && onlyReadsChannels(op))
      return barrier->moveAfter(op);
    if (!isMemoryEffectFree(op) && !(isa<AllocOp, SharedLoadOp>(op) && onlyReadsChannels(op)))
      return;
  }
}

/// Moves the copies that a product follows to after it. It cannot read what they write, since no
/// wait lies between.
void startBeforeCopies(MmaOp product) {
  for (Operation* op = product->getPrevNode(); op;) {
    Operation* earlier = op->getPrevNode();
    if (startsCopies(op))
      op->moveAfter(product);
    else if (!isPure(op) ||
             (op->getNumResults() == 1 && isTile(op->getResult(0)) && !isa<arith::ConstantOp>(op)))
      return;
    op = earlier;
  }
}

/// The ops that make `tile` of one passenger, last first, if nothing else uses them.
SmallVector<Operation*> pathToPassenger(Value tile) {
  SmallVector<Operation*> path;
  for (; tile.hasOneUse() && tile.getDefiningOp(); tile = path.back()->getOperand(0)) {
    Operation* op = path.emplace_back(tile.getDefiningOp());
    if (isPassenger(op))
      return path;
    if (!isPure(op) || op->getNumOperands() == 0 || op->getNumRegions() > 0)
      break;
  }
  return {};
}

/// Reads a passenger just before it is used. Read while a product runs, all of it would sit in
/// registers, of which the product leaves few.
void readLate(Operation* user) {
  for (Value operand : user->getOperands()) {
    SmallVector<Operation*> path = pathToPassenger(operand);
    if (!path.empty() && path.back()->getBlock() == user->getBlock() &&
        std::none_of(path.back()->getIterator(), user->getIterator(), llvm::IsaPred<ReleaseOp>))
      for (Operation* op : llvm::reverse(path))
        op->moveBefore(user);
  }
}

class Scheduler {
public:
  void run(Block& block) {
    for (Operation& op : llvm::make_early_inc_range(block)) {
      awaitWhatIsNeeded(&op);
      readLate(&op);
      if (MmaOp product = asWarpgroupProduct(&op)) {
        product.setAsync(true);
        running.push_back({product});
      } else if (auto release = dyn_cast<ReleaseOp>(op)) {
        defer(release);
      }
    }
  }

private:
  struct Running {
    MmaOp product;
    /// Of the stages that it is the last to read.
    SmallVector<ReleaseOp, 2> releases = {};
  };

  void defer(ReleaseOp release) {
    for (Running& reader : llvm::reverse(running))
      if (llvm::is_contained(reader.product->getOperands(), release.getChannel()))
        return reader.releases.push_back(release);
  }

  /// Products finish in order, so waiting for one ends those before it too.
  void awaitWhatIsNeeded(Operation* op) {
    auto isNeeded = [&](const Running& each) {
      return ends(op, each.product) || llvm::any_of(each.product->getUsers(), [&](Operation* user) {
               return op->isAncestor(user);
             });
    };
    while (llvm::any_of(running, isNeeded)) {
      Running first = running.front();
      running.pop_front();
      Emitter b(op);
      b.setLoc(first.product.getLoc());
      Value token = first.product;
      auto wait = MmaWaitOp::create(b, token.getType(), token, running.size());
      token.replaceAllUsesExcept(wait.getResult(0), wait);
      for (ReleaseOp release : first.releases)
        release->moveBefore(op);
    }
  }

  std::deque<Running> running;
};

struct OverlapProducts : impl::OverlapProductsBase<OverlapProducts> {
  void runOnOperation() override {
    SmallVector<MmaOp> products;
    getOperation().walk([&](MmaOp op) {
      if (asWarpgroupProduct(op))
        products.push_back(op);
    });
    if (products.empty())
      return markAllAnalysesPreserved();
    llvm::for_each(products, startBeforeCopies);
    getOperation().walk(meetUnderProduct);
    getOperation().walk([](Block* block) { Scheduler().run(*block); });
  }
};

} // namespace
} // namespace mlir::tile
