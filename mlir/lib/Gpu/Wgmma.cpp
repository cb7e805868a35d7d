// Hopper's warpgroup product. It is inline PTX, since NVVM's own op cannot take a left operand in
// registers. All the instructions of a product are one statement, so that LLVM's copies into their
// registers come before the fence that opens it.

#include "mlir/lib/Gpu/AsmOperands.h"
#include "mlir/lib/Gpu/DotLayouts.h"
#include "mlir/lib/Gpu/SharedMemory.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tile {
namespace {

constexpr unsigned kMaxColumns = 256;

/// The descriptors of the blocks of one operand in shared memory, named by (outer, k).
class Descriptors {
public:
  /// `groups` are the outer positions that the bits of the warpgroup's number select.
  Descriptors(ThreadLowering& lowering, Value buffer, Value stage, bool depthInner, Bases groups)
      : type(cast<SharedType>(buffer.getType())), depthInner(depthInner), width(panelWidth(type)),
        piece(kMaxAccessBytes / elementBytes(type.getTile())) {
    Emitter& b = lowering.b;
    Value address = LLVM::PtrToIntOp::create(b, b.getI32Type(), lowering.scalar(buffer));
    start = b.shiftRight(b.bitAnd(address, 0x3ffff), 4);
    Value stages = b.mul(lowering.scalar(stage), type.getStageBytes() / 16);
    start = b.add(start, stages);
    if (llvm::all_of(groups, [](unsigned outer) { return outer == 0; }))
      return;
    for (unsigned& outer : groups)
      outer = offset(outer, 0);
    start = b.add(start, emitLinearMap(b, groups, lowering.warpgroup()));
  }

  /// Gives PTX that sets the register `name` to a descriptor. Made outside the statement, all of
  /// them would be hoisted out of a loop, and each would keep two registers.
  std::string set(StringRef name, AsmOperands& operands, unsigned outer, unsigned k) {
    if (operand.empty())
      operand = operands.add(start, "r");
    // All in units of 16 bytes: from one panel to the next, and from 8 rows to the next 8.
    int64_t leading = depthInner ? 1 : type.getTile().getDimSize(0) * width / piece;
    int64_t stride = 8 * width / piece;
    int64_t swizzle = 1 + llvm::Log2_32(kMaxPanelBytes / kMaxAccessBytes * piece / width);
    return llvm::formatv("add.u32 low, {0}, {1};\nmov.b64 {2}, {{low, {3}};\n", operand,
                         leading % 0x4000 << 16 | offset(outer, k), name, swizzle << 30 | stride);
  }

private:
  /// A block starts at a multiple of 8 rows, where the swizzle moves nothing.
  unsigned offset(unsigned outer, unsigned k) const {
    auto [row, column] = depthInner ? std::pair(outer, k) : std::pair(k, outer);
    unsigned rows = type.getTile().getDimSize(0);
    return ((column / width * rows + row) * width + column % width) / piece;
  }

  SharedType type;
  bool depthInner;
  unsigned width;
  unsigned piece; ///< The elements in 16 bytes.
  Value start;
  std::string operand;
};

} // namespace

Value ThreadLowering::warpgroup() {
  if (warpgroupNumber)
    return warpgroupNumber;
  // A descriptor must be the same in all lanes.
  auto original = *function.getOps<NVVM::ThreadIdXOp>().begin();
  Emitter entry(original->getNextNode());
  return warpgroupNumber =
             firstLanes(entry, entry.shiftRight(original, kLaneBits + kWarpgroupBits));
}

