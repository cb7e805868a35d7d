// Orders the trips of a consumers' loop so that the tensor cores always have a product to run.
//
// A head is a product that needs nothing from the trip but its tiles. A tail is one whose sums only
// the next trip needs. A loop of tails alone leaves each trip's running while the next trip's
// start. A loop with both starts the next trip's heads before this trip's tails, and works on their
// results while the tails run:
//
//     for each trip i:              s = head(0)
//       s = head(i)                 loop:
//       p = softmax(s)        =>      p = softmax(s)         tail(i - 1) is still running
//       o = tail(p, o)                wait for o, and leave if i is the last trip
//                                     start head(i + 1) and tail(p, o); wait for s
//                                   o = tail(p, o)
//
// The exit keeps ptxas from hoisting the wait above the softmax. If that schedule would need too
// many registers, the heads only move to the start of the trip, and the tails to its end. In both,
// the two warpgroups take turns to start their products, so that one's softmax meets the other's
// products.

#include "mlir/lib/Gpu/Partitions.h"
#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Analysis/Effects.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"
#include "serra/mlir/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::tile {
#define GEN_PASS_DEF_SCHEDULELOOPS
#include "serra/mlir/Passes.h.inc"

namespace {

/// What a trip needs beside its tiles, for addresses, counters and values on their way.
constexpr unsigned kSpareRegisters = 40;
/// A channel whose stage is held into the next trip needs a third to be loading meanwhile.
constexpr unsigned kStagesToHold = 3;

unsigned registersOf(Value value) {
  return isTile(value) ? layoutOf(value.getType()).numSlots() * elementBytes(value.getType()) / 4
                       : 0;
}

/// Whether `op` may change places with a product.
bool isMovable(Operation* op) {
  auto check = [](Operation* inner) {
    auto isGlobalRead = [](const MemoryAccess& a) { return !a.writes && !a.isShared(); };
    bool stays = isa<LoopLikeOpInterface>(inner) || isOpaque(inner) ||
                 llvm::any_of(inner->getOperandTypes(), llvm::IsaPred<SharedType>) ||
                 !llvm::all_of(accessesOf(inner), isGlobalRead);
    return stays ? WalkResult::interrupt() : WalkResult::advance();
  };
  return !op->walk(check).wasInterrupted();
}

void forEachOperand(Operation* op, function_ref<void(Value)> visit) {
  op->walk([&](Operation* inner) { llvm::for_each(inner->getOperands(), visit); });
}

class LoopScheduler {
public:
  explicit LoopScheduler(scf::ForOp loop) : loop(loop), b(loop) {}

  void run() {
    if (failed(classify()))
      return;
    if (canKeepRunning())
      keepRunning();
    else if (canRotate())
      rotate();
    else
      group();
  }

private:
  bool isInvariant(Value value) { return loop.isDefinedOutsideOfLoop(value); }
  static bool reads(ArrayRef<MmaOp> products, ReceiveOp tile) {
    return llvm::any_of(products, [&](MmaOp product) {
      return llvm::is_contained(product->getOperands(), tile.getStage());
    });
  }
  /// Whether a tile is needed from the start of a trip, and until its end.
  bool opens(ReceiveOp tile) const { return reads(heads, tile) || hasPassengers(tile); }
  bool closes(ReceiveOp tile) const { return reads(tails, tile) || hasPassengers(tile); }
  static bool hasPassengers(ReceiveOp tile) { return llvm::any_of(tile->getUsers(), isPassenger); }
  /// The variable that takes a tail's sums to the next trip.
  Value sumsOf(MmaOp tail) { return loop.getRegionIterArg(tail->use_begin()->getOperandNumber()); }

  LogicalResult classify() {
    for (Operation& op : llvm::make_early_inc_range(loop.getBody()->without_terminator())) {
      if (op.hasTrait<OpTrait::ConstantLike>()) {
        op.moveBefore(loop);
      } else if (auto tile = dyn_cast<ReceiveOp>(op)) {
        tiles.push_back(tile);
      } else if (auto release = dyn_cast<ReleaseOp>(op)) {
        releases.push_back(release);
      } else if (auto mma = dyn_cast<MmaOp>(op); mma && mma.getUnit() == MmaUnit::Warpgroup) {
        if (op.hasOneUse() && *op.user_begin() == loop.getBody()->getTerminator())
          tails.push_back(mma);
        else if (isInvariant(mma.getLhs()) && isInvariant(mma.getAccumulator()))
          heads.push_back(mma);
        else
          return failure();
      } else if (isMovable(&op) || isPassenger(&op)) {
        others.push_back(&op);
      } else {
        return failure();
      }
    }
    return success(!tails.empty());
  }

