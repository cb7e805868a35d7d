// With S stages, a loop's copies run S - 1 trips ahead of the dots that read them:
//
//     copy trips 0 ... S - 2                    each gives a token, which the loop carries
//     for each trip i:
//       wait for the token of trip i
//       copy trip i + S - 1                     into the stage that trip i - 1 read
//       compute from stage i mod S
//
// One barrier after the wait then serves both hazards. A copy past the last trip is given an empty
// array, so it reads nothing and needs no branch.

#include "mlir/lib/Gpu/OperandCopies.h"
#include "mlir/lib/Gpu/PendingGroups.h"
#include "mlir/lib/Lowering/Emitter.h"
#include "mlir/lib/Transforms/PlanMemory.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"
#include "serra/mlir/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::tile {
#define GEN_PASS_DEF_PIPELINELOOPS
#include "serra/mlir/Passes.h.inc"

namespace {

using Copies = SmallVector<Operation*>;

/// The copies of a loop, or nothing unless they can all be pipelined.
std::optional<Copies> findCopies(scf::ForOp loop) {
  Copies copies;
  loop.walk([&](Operation* op) {
    if (copiedBuffer(op))
      copies.push_back(op);
  });
  Predictor predictor(loop);
  auto qualifies = [&](Operation* copy) {
    return cast<SharedType>(copiedBuffer(copy).getType()).getStages() == 1 &&
           predictor.canRunAhead(copy);
  };
  return llvm::all_of(copies, qualifies) ? std::optional(copies) : std::nullopt;
}

/// Makes a load or a copy read nothing unless its trip `exists`.
void guard(Operation* access, Value exists) {
  Emitter b(access);
  TypeSwitch<Operation*>(access)
      .Case<LoadOp, AsyncCopyOp>([&](auto window) {
        window.getShapeMutable()[0].set(b.select(exists, window.getShape()[0], b.i64(0)));
      })
      .Case<GatherOp, AsyncGatherOp>([&](auto gather) {
        Value mask = gather.getMask();
        Value all = isTile(mask) ? SplatOp::create(b, mask.getType(), exists) : exists;
        gather.getMaskMutable().set(b.bitAnd(mask, all));
      });
}

class Pipeliner {
public:
  Pipeliner(scf::ForOp loop, Copies copies, unsigned stages)
      : loop(loop), copies(std::move(copies)), stages(stages), b(loop) {}

  void run() {
    for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*loop.getBody())))
      if (isa<AsyncCommitOp, AsyncWaitOp>(op))
        op.erase();
    Values first = emitPrologue();
    awaited.append(buffers);
    Value stage = carry(first);
    Values tokens(loop.getRegionIterArgs().take_back(first.size()));

    b.setInsertionPointAfterValue(stage);
    AsyncWaitOp::create(b, tokens.front(), awaited);
    Value previous = b.select(b.isZero(stage), b.i32(stages - 1), b.add(stage, -1));
    tokens.push_back(emitCopies(loop.getInductionVar(), stages - 1, previous));
    for (auto [yielded, token] : llvm::zip(loop.getYieldedValuesMutable()->take_back(first.size()),
                                           llvm::drop_begin(tokens)))
      yielded.set(token);
    for (Operation* copy : copies)
      copy->erase();
    // What made the addresses of this trip's own copies is unused now.
    for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*loop.getBody())))
      if (isOpTriviallyDead(&op) && (isa<GatherOp>(op) || llvm::any_of(op.getResults(), isTile)))
        op.erase();
    loop.walk([&](SharedLoadOp load) {
      if (llvm::is_contained(buffers, load.getBuffer()))
        load.getStageMutable().assign(stage);
    });
    loop.walk([&](MmaOp mma) {
      if (llvm::is_contained(buffers, mma.getLhs()))
        mma.getLhsStageMutable().assign(stage);
      if (llvm::is_contained(buffers, mma.getRhs()))
        mma.getRhsStageMutable().assign(stage);
    });

    // The empty copies still write zeros, which must land before their bytes are reused.
    b.setInsertionPointAfter(loop);
    AsyncWaitOp::create(b, loop.getResults().back(), awaited);
  }

