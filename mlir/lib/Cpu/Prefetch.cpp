// A loop that feeds a dot reads its tiles in bursts, too far apart for the processor to foresee. So
// each dot asks for the next trip's tiles, a few rows between its blocks, and the memory works
// while it multiplies.

#include "mlir/lib/Cpu/VectorLowering.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {

/// The matrices that were loaded since the last dot, and that move with the loop's counter.
SmallVector<LoadOp> VectorLowering::loadsToPrefetch(DotOp dot) {
  SmallVector<LoadOp> loads;
  auto loop = dyn_cast<scf::ForOp>(dot->getParentOp());
  for (Operation* op = dot->getPrevNode(); loop && op && !isa<DotOp>(op); op = op->getPrevNode()) {
    auto load = dyn_cast<LoadOp>(op);
    if (load && load.getType().getRank() == 2 && matchPattern(load.getStrides()[1], m_One()) &&
        llvm::is_contained(load.getIndex(), loop.getInductionVar()))
      loads.push_back(load);
  }
  return loads;
}

VectorLowering::Prefetcher VectorLowering::sharePrefetches(ArrayRef<LoadOp> loads, Value turns) {
  struct Share {
    Value corner, stride, rows;
    RankedTensorType type;
  };
  SmallVector<Share> shares;
  for (LoadOp load : loads) {
    auto loop = cast<scf::ForOp>(load->getParentOp());
    Share& share = shares.emplace_back(
        Share{scalar(load.getBase()), scalar(load.getStrides()[0]), Value(), load.getType()});
    for (auto [index, stride] : llvm::zip(load.getIndex(), load.getStrides())) {
      Value next = scalar(index);
      if (index == loop.getInductionVar())
        next = b.add(next, scalar(loop.getStep()));
      share.corner = b.advance(share.corner, lowerType(share.type.getElementType()),
                               b.mul(next, scalar(stride)));
    }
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
          LLVM::Prefetch::create(b, b.advance(start, element, b.i64(column)), /*write=*/0,
                                 /*as near as L2=*/2, /*data=*/1);
      });
    }
  };
}

} // namespace mlir::tile