  bool canKeepRunning() {
    return heads.empty() &&
           llvm::all_of(tails,
                        [&](MmaOp tail) {
                          return isInvariant(tail.getLhs()) &&
                                 tail.getAccumulator() == sumsOf(tail) && sumsOf(tail).hasOneUse();
                        }) &&
           llvm::all_of(tiles, canHold);
  }

  static bool canHold(ReceiveOp tile) {
    return tile.getChannel().getType().getStages() >= kStagesToHold;
  }

  void keepRunning() {
    for (MmaOp tail : tails)
      tail.setAsync(true);
    for (ReleaseOp release : releases)
      release.erase();
    unsigned first = loop.getNumResults();
    auto holdStages = [&](OpBuilder&, Location, ArrayRef<BlockArgument>) {
      return llvm::map_to_vector(tiles, [](ReceiveOp tile) -> Value { return tile.getStage(); });
    };
    IRRewriter rewriter(b.getContext());
    Values none(tiles.size(), b.i32(-1));
    loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(rewriter, none, false, holdStages));
    b.setInsertionPoint(loop.getBody()->getTerminator());
    await({}, tails.size());
    release(tiles, ValueRange(loop.getRegionIterArgs()).drop_front(first));

    b.setInsertionPointAfter(loop);
    Values sums;
    for (MmaOp tail : tails)
      sums.push_back(loop.getResult(tail->use_begin()->getOperandNumber()));
    MmaWaitOp wait = await(sums, 0);
    for (auto [token, result] : llvm::zip(sums, wait.getResults()))
      token.replaceAllUsesExcept(result, wait);
    release(tiles, loop.getResults().drop_front(first));
  }

  void group() {
    auto isTileWork = [](Operation* op) { return llvm::any_of(op->getResults(), isTile); };
    if (llvm::none_of(others, isTileWork))
      return;
    auto gather = [&](ArrayRef<MmaOp> products, Operation* before, bool areHeads) {
      b.setInsertionPoint(before);
      for (ReceiveOp tile : tiles)
        if (opens(tile) == areHeads)
          tile->moveBefore(before);
      if (products.empty())
        return;
      TakeTurnOp::create(b);
      for (MmaOp product : products)
        product->moveBefore(before);
      PassTurnOp::create(b);
      for (ReleaseOp release : releases)
        if (closes(release.getStage().getDefiningOp<ReceiveOp>()) != areHeads)
          release->moveBefore(before);
    };
    // Loads go first of all, so that the wait for a turn hides their latency.
    DenseSet<Value> later;
    Operation* start = nullptr;
    for (Operation* op : others) {
      bool isReady = accessedPointer(op) || !isTileWork(op);
      forEachOperand(op, [&](Value operand) {
        isReady &= !later.contains(operand) && (!isTile(operand) || isInvariant(operand));
      });
      if (!isReady) {
        later.insert_range(op->getResults());
        start = start ? start : op;
      } else if (start) {
        op->moveBefore(start);
      }
    }
    Operation* end = loop.getBody()->getTerminator();
    gather(heads, start ? start : end, true);
    gather(tails, end, false);
  }

  /// The op that rounds a tail's left operand into the registers that the product reads.
  static Operation* roundingOf(MmaOp tail) {
    Value lhs = tail.getLhs();
    while (auto convert = lhs.getDefiningOp<ConvertLayoutOp>())
      lhs = convert.getSource();
    return lhs.getDefiningOp<arith::TruncFOp>();
  }

