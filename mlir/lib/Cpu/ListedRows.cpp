// A loop over listed rows waits for memory, and has only as many rows under way as fit among the
// few hundred instructions that a processor runs ahead. So every instruction of a trip costs time,
// and half of them serve the bounds of the columns. These are tested once instead:
//
//                                       if the columns are all there:
//     for i:                              for i: load x[list[i], columns], with no masks
//       load x[list[i], columns]   =>   else:
//                                         the loop as it was

#include "mlir/lib/Cpu/ListedRows.h"

#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tile {
#define GEN_PASS_DEF_SPLITLISTEDROWS
#include "serra/mlir/Passes.h.inc"

GatherOp listEntryOf(Operation* op) {
  auto load = dyn_cast<LoadOp>(op);
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  if (!load || !loop || load.getType().getRank() != 2 || load.getType().getDimSize(0) != 1 ||
      !matchPattern(load.getStrides()[1], m_One()))
    return {};
  Value number = load.getIndex()[0];
  if (auto widened = number.getDefiningOp<arith::ExtSIOp>())
    number = widened.getIn();
  return loop.isDefinedOutsideOfLoop(number) ? GatherOp() : number.getDefiningOp<GatherOp>();
}

namespace {

/// Only a short loop gains, and a long one would take twice the time to compile.
constexpr size_t kMaxOps = 48;

bool isShort(scf::ForOp loop) {
  return llvm::hasNItemsOrLess(*loop.getBody(), kMaxOps) &&
         llvm::none_of(*loop.getBody(), [](Operation& op) { return op.getNumRegions() > 0; });
}

void split(scf::ForOp loop) {
  if (!isShort(loop))
    return;
  SmallVector<LoadOp> rows;
  for (LoadOp load : loop.getOps<LoadOp>())
    if (listEntryOf(load) && loop.isDefinedOutsideOfLoop(load.getIndex()[1]) &&
        loop.isDefinedOutsideOfLoop(load.getShape()[1]))
      rows.push_back(load);
  if (rows.empty())
    return;

  Emitter b(loop);
  Value allThere = b.boolean(true);
  for (LoadOp row : rows) {
    Value first = row.getIndex()[1], left = b.sub(row.getShape()[1], first);
    allThere = b.bitAnd(allThere, b.atLeast(first, b.i64(0)));
    allThere = b.bitAnd(allThere, b.atLeast(left, b.i64(row.getType().getDimSize(1))));
  }
  IRMapping copies;
  auto unbounded = [&] { return Values(b.clone(*loop, copies)->getResults()); };
  auto asItWas = [&] { return Values(b.clone(*loop)->getResults()); };
  loop->replaceAllUsesWith(b.branch(allThere, unbounded, asItWas));

  // Each becomes a load from an array that is exactly as wide as the tile.
  for (LoadOp row : rows) {
    auto copy = copies.lookup(row.getResult()).getDefiningOp<LoadOp>();
    b.setInsertionPoint(copy);
    Value base = copy.getBase();
    copy.getBaseMutable().assign(AdvanceOp::create(b, base.getType(), base, copy.getIndex()[1]));
    copy.getIndexMutable()[1].assign(b.i64(0));
    copy.getShapeMutable()[1].assign(b.i64(copy.getType().getDimSize(1)));
  }
  loop.erase();
}

struct SplitListedRows : impl::SplitListedRowsBase<SplitListedRows> {
  void runOnOperation() override { getOperation().walk(split); }
};

} // namespace
} // namespace mlir::tile
