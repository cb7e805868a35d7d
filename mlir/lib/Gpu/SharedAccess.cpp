#include "mlir/lib/Gpu/SharedAccess.h"

#include "serra/mlir/Analysis/IndexAnalysis.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

constexpr unsigned kBankBytes = 4;
constexpr unsigned kLineBytes = 32 * kBankBytes;

bool isInSpan(ArrayRef<unsigned> bases, unsigned vector) {
  return llvm::any_of(llvm::seq(1U << bases.size()),
                      [&](unsigned input) { return applyBases(bases, input) == vector; });
}

} // namespace

bool hasZeroBits(Value fill) {
  return matchPattern(fill, m_Zero()) || matchPattern(fill, m_PosZeroFloat());
}

SharedAccess SharedAccess::plan(const LinearLayout& registers, unsigned bytes, unsigned adjacent,
                                bool isRead) {
  ArrayRef<unsigned> lanes = registers.lanes;
  if (isRead && bytes <= 2 && adjacent * bytes == kMaxAccessBytes && !registers.slots.empty()) {
    // ldmatrix gives lane 4r + c word c of row r, or the 16-bit rows 2c and 2c + 1 of column r.
    unsigned word = kBankBytes / bytes;
    if (registers.runLength() == word && lanes[0] == word && lanes[1] == 2 * word)
      return {Matrix, word, Bases(lanes.drop_front(2))};
    if (bytes == 2 && lanes.drop_front(2) == ArrayRef<unsigned>{1, 2, 4})
      return {TransposedMatrix, 2, {registers.slots[0], lanes[0], lanes[1]}};
  }
  unsigned length = std::min(registers.runLength(), adjacent);
  unsigned served = kLineBytes / std::max(length * bytes, kBankBytes);
  return {Vector, length, Bases(lanes.take_front(llvm::Log2_32(served)))};
}

unsigned adjacentElements(SharedType type) {
  unsigned moved = type.getTile().getNumElements() | kMaxAccessBytes / elementBytes(type.getTile());
  for (auto [bit, basis] : llvm::enumerate(type.getLayout().getSlots()))
    if (basis != 1U << bit)
      moved |= basis | 1U << bit;
  return moved & -moved;
}

LinearLayout swizzledLayout(RankedTensorType tile, const LinearLayout& writer,
                            ArrayRef<LinearLayout> readers) {
  unsigned bytes = elementBytes(tile);
  unsigned elements = tile.getNumElements();
  unsigned widest = std::min(kMaxAccessBytes / bytes, elements);
  SmallVector<SharedAccess> accesses = {SharedAccess::plan(writer, bytes, widest, false)};
  for (const LinearLayout& reader : readers)
    accesses.push_back(SharedAccess::plan(reader, bytes, widest, true));

  // Whole accesses move, and never less than a bank.
  unsigned unit = std::max(kBankBytes / bytes, 1U);
  for (const SharedAccess& access : accesses)
    unit = std::max(unit, access.kind == SharedAccess::Vector ? access.length : widest);
  unsigned line = kLineBytes / bytes;

  // A phase is free of conflicts if its bits reach the banks independently. Each bit above the
  // line takes the first pattern of bank bits that is new to the most phases that it is part of.
  LinearLayout layout{bitsOf(elements - 1)};
  auto bankOf = [&](unsigned bit) { return layout.slots[llvm::Log2_32(bit)] & (line - unit); };
  for (unsigned high : bitsOf((elements - 1) & -line)) {
    auto phasesServed = [&](unsigned pattern) {
      return llvm::count_if(accesses, [&](const SharedAccess& access) {
        Bases taken;
        for (unsigned bit : access.phase)
          if (bit != 0)
            taken.push_back(bankOf(bit));
        return llvm::is_contained(access.phase, high) && !isInSpan(taken, pattern);
      });
    };
    unsigned best = 0;
    for (unsigned pattern = unit; pattern < line; pattern += unit)
      if (phasesServed(pattern) > phasesServed(best))
        best = pattern;
    layout.slots[llvm::Log2_32(high)] ^= best;
  }
  return layout;
}

LinearLayout panelLayout(RankedTensorType matrix, unsigned width) {
  LinearLayout layout{bitsOf(width - 1)};
  layout.slots.append(bitsOf(axisMask(matrix.getShape(), 0)));
  layout.slots.append(bitsOf(axisMask(matrix.getShape(), 1) & -width));
  unsigned bytes = elementBytes(matrix), pieceWidth = kMaxAccessBytes / bytes;
  for (unsigned piece : bitsOf((width - 1) & -pieceWidth))
    layout.slots[llvm::Log2_32(piece / pieceWidth * kLineBytes / bytes)] ^= piece;
  return layout;
}

unsigned panelWidth(SharedType type) {
  RankedTensorType matrix = type.getTile();
  unsigned bytes = elementBytes(matrix);
  if (matrix.getRank() != 2 || matrix.getDimSize(0) < kPanelRows || bytes > 4)
    return 0;
  for (unsigned width = 32 / bytes;
       width * bytes <= kMaxPanelBytes && width <= matrix.getDimSize(1); width *= 2)
    if (type.getLayout().getValue() == panelLayout(matrix, width))
      return width;
  return 0;
}

RankedTensorType scratchTile(Operation* op) {
  RankedTensorType source = tileType(op->getOperand(0));
  if (isa<TakeOp, HistogramOp>(op))
    return (isa<TakeOp>(op) ? source : tileType(op->getResult(0))).dropEncoding();
  if (!isa<FlipOp, SortOp>(op))
    return {};
  LinearLayout layout = layoutOf(source);
  unsigned axis = axisMask(source.getShape(), op->getAttrOfType<IntegerAttr>("axis").getInt());
  if (llvm::none_of(layout.warps, [&](unsigned basis) { return basis & axis; }))
    return {};
  return RankedTensorType::get({layout.numSlots() << layout.threads().size()},
                               source.getElementType());
}

ScratchCells ScratchCells::of(Operation* op, unsigned axis) {
  ScratchCells cells{0, 1};
  for (Type result : op->getResultTypes())
    cells.bytes = std::max(cells.bytes, elementBytes(result));
  RankedTensorType source = tileType(op->getOperand(0));
  Bases warps = layoutOf(source).warps;
  unsigned remaining = source.getNumElements();
  unsigned shares = 1;
  // A scan exchanges the totals of the blocks so far at each bit that crosses warps. A reduction
  // exchanges once, a result for each warp that has a share in it.
  for (unsigned bit : bitsOf(axisMask(source.getShape(), axis))) {
    if (llvm::is_contained(warps, bit)) {
      cells.count += remaining;
      shares *= 2;
    }
    remaining /= 2;
  }
  if (isa<ReduceOp>(op) && shares > 1)
    cells.count = remaining * shares;
  return cells;
}

} // namespace mlir::tile