  bool canRotate() {
    unsigned registers = kSpareRegisters;
    for (Value carried : loop.getRegionIterArgs())
      registers += registersOf(carried);
    // ptxas starts loads as early as it can.
    for (Operation* op : others)
      registers += accessedPointer(op) || isPassenger(op) ? registersOf(op->getResult(0)) : 0;
    for (MmaOp head : heads)
      registers += registersOf(head) + registersOf(head.getLhs());
    for (MmaOp tail : tails) {
      registers += registersOf(tail.getLhs());
      if (!isInvariant(tail.getLhs()) && !roundingOf(tail))
        return false;
    }
    return !heads.empty() &&
           registers <= consumerRegisters(loop->getParentOfType<PartitionsOp>()) &&
           llvm::all_of(tiles, [&](ReceiveOp tile) {
             return !opens(tile) || !closes(tile) || canHold(tile);
           });
  }

  /// Late ops touch the registers of the last trip's tails, so they follow the wait for those.
  void divide() {
    DenseSet<Value> touched;
    for (MmaOp tail : tails)
      touched.insert(sumsOf(tail));
    for (Operation* op : others) {
      bool isLate = llvm::any_of(tails, [&](MmaOp tail) { return roundingOf(tail) == op; });
      forEachOperand(op, [&](Value operand) { isLate |= touched.contains(operand); });
      (isLate ? late : early).push_back(op);
      if (isLate)
        touched.insert_range(op->getResults());
    }
    for (ReceiveOp tile : tiles) {
      (opens(tile) ? headTiles : laterTiles).push_back(tile);
      (closes(tile) ? heldTiles : briefTiles).push_back(tile);
    }

    entering.push_back(loop.getInductionVar());
    llvm::append_range(entering, loop.getRegionIterArgs());
    for (MmaOp head : heads)
      entering.push_back(head);
    for (ReceiveOp tile : heldTiles)
      if (opens(tile))
        entering.push_back(tile);

    DenseSet<Value> available(llvm::from_range, entering);
    for (Operation* op : early)
      available.insert_range(op->getResults());
    auto cross = [&](Value value) {
      if (available.contains(value))
        crossing.insert(value);
    };
    cross(loop.getInductionVar());
    for (MmaOp tail : tails) {
      cross(sumsOf(tail));
      forEachOperand(tail, cross);
    }
    for (ReceiveOp tile : heldTiles)
      cross(tile);
    for (Operation* op : late)
      forEachOperand(op, cross);
    forEachOperand(loop.getBody()->getTerminator(), cross);
  }

  void rotate() {
    divide();
    Value first = loop.getLowerBound(), end = loop.getUpperBound(), step = loop.getStep();
    auto guard = scf::IfOp::create(b, loop.getResultTypes(), b.less(first, end), true, true);
    b.setInsertionPointToStart(guard.elseBlock());
    scf::YieldOp::create(b, loop.getInitArgs());

    b.setInsertionPointToStart(guard.thenBlock());
    Value last = step.getType().isInteger(64) ? b.stepBack(end, step) : b.sub(end, step);
    IRMapping opening;
    opening.map(loop.getInductionVar(), first);
    opening.map(loop.getRegionIterArgs(), loop.getInitArgs());
    startProducts(&opening, nullptr);
    // After the trip's own values come the stages that the last trip's tails are reading.
    Values initial = lookUp(opening, entering), none(heldTiles.size(), b.i32(-1));
    initial.append(none);
    SmallVector<Type> types(ValueRange(crossing.getArrayRef()).getTypes());
    types.append(none.size(), b.getI32Type());
    auto trips = scf::WhileOp::create(b, types, initial, nullptr, nullptr);

    b.setInsertionPointToStart(trips.getBeforeBody());
    IRMapping trip;
    trip.map(entering, trips.getBeforeArguments());
    for (Operation* op : early)
      b.clone(*op, trip);
    Values passed = lookUp(trip, crossing.getArrayRef());
    llvm::append_range(passed, trips.getBeforeArguments().take_back(none.size()));
    scf::ConditionOp::create(b, b.less(passed.front(), last), passed);

    b.setInsertionPointToStart(trips.getAfterBody());
    IRMapping next;
    trip = finishTrip(trips.getAfterArguments(), &next);
    next.map(loop.getInductionVar(), b.add(trips.getAfterArguments().front(), step));
    next.map(loop.getRegionIterArgs(), lookUp(trip, loop.getYieldedValues()));
    Values again = lookUp(next, entering);
    again.append(stagesOf(heldTiles, trip));
    scf::YieldOp::create(b, again);

    b.setInsertionPointAfter(trips);
    trip = finishTrip(trips.getResults(), nullptr);
    awaitAll(resultsOf(tails), trip, 0);
    release(heldTiles, stagesOf(heldTiles, trip));
    scf::YieldOp::create(b, lookUp(trip, loop.getYieldedValues()));
    loop.replaceAllUsesWith(guard);
    loop.erase();
  }