void ThreadLowering::startWarpgroupProduct(MmaOp op) {
  DotShape shape = DotShape::of(op);
  LinearLayout layout = layoutFor(op);
  Bases groupRows, groupColumns;
  for (unsigned basis : ArrayRef(layout.warps).drop_front(kWarpgroupBits)) {
    groupRows.push_back(basis / shape.n);
    groupColumns.push_back(basis % shape.n);
  }
  Descriptors rhs(*this, op.getRhs(), op.getRhsStage(), op.getRhsTransposed(), groupColumns);
  std::optional<Descriptors> lhs;
  if (!isTile(op.getLhs()))
    lhs.emplace(*this, op.getLhs(), op.getLhsStage(), !op.getLhsTransposed(), groupRows);

  bool accumulates = !matchPattern(op.getAccumulator(), m_PosZeroFloat());
  AsmOperands operands(slotsOf(op.getAccumulator()), accumulates);
  auto fragment = [&](unsigned row, unsigned k) {
    LinearLayout held = layoutFor(op.getLhs());
    Values slots = slotsOf(op.getLhs());
    SmallVector<std::string> words;
    for (unsigned word = 0; word < 4; ++word) {
      unsigned index = (row + word % 2 * 8) * shape.k + k + word / 2 * shape.depth() / 2;
      Value run = b.pack(llvm::map_to_vector(llvm::seq(index, index + shape.runAlongDepth()),
                                             [&](unsigned at) { return slots[held.slotOf(at)]; }));
      words.push_back(operands.add(b.bitcast(run, b.getI32Type()), "r"));
    }
    return "{" + llvm::join(words, ", ") + "}";
  };

  StringRef type = op.getRhs().getType().getTile().getElementType().isF16() ? "f16" : "bf16";
  // The last switches say which operands are transposed. Bytes never are.
  std::string switches = llvm::formatv("{0}, {1}",
                                       !lhs                    ? ""
                                       : op.getLhsTransposed() ? ", 1"
                                                               : ", 0",
                                       int{!op.getRhsTransposed()});
  if (op.getFp8())
    std::tie(type, switches) = std::pair(stringifyFp8(*op.getFp8()), "");
  unsigned columns = std::min(shape.warpgroupColumns(layout), kMaxColumns);
  std::string text = "{\n.reg .b32 low;\n.reg .b64 left, right;\nwgmma.fence.sync.aligned;\n";
  for (unsigned k = 0; k < shape.k; k += shape.depth()) {
    // A thread holds two rows of each pair of columns, so an instruction fills adjacent slots.
    for (unsigned slot = 0; slot < layout.numSlots(); slot += columns / 2) {
      unsigned row = layout.indexAt(slot) / shape.n;
      std::string left = lhs ? "left" : fragment(row, k);
      text += lhs ? lhs->set(left, operands, row, k) : "";
      text += rhs.set("right", operands, layout.indexAt(slot) % shape.n, k);
      std::string sums =
          llvm::join(llvm::map_range(llvm::seq(slot, slot + columns / 2), AsmOperands::name), ", ");
      // After the operands: whether to add to the sums, and that neither operand is negated.
      text += llvm::formatv(
          "wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {3}, {4}, right, {5}, 1, 1{6};\n",
          columns, shape.depth(), type, "{" + sums + "}", left, int{accumulates || k > 0},
          switches);
    }
  }
  define(op, operands.emit(b, text + "wgmma.commit_group.sync.aligned;\n}"));
}

/// LLVM would round each pair just before its product, when the sums of an earlier product of the
/// same turn already take the registers that the rounding frees.
void ThreadLowering::packOperand(Value tile) {
  auto isLeft = [](OpOperand& use) {
    auto product = dyn_cast<MmaOp>(use.getOwner());
    return product && product.getAsync() && use == product.getLhsMutable();
  };
  if (!partitions || elementBytes(tile.getType()) != 2 || llvm::none_of(tile.getUses(), isLeft))
    return;
  Values slots = slotsOf(tile);
  forEachRun(layoutFor(tile), 2, [&](unsigned, ArrayRef<unsigned> run) {
    Value pair = b.pack({slots[run[0]], slots[run[1]]});
    Value word = emitAsm(b, "", "=r,0", b.getI32Type(), b.bitcast(pair, b.getI32Type()))[0];
    for (auto [slot, half] : llvm::zip(run, b.unpack(b.bitcast(word, pair.getType()))))
      slots[slot] = half;
  });
  define(tile, slots);
}

void ThreadLowering::lowerMmaWait(MmaWaitOp op) {
  // Passing the sums through keeps LLVM from moving a use of them above the wait.
  std::string text = llvm::formatv("wgmma.wait_group.sync.aligned {0};", op.getPending());
  Values sums;
  for (Value product : op.getProducts())
    sums.append(slotsOf(product));
  sums = AsmOperands(sums, /*reads=*/true).emit(b, text);
  ArrayRef<Value> rest = sums;
  for (Value result : op.getResults()) {
    define(result, Values(rest.take_front(layoutFor(result).numSlots())));
    rest = rest.drop_front(layoutFor(result).numSlots());
  }
}

} // namespace mlir::tile
