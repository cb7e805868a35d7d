// A mask made of positions, such as a causal one or the end of a segment, hides nothing in most
// trips of a loop. The least and greatest value of each side of its comparisons are scalars, so a
// few scalar instructions can spare a thread a comparison and a select for each of its elements.

#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tile {
#define GEN_PASS_DEF_SKIPMASKS
#include "serra/mlir/Passes.h.inc"

namespace {

/// Fewer elements in a thread than this do not pay for a branch.
constexpr int64_t kMinSlots = 16;

bool isUniform(Value tile) {
  return isa_and_present<SplatOp, arith::ConstantOp>(tile.getDefiningOp());
}

bool onlyMoves(Operation* op) {
  return isa<BroadcastOp, ReshapeOp, TransposeOp>(op);
}

/// Whether `tile` is built from iotas and scalars by the ops that `Prover` follows.
bool isPositional(Value tile, unsigned depth = 12) {
  Operation* op = tile.getDefiningOp();
  Type element = getElementTypeOrSelf(tile);
  if (!op || depth == 0)
    return false;
  if (isUniform(tile) || isa<IotaOp>(op))
    return element.isInteger(32) || element.isInteger(64);
  bool follows = onlyMoves(op) || (isa<arith::AndIOp, arith::OrIOp>(op) && element.isInteger(1));
  if (op->getNumOperands() > 0 && !getElementTypeOrSelf(op->getOperand(0)).isInteger(1)) {
    using enum arith::CmpIPredicate;
    auto compare = dyn_cast<arith::CmpIOp>(op);
    follows |= isa<arith::AddIOp, arith::SubIOp, arith::ExtSIOp>(op) ||
               (compare && llvm::is_contained({slt, sle, sgt, sge}, compare.getPredicate()));
  }
  return follows &&
         llvm::all_of(op->getOperands(), [&](Value v) { return isPositional(v, depth - 1); });
}

/// Emits a scalar that is true only if each of some positional masks has one value throughout.
class Prover {
public:
  explicit Prover(Operation* before) : b(before), exact(b.boolean(true)), all(exact) {}

  void require(Value mask, bool truth) { all = b.bitAnd(all, always(mask, truth)); }
  Value proof() { return b.bitAnd(all, exact); }

private:
  /// In 64 bits.
  struct Interval {
    Value low, high;
  };

  Value always(Value mask, bool truth) {
    Operation* op = mask.getDefiningOp();
    if (onlyMoves(op))
      return always(op->getOperand(0), truth);
    if (!isa<arith::CmpIOp>(op)) {
      Value first = always(op->getOperand(0), truth);
      Value second = always(op->getOperand(1), truth);
      return isa<arith::AndIOp>(op) == truth ? b.bitAnd(first, second) : b.bitOr(first, second);
    }
    using enum arith::CmpIPredicate;
    arith::CmpIPredicate predicate = cast<arith::CmpIOp>(op).getPredicate();
    predicate = truth ? predicate : arith::invertPredicate(predicate);
    Interval lhs = interval(op->getOperand(0));
    Interval rhs = interval(op->getOperand(1));
    return predicate == slt || predicate == sle ? b.compare(predicate, lhs.high, rhs.low)
                                                : b.compare(predicate, lhs.low, rhs.high);
  }

  Interval interval(Value tile) {
    Operation* op = tile.getDefiningOp();
    if (isa<IotaOp>(op))
      return {b.i64(0), b.i64(shapeOf(tile)[0] - 1)};
    if (isUniform(tile)) {
      APInt constant;
      Value value = matchPattern(tile, m_ConstantInt(&constant))
                        ? b.i64(constant.getSExtValue())
                        : b.resize(op->getOperand(0), b.getI64Type());
      // So few sums of such numbers cannot overflow.
      constexpr int64_t kRange = int64_t{1} << 48;
      if (getElementTypeOrSelf(tile).isInteger(64))
        exact = b.bitAnd(
            exact, b.compare(arith::CmpIPredicate::ult, b.add(value, kRange), b.i64(2 * kRange)));
      return {value, value};
    }
    Interval lhs = interval(op->getOperand(0));
    if (op->getNumOperands() == 1)
      return lhs;
    Interval rhs = interval(op->getOperand(1));
    Interval result = isa<arith::AddIOp>(op)
                          ? Interval{b.add(lhs.low, rhs.low), b.add(lhs.high, rhs.high)}
                          : Interval{b.sub(lhs.low, rhs.high), b.sub(lhs.high, rhs.low)};
    if (getElementTypeOrSelf(tile).isInteger(32)) {
      exact = b.bitAnd(exact, b.atLeast(result.low, b.i64(INT32_MIN)));
      exact = b.bitAnd(exact, b.atLeast(b.i64(INT32_MAX), result.high));
    }
    return result;
  }

