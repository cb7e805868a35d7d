// `start + iota < limit` holds for a prefix of the tile, so it is `iota < count` for a scalar
// count. Unless `start` is known to leave room, the sum may wrap around within the tile, and the
// positions from there on are less than the limit again.

#include "mlir/lib/Transforms/NarrowMasks.h"

#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

bool isUniform(Value tile) {
  SplatElementsAttr constant;
  return tile.getDefiningOp<SplatOp>() || matchPattern(tile, m_Constant(&constant));
}

Value scalarOf(Emitter& b, Value uniform) {
  APInt constant;
  return matchPattern(uniform, m_ConstantInt(&constant))
             ? b.i64(constant.getSExtValue())
             : uniform.getDefiningOp<SplatOp>().getSource();
}

Value unshaped(Value tile) {
  auto reshape = tile.getDefiningOp<ReshapeOp>();
  return reshape ? reshape.getSource() : tile;
}

class Mask {
public:
  Mask(Emitter& b, Value iota) : b(b), iota(iota), size(shapeOf(iota)[0]) {}

  /// How many of the integers from `first` on are less than `limit`, up to the tile's size.
  Value count(Value first, Value limit) {
    return b.createOrFold<arith::MinUIOp>(b.sub(b.max(limit, first), first), b.i64(size));
  }

  Value compare(arith::CmpIPredicate predicate, Value position) {
    return b.compare(predicate, iota, b.createOrFold<SplatOp>(iota.getType(), narrow(position)));
  }

  Value lessWithWrapping(Value start, Value limit) {
    using enum arith::CmpIPredicate;
    Value before = count(start, limit), least = b.i64(INT64_MIN);
    Value wrap = b.sub(least, b.max(start, b.i64(INT64_MAX - size + 1)));
    Value end = b.select(b.less(wrap, b.i64(size)), b.add(wrap, count(least, limit)), before);
    Value outsideGap = compare(slt, before);
    outsideGap = b.bitOr(outsideGap, compare(sge, wrap));
    return b.bitAnd(compare(slt, end), outsideGap);
  }

private:
  Value narrow(Value position) { return b.resize(position, b.getI32Type()); }

  Emitter& b;
  Value iota;
  int64_t size;
};

bool narrow(arith::CmpIOp op, const IndexAnalysis& indices) {
  bool less = op.getPredicate() == arith::CmpIPredicate::slt;
  if ((!less && op.getPredicate() != arith::CmpIPredicate::sge) || !isTile(op.getLhs()) ||
      !getElementTypeOrSelf(op.getLhs()).isInteger(64) || !isUniform(op.getRhs()))
    return false;
  Value positions = unshaped(op.getLhs()), shift;
  if (auto sum = positions.getDefiningOp<arith::AddIOp>()) {
    bool shiftIsFirst = isUniform(sum.getLhs());
    shift = sum->getOperand(shiftIsFirst ? 0 : 1);
    positions = sum->getOperand(shiftIsFirst ? 1 : 0);
  }
  auto widened = unshaped(positions).getDefiningOp<arith::ExtSIOp>();
  if ((shift && !isUniform(shift)) || !widened || !widened.getIn().getDefiningOp<IotaOp>())
    return false;

  Emitter b(op);
  Mask mask(b, widened.getIn());
  Value start = shift ? scalarOf(b, shift) : b.i64(0), limit = scalarOf(b, op.getRhs());
  Value narrowed;
  if (isModest(start) || indices.isMultiple(shift, shapeOf(widened)[0])) {
    narrowed = mask.compare(op.getPredicate(), mask.count(start, limit));
  } else {
    narrowed = mask.lessWithWrapping(start, limit);
    narrowed = less ? narrowed : b.bitXor(narrowed, b.integer(narrowed.getType(), 1));
  }
  op.getResult().replaceAllUsesWith(b.createOrFold<ReshapeOp>(op.getType(), narrowed));
  return true;
}

} // namespace

bool narrowMasks(Operation* kernel) {
  IndexAnalysis indices(kernel);
  bool changed = false;
  kernel->walk([&](arith::CmpIOp op) { changed |= narrow(op, indices); });
  return changed;
}

} // namespace mlir::tile
