// The fragments are those of mma.sync: m16n8k16, m16n8k32 for i8, and m16n8k8 for TF32. A sum may
// be taken in any order, so TF32 reads hardware column t + 4j as k = 2t + j in both operands. That
// makes its lanes those of the 16-bit form and of the accumulator, which can then feed either with
// no shuffle. wgmma has the same fragments, stacked four warps high. Here it takes the 16-bit
// types, and 8-bit floats whose sums may lose bits. Its TF32 form can neither transpose an operand
// nor follow that order of k.

#include "mlir/lib/Gpu/DotLayouts.h"

namespace mlir::tile {
namespace {

/// The index bits of one axis that no slot, lane or warp has taken yet.
class FreeBits {
public:
  FreeBits(unsigned size, unsigned stride) : bits(bitsOf((size - 1) * stride)) {}

  size_t size() const { return bits.size(); }
  const Bases& rest() const { return bits; }
  unsigned takeHighest() { return bits.empty() ? 0 : bits.pop_back_val(); }
  unsigned takeLowest() {
    if (bits.empty())
      return 0;
    unsigned lowest = bits.front();
    bits.erase(bits.begin());
    return lowest;
  }

private:
  Bases bits;
};

/// Gives a slot to each bit of `mask` that the layout does not cover yet.
void complete(LinearLayout& layout, unsigned mask) {
  for (unsigned bit : bitsOf(mask))
    if (!llvm::is_contained(layout.slots, bit) && !llvm::is_contained(layout.lanes, bit))
      layout.slots.push_back(bit);
}

} // namespace

DotShape DotShape::of(DotOp op) {
  Type element = getElementTypeOrSelf(op.getLhs());
  DotShape shape{MmaUnit::Warp, static_cast<unsigned>(shapeOf(op)[0]),
                 static_cast<unsigned>(shapeOf(op)[1]),
                 static_cast<unsigned>(shapeOf(op.getLhs())[1]), elementBytes(element)};
  bool typeFits = element.isF16() || element.isBF16() || element.isInteger(8) ||
                  (element.isF32() && op.getTf32());
  if (!typeFits || shape.m < 16 || shape.n < 8 || shape.k < shape.depth())
    shape.unit = MmaUnit::Scalar;
  else if (op->getParentOfType<func::FuncOp>()->hasAttr(kWarpgroupsAttr) &&
           (shape.bytes == 2 || (op.getFp8() && op.getFast())) && shape.m >= kWarpgroupRows &&
           shape.n >= 16)
    shape.unit = MmaUnit::Warpgroup;
  return shape;
}

DotShape DotShape::of(MmaOp op) {
  RankedTensorType rhs = op.getRhs().getType().getTile();
  return {op.getUnit(), static_cast<unsigned>(shapeOf(op)[0]),
          static_cast<unsigned>(shapeOf(op)[1]),
          static_cast<unsigned>(rhs.getDimSize(op.getRhsTransposed() ? 1 : 0)), elementBytes(rhs)};
}

unsigned DotShape::depth() const {
  return unit == MmaUnit::Scalar ? std::min(k, kScalarDepth) : 32 / bytes;
}

LinearLayout DotShape::resultLayout(unsigned warps, bool wholeRows) const {
  FreeBits rows(m, n);
  FreeBits columns(n, 1);
  LinearLayout layout;
  auto takeForSlot = [&](FreeBits& from) { layout.slots.push_back(from.takeLowest()); };
  auto takeForLanes = [&](FreeBits& from, FreeBits& otherwise, int count) {
    for (int i = 0; i < count; ++i)
      layout.lanes.push_back((from.size() ? from : otherwise).takeLowest());
  };
  if (unit == MmaUnit::Scalar) {
    // Up to four adjacent columns for each thread, so that one load brings them all.
    unsigned run = std::clamp(m * n / (warps * kWarpSize), 1U, std::min(n, 4U));
    for (; run > 1; run /= 2)
      takeForSlot(columns);
    takeForLanes(columns, rows, 3);
    takeForLanes(rows, columns, 2);
  } else {
    takeForSlot(columns);
    takeForLanes(columns, rows, 2);
    takeForLanes(rows, columns, 3);
    takeForSlot(rows);
  }
  // An instruction is the more efficient the wider it is, so warpgroups divide the rows first.
  for (; unit == MmaUnit::Warpgroup && warps > 1; warps /= 2) {
    if (layout.warps.size() < kWarpgroupBits)
      layout.warps.push_back(rows.takeLowest());
    else
      layout.warps.push_back((rows.size() || columns.size() < 2 ? rows : columns).takeHighest());
  }
  // A squarer share for each warp reads less of the operands.
  for (; warps > 1; warps /= 2) {
    bool splitRows = rows.size() && (wholeRows || rows.size() + 1 >= columns.size());
    layout.warps.push_back((splitRows ? rows : columns).takeHighest());
  }
  layout.slots.append(columns.rest());
  layout.slots.append(rows.rest());
  return layout;
}

unsigned DotShape::warpgroupColumns(const LinearLayout& result) const {
  return n >> llvm::count_if(result.warps, [&](unsigned basis) { return basis % n != 0; });
}

LinearLayout DotShape::lhsLayout(const LinearLayout& result, bool transposed) const {
  LinearLayout layout = result.map([&](unsigned index) { return index / n * k; });
  if (unit != MmaUnit::Scalar) {
    unsigned run = runAlongDepth();
    layout.lanes[0] = run;
    layout.lanes[1] = 2 * run;
    // The slots of one instruction come first, so that one ldmatrix fills them.
    if (bytes < 4)
      layout.slots.insert(layout.slots.begin() + 1, depth() / 2);
    Bases within = bitsOf(run - 1);
    layout.slots.insert(layout.slots.begin(), within.begin(), within.end());
  }
  complete(layout, heldDepth() - 1);
  return transposed ? layout.transpose({m, k}, {1, 0}) : layout;
}

LinearLayout DotShape::rhsLayout(const LinearLayout& result, bool transposed) const {
  LinearLayout layout = result.map([&](unsigned index) { return index % n; });
  if (unit != MmaUnit::Scalar) {
    unsigned run = runAlongDepth();
    layout.lanes = {run * n, 2 * run * n, 1, 2, 4};
    Bases slots = bitsOf((run - 1) * n);
    if (bytes < 4)
      slots.push_back(depth() / 2 * n);
    slots.append(layout.slots.begin() + 1, layout.slots.end());
    layout.slots = slots;
  }
  complete(layout, (heldDepth() - 1) * n);
  return transposed ? layout.transpose({k, n}, {1, 0}) : layout;
}

} // namespace mlir::tile