  /// Emits a trip from its wait on, with the heads of the `next` trip if there is one.
  IRMapping finishTrip(ValueRange passed, IRMapping* next) {
    IRMapping trip;
    trip.map(crossing, passed);
    // What is to be rounded passes through the wait too, or LLVM would round it earlier.
    SetVector<Value> awaited;
    for (MmaOp tail : tails) {
      awaited.insert(sumsOf(tail));
      if (Operation* op = roundingOf(tail); op && crossing.contains(op->getOperand(0)))
        awaited.insert(op->getOperand(0));
    }
    awaitAll(awaited.getArrayRef(), trip, 0);
    release(heldTiles, passed.take_back(heldTiles.size()));
    for (Operation* op : late)
      b.clone(*op, trip);
    startProducts(next, &trip);
    return trip;
  }

  /// Starts the heads of one trip and the tails of another in one turn, and waits for the heads.
  void startProducts(IRMapping* opening, IRMapping* closing) {
    auto clone = [&](auto& ops, IRMapping* trip) {
      if (trip)
        for (Operation* op : ops)
          if (auto product = dyn_cast<MmaOp>(b.clone(*op, *trip)))
            product.setAsync(true);
    };
    clone(headTiles, opening);
    clone(laterTiles, closing);
    TakeTurnOp::create(b);
    clone(heads, opening);
    clone(tails, closing);
    PassTurnOp::create(b);
    if (!opening)
      return;
    awaitAll(resultsOf(heads), *opening, closing ? tails.size() : 0);
    release(briefTiles, stagesOf(briefTiles, *opening));
  }

  static Values lookUp(const IRMapping& trip, ValueRange values) {
    return llvm::map_to_vector<4>(values, [&](Value v) { return trip.lookupOrDefault(v); });
  }
  template <class Op>
  static Values resultsOf(const SmallVector<Op>& ops) {
    return llvm::map_to_vector<4>(ops, [](Op op) -> Value { return op->getResult(0); });
  }
  static Values stagesOf(const SmallVector<ReceiveOp>& some, const IRMapping& trip) {
    return lookUp(trip, resultsOf(some));
  }

  MmaWaitOp await(ValueRange tokens, unsigned pending) {
    return MmaWaitOp::create(b, tokens.getTypes(), tokens, pending);
  }
  void awaitAll(ValueRange originals, IRMapping& trip, unsigned pending) {
    trip.map(originals, await(lookUp(trip, originals), pending).getResults());
  }
  void release(ArrayRef<ReceiveOp> some, ValueRange stages) {
    for (auto [tile, stage] : llvm::zip(some, stages))
      ReleaseOp::create(b, ReceiveOp(tile).getChannel(), stage);
  }

  scf::ForOp loop;
  Emitter b;
  SmallVector<MmaOp> heads, tails;
  SmallVector<ReceiveOp> tiles;
  SmallVector<ReleaseOp> releases;
  SmallVector<Operation*> others, early, late;
  /// The tiles by whether they open a trip, and by whether they close one.
  SmallVector<ReceiveOp> headTiles, laterTiles, heldTiles, briefTiles;
  /// What a rotated trip starts with, and what passes from before its wait to after it.
  Values entering;
  SetVector<Value> crossing;
};

struct ScheduleLoops : impl::ScheduleLoopsBase<ScheduleLoops> {
  void runOnOperation() override {
    SmallVector<scf::ForOp> loops;
    for (PartitionsOp partitions : getOperation().getOps<PartitionsOp>())
      partitions.getConsumers().walk([&](scf::ForOp loop) {
        if (!loop.getOps<ReceiveOp>().empty())
          loops.push_back(loop);
      });
    for (scf::ForOp loop : loops)
      LoopScheduler(loop).run();
  }
};

} // namespace
} // namespace mlir::tile
