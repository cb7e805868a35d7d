// Only what is a function of a loop's counter can be computed for a later trip:
//
//     for t in 0 ... n:                      for k in 0 ... 32 n step 32:
//       load p[...] if i < K - 32 t    =>      load (first + k * stride)[...] if i < K - k
//       p += 32 * stride

#include "mlir/lib/Analysis/Polynomial.h"
#include "mlir/lib/Transforms/RecoverWindows.h"

namespace mlir::tile {
namespace {

/// A loop that reaches the cap would not end in a machine's lifetime.
void countElements(scf::ForOp loop) {
  constexpr int64_t kMostTrips = int64_t{1} << 46;
  Value counter = loop.getInductionVar();
  if (!matchPattern(loop.getLowerBound(), m_Zero()) || !matchPattern(loop.getStep(), m_One()) ||
      loop.getOps<DotOp>().empty())
    return;
  // Of several factors, the depth of a product is the one that indexes its operands.
  int64_t size = shapeOf((*loop.getOps<DotOp>().begin()).getLhs())[1];
  auto scaled = llvm::filter_to_vector(counter.getUsers(), [&](Operation* user) {
    return isa<arith::MulIOp>(user) && getConstantIntValue(user->getOperand(1)) == size;
  });
  bool movesPointers = llvm::any_of(loop.getResultTypes(), llvm::IsaPred<PointerType>);
  if (scaled.empty() && !movesPointers)
    return;
  Emitter b(loop);
  loop.setUpperBound(b.mul(b.clamp(loop.getUpperBound(), 0, kMostTrips), size));
  loop.setStep(b.i64(size));
  b.setInsertionPointToStart(loop.getBody());
  auto trip = arith::DivSIOp::create(b, counter, b.i64(size));
  counter.replaceAllUsesExcept(trip, trip);
  for (Operation* product : scaled)
    product->getResult(0).replaceAllUsesWith(counter);
}

/// What each trip adds to a variable, if that is the same for every trip and every element.
std::optional<Polynomial> incrementOf(Algebra& algebra, scf::ForOp loop, Value variable,
                                      Value next) {
  Polynomial total;
  while (next != variable) {
    Operation* op = next.getDefiningOp();
    if (!isa_and_present<AdvanceOp, arith::AddIOp>(op) ||
        !loop.isDefinedOutsideOfLoop(op->getOperand(1)))
      return std::nullopt;
    Value added = op->getOperand(1);
    std::optional<Affine> step = isTile(added) ? algebra.affine(added) : Affine{algebra.of(added)};
    if (!step || !step->isUniform())
      return std::nullopt;
    total = total + step->start;
    next = op->getOperand(0);
  }
  return total;
}

void close(scf::ForOp loop) {
  int64_t step = getConstantIntValue(loop.getStep()).value_or(0);
  if (step <= 0)
    return;
  Algebra algebra;
  Emitter b(loop.getLoc(), loop.getContext());
  b.setInsertionPointToStart(loop.getBody());
  Polynomial covered = algebra.of(loop.getInductionVar()) - algebra.of(loop.getLowerBound());
  for (auto [variable, first, next] :
       llvm::zip(loop.getRegionIterArgs(), loop.getInitArgs(), Values(loop.getYieldedValues()))) {
    bool isPointer = isa<PointerType>(variable.getType());
    Type type = isPointer ? b.getI64Type() : getElementTypeOrSelf(variable);
    if (!type.isInteger(32) && !type.isInteger(64))
      continue;
    std::optional<Polynomial> increment = incrementOf(algebra, loop, variable, next);
    if (!increment)
      continue;
    std::optional<Polynomial> rate = increment->dividedBy(step);
    Value trips = b.createOrFold<arith::DivUIOp>(algebra.emit(b, covered), loop.getStep());
    Value moved = algebra.emit(b, rate ? covered * *rate : algebra.of(trips) * *increment, type);
    if (isTile(variable))
      moved = SplatOp::create(b, variable.getType(), moved);
    variable.replaceAllUsesWith(isPointer ? AdvanceOp::create(b, first.getType(), first, moved)
                                          : b.add(first, moved));
  }
}

} // namespace

void closeInductions(func::FuncOp kernel) {
  kernel.walk([](scf::ForOp loop) {
    if (!loop.getStep().getType().isInteger(64))
      return;
    countElements(loop);
    close(loop);
  });
}

} // namespace mlir::tile
