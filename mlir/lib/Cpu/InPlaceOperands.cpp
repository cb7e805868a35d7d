#include "mlir/lib/Cpu/InPlaceOperands.h"

#include "serra/mlir/Analysis/Flow.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

/// One bit of an element's position in a tile.
struct Bit {
  unsigned axis; ///< Of the load.
  int64_t stride;
};
/// From the lowest, in row-major order.
using Bits = SmallVector<Bit>;

/// Nothing unless its strides are constants.
std::optional<Bits> positionBits(LoadOp load) {
  Bits bits;
  for (unsigned axis : llvm::reverse(llvm::seq<unsigned>(load.getType().getRank()))) {
    std::optional<int64_t> stride = getConstantIntValue(load.getStrides()[axis]);
    if (!stride || *stride < 0 || *stride > INT32_MAX)
      return std::nullopt;
    for (int64_t bit = 1; bit < shapeOf(load)[axis]; bit *= 2)
      bits.push_back({axis, bit * *stride});
  }
  return bits;
}

Bits transposed(ArrayRef<Bit> bits, TransposeOp op) {
  ArrayRef<int64_t> shape = shapeOf(op.getSource());
  Bits result;
  for (int64_t axis : llvm::reverse(op.getOrder()))
    llvm::append_range(
        result, bits.slice(llvm::Log2_64(axisStride(shape, axis)), llvm::Log2_64(shape[axis])));
  return result;
}

/// Drops the leading bits that count in steps of `stride`, and gives how far they count.
int64_t takeSteps(ArrayRef<Bit>& bits, int64_t stride) {
  int64_t count = 1;
  for (; !bits.empty() && bits.front().stride == count * stride; count *= 2)
    bits = bits.drop_front();
  return count;
}

/// Whether the window is inside its array, but for zeros past the end of one axis.
bool leavesOnlyAlong(LoadOp load, unsigned axis) {
  for (auto [each, size, start, end] :
       llvm::enumerate(shapeOf(load), load.getIndex(), load.getShape()))
    if (each == axis
            ? !isNonNegative(start)
            : getConstantIntValue(start) != 0 || getConstantIntValue(end).value_or(0) < size)
      return false;
  return matchPattern(load.getFill(), m_Zero()) || matchPattern(load.getFill(), m_AnyZeroFloat());
}

/// The ops from `tile` back to a load, if each has no other reader and only moves or widens.
SmallVector<Operation*> pathToLoad(Value tile) {
  SmallVector<Operation*> path;
  for (; tile.hasOneUse(); tile = path.back()->getOperand(0)) {
    path.push_back(tile.getDefiningOp());
    if (isa_and_present<LoadOp>(path.back()))
      return path;
    if (!isa_and_present<ReshapeOp, TransposeOp, arith::ExtFOp>(path.back()))
      break;
  }
  return {};
}

std::optional<PackedOperand> packingOf(ArrayRef<Operation*> path, ArrayRef<int64_t> shape,
                                       const CpuTarget& target) {
  auto load = cast<LoadOp>(path.back());
  // Only bytes are taken in groups, and a group is a lane.
  int64_t group = load.getType().getElementType().isInteger(8) ? 4 : 1;
  std::optional<Bits> bits = positionBits(load);
  if (!bits || shape[0] <= group || load.getType().getRank() == 2)
    return std::nullopt;
  for (Operation* op : llvm::reverse(path))
    if (auto transpose = dyn_cast<TransposeOp>(op))
      bits = transposed(*bits, transpose);

  ArrayRef<Bit> columns = ArrayRef(*bits).take_front(llvm::Log2_64(shape[1]));
  ArrayRef<Bit> within = ArrayRef(*bits).slice(columns.size(), llvm::Log2_64(group));
  ArrayRef<Bit> steps = ArrayRef(*bits).drop_front(columns.size() + within.size());
  unsigned axis = steps.front().axis;
  if (shapeOf(load)[axis] * group != shape[0] || !leavesOnlyAlong(load, axis) ||
      llvm::any_of(steps, [&](Bit bit) { return bit.axis != axis; }))
    return std::nullopt;
  int64_t run = takeSteps(columns, group);
  int64_t runStride = columns.empty() ? 0 : columns.front().stride;
  takeSteps(columns, runStride);
  takeSteps(within, 1);
  takeSteps(steps, run * group);
  if (run < target.vectorWidth() || !columns.empty() || !within.empty() || !steps.empty())
    return std::nullopt;
  return PackedOperand{load, axis, run, group, runStride};
}

/// The load that gives a product's instruction its left factors as they are, or null.
LoadOp factorsOnLeft(DotOp dot, const CpuTarget& target, const IndexAnalysis& indices) {
  Value lhs = dot.getLhs();
  if (!lhs.hasOneUse())
    return nullptr;
  if (getElementTypeOrSelf(lhs).isF32())
    return lhs.getDefiningOp<LoadOp>();
  const ProductInstruction* instruction = target.productFor(dot.getRhs().getType());
  auto flip = lhs.getDefiningOp<arith::XOrIOp>();
  APInt flipped;
  if (!instruction || !instruction->hasUnsignedLhs || !flip ||
      !matchPattern(flip.getRhs(), m_ConstantInt(&flipped)) || !flipped.isSignMask())
    return nullptr;
  auto load = flip.getLhs().getDefiningOp<LoadOp>();
  bool hasWholeSteps = load && indices.isMultiple(load.getIndex()[1], instruction->group) &&
                       indices.isMultiple(load.getShape()[1], instruction->group);
  return hasWholeSteps ? load : nullptr;
}

/// Whether the product needs no row and no column that lies outside the load's array.
bool coversLhs(LoadOp load, DotOp dot, const PackedOperand& rhs, const ExtentAnalysis& extents) {
  Extent inside = ExtentAnalysis::inside(load);
  if (!load->hasOneUse() || !matchPattern(load.getStrides()[1], m_One()) ||
      !llvm::all_of(load.getIndex(), isNonNegative) ||
      !llvm::is_contained(extents.needed(dot)[0], inside[0][0]))
    return false;
  // Flipped, the fill must be 0.
  APInt fill;
  if (rhs.group > 1)
    return matchPattern(load.getFill(), m_ConstantInt(&fill)) && fill.isSignMask();
  return matchPattern(load.getFill(), m_AnyZeroFloat());
}

} // namespace

InPlaceOperands::InPlaceOperands(Operation* kernel, const CpuTarget& target,
                                 const ExtentAnalysis& extents, const IndexAnalysis& indices) {
  kernel->walk([&](DotOp dot) {
    SmallVector<Operation*> path = pathToLoad(dot.getRhs());
    if (path.empty() || elementBytes(dot.getType()) > 4)
      return;
    std::optional<PackedOperand> rhs = packingOf(path, shapeOf(dot.getRhs()), target);
    if (!rhs || isWrittenIn(kernel, rhs->load.getBase()))
      return;
    packed.try_emplace(dot, *rhs);
    absorbed.insert_range(path);
    LoadOp lhs = factorsOnLeft(dot, target, indices);
    if (lhs && coversLhs(lhs, dot, *rhs, extents) && !isWrittenIn(kernel, lhs.getBase())) {
      loaded[dot] = lhs;
      absorbed.insert(lhs);
      absorbed.insert(dot.getLhs().getDefiningOp());
    }
  });
}

std::optional<PackedOperand> InPlaceOperands::rhs(DotOp op) const {
  auto found = packed.find(op);
  return found == packed.end() ? std::nullopt : std::optional(found->second);
}

} // namespace mlir::tile