private:
  /// The counter of a later trip, and whether the loop makes that trip.
  std::pair<Value, Value> ahead(Value counter, unsigned trips) {
    Value lead = b.mul(loop.getStep(), trips), end = loop.getUpperBound();
    if (isFarFromOverflow(loop) || !counter.getType().isInteger(64)) {
      // Saying that it does not overflow spares the copies their lower bounds.
      Value later = b.createOrFold<arith::AddIOp>(counter, lead, arith::IntegerOverflowFlags::nsw);
      return {later, b.less(later, end)};
    }
    Emitter before(loop);
    for (unsigned trip = 0; trip < trips; ++trip)
      end = before.stepBack(end, loop.getStep());
    Value later = b.add(counter, lead);
    return {later, b.less(counter, end)};
  }

  /// Gives the token of each trip that it copies.
  Values emitPrologue() {
    // What the loop keeps is copied earlier, so the loop's own waits can stand in for its wait.
    if (auto wait = dyn_cast_if_present<AsyncWaitOp>(loop->getPrevNode())) {
      awaited = wait.getBuffers();
      wait.erase();
    }
    for (Operation* copy : copies) {
      auto one = cast<SharedType>(copiedBuffer(copy).getType());
      Operation* old = copiedBuffer(copy).getDefiningOp();
      b.setLoc(old->getLoc());
      buffers.push_back(AllocOp::create(b, stages, one.getTile(), one.getLayout().getValue()));
      old->replaceAllUsesWith(ValueRange(buffers.back()));
      old->erase();
    }
    Values tokens;
    for (unsigned trip = 0; trip + 1 < stages; ++trip)
      tokens.push_back(emitCopies(loop.getLowerBound(), trip, b.i32(trip)));
    return tokens;
  }

  /// Makes the loop carry a counter of stages, which it gives, and then the tokens as they are.
  Value carry(Values tokens) {
    IRRewriter rewriter(b.getContext());
    auto advance = [&](OpBuilder& builder, Location loc, ArrayRef<BlockArgument> carried) {
      Emitter inside(loc, builder);
      Value next = inside.add(carried.front(), 1);
      SmallVector<Value> yielded(carried);
      yielded.front() = inside.select(inside.less(next, inside.i32(stages)), next, inside.i32(0));
      return yielded;
    };
    tokens.insert(tokens.begin(), b.i32(0));
    loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(rewriter, tokens, false, advance));
    return loop.getRegionIterArgs().take_back(tokens.size()).front();
  }

  Value predict(Value value, IRMapping& trip, Value exists) {
    if (trip.contains(value) || loop.isDefinedOutsideOfLoop(value))
      return trip.lookupOrDefault(value);
    for (Value operand : value.getDefiningOp()->getOperands())
      predict(operand, trip, exists);
    guard(b.clone(*value.getDefiningOp(), trip), exists);
    return trip.lookup(value);
  }

  Value emitCopies(Value counter, unsigned trips, Value stage) {
    auto [later, exists] = ahead(counter, trips);
    IRMapping trip;
    trip.map(loop.getInductionVar(), later);
    Copies made;
    for (Operation* original : copies) {
      b.setLoc(original->getLoc());
      for (Value operand : original->getOperands())
        predict(operand, trip, exists);
      made.push_back(b.clone(*original, trip));
      guard(made.back(), exists);
    }
    // They stay together, so that one branch can spare them all their bounds.
    for (Operation* copy : made) {
      copy->moveBefore(b.getBlock(), b.getInsertionPoint());
      copy->getOpOperands().back().set(stage);
    }
    return AsyncCommitOp::create(b);
  }

  scf::ForOp loop;
  Copies copies;
  unsigned stages;
  Emitter b;
  Values buffers;
  Values awaited;
};

struct PipelineLoops : impl::PipelineLoopsBase<PipelineLoops> {
  using Base::Base;

  void runOnOperation() override {
    // Take the deepest pipeline that fits in shared memory, with every operand if one fits.
    for (bool withSources : {true, false})
      for (unsigned depth = stages; depth >= 2; --depth) {
        OwningOpRef<func::FuncOp> trial = getOperation().clone();
        if (!pipeline(*trial, depth, withSources))
          return markAllAnalysesPreserved();
        if (limit == 0 || planMemory(*trial).bytes <= limit)
          return getOperation().getBody().takeBody(trial->getBody());
      }
  }

  /// Gives whether there was a loop to pipeline.
  static bool pipeline(func::FuncOp kernel, unsigned depth, bool withSources) {
    SmallVector<scf::ForOp> loops;
    kernel.walk([&](scf::ForOp loop) { loops.push_back(loop); });
    bool changed = false;
    // Inner loops come first, and leave the loops around them with copies of several stages.
    for (scf::ForOp loop : loops) {
      if (!hasOnlyLocalTokens(loop) || !findCopies(loop))
        continue;
      if (withSources && !loop.getOps<MmaOp>().empty() && !loop->getParentOfType<PartitionsOp>()) {
        IndexAnalysis indices(kernel);
        copyOperandSources(loop, indices);
      }
      if (Copies copies = *findCopies(loop); !copies.empty()) {
        Pipeliner(loop, copies, depth).run();
        changed = true;
      }
    }
    return changed;
  }
};

} // namespace
} // namespace mlir::tile