  Emitter b;
  Value exact; ///< Whether no sum wraps.
  Value all;
};

/// Computes a positional tile again, so that only the slow side spends time or registers on it.
Value recompute(Emitter& b, Value tile, IRMapping& copies) {
  if (isTile(tile) && !copies.contains(tile)) {
    for (Value operand : tile.getDefiningOp()->getOperands())
      recompute(b, operand, copies);
    b.clone(*tile.getDefiningOp(), copies);
  }
  return copies.lookupOrDefault(tile);
}

/// The value of the mask for which `op` changes nothing, if it is worth a branch.
std::optional<bool> idleTruth(arith::SelectOp op) {
  Value mask = op.getCondition();
  bool truth = isUniform(op.getFalseValue());
  if (!isTile(mask) || truth == isUniform(op.getTrueValue()) || !isPositional(mask) ||
      !op->getParentOfType<scf::ForOp>() ||
      tileType(mask).getNumElements() < kMinSlots * numWarps(op) * kWarpSize)
    return std::nullopt;
  return truth;
}

/// Puts the selects under one branch, where the last of them is.
void skipIfIdle(ArrayRef<Operation*> group) {
  Prover prover(group.back());
  IRMapping idle;
  for (Operation* each : group) {
    auto op = cast<arith::SelectOp>(each);
    bool truth = *idleTruth(op);
    prover.require(op.getCondition(), truth);
    idle.map(op, idle.lookupOrDefault(truth ? op.getTrueValue() : op.getFalseValue()));
  }
  auto isOutside = [&](OpOperand& use) { return !llvm::is_contained(group, use.getOwner()); };
  Values results;
  for (Operation* op : group)
    if (llvm::any_of(op->getUses(), isOutside))
      results.push_back(op->getResult(0));

  Value isIdle = prover.proof();
  Emitter b(group.back());
  auto branch = scf::IfOp::create(b, ValueRange(results).getTypes(), isIdle, true, true);
  branch->setAttr(kLikelyAttr, b.getUnitAttr());
  for (auto [old, chosen] : llvm::zip(results, branch.getResults()))
    old.replaceUsesWithIf(chosen, isOutside);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, llvm::map_to_vector(results, [&](Value v) { return idle.lookup(v); }));
  b.setInsertionPointToStart(branch.elseBlock());
  b.setInsertionPoint(scf::YieldOp::create(b, results));
  IRMapping copies;
  for (Operation* op : group) {
    op->setOperand(0, recompute(b, op->getOperand(0), copies));
    op->moveBefore(branch.elseYield());
  }
}

/// Each branch ends a run of instructions that ptxas can schedule, so selects share one until a
/// result of theirs is needed.
void skipMasks(Block* block) {
  SmallVector<Operation*> group;
  for (Operation& op : llvm::make_early_inc_range(*block)) {
    auto select = dyn_cast<arith::SelectOp>(op);
    auto isUsed = [&](Operation* each) {
      return llvm::any_of(each->getUsers(), [&](Operation* user) { return op.isAncestor(user); });
    };
    if (select && idleTruth(select))
      group.push_back(&op);
    else if (!group.empty() && (&op == &block->back() || llvm::any_of(group, isUsed)))
      skipIfIdle(std::exchange(group, {}));
  }
}

struct SkipMasks : impl::SkipMasksBase<SkipMasks> {
  void runOnOperation() override { getOperation().walk(skipMasks); }
};

} // namespace
} // namespace mlir::tile
