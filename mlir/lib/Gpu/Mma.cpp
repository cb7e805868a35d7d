// Matrix products on a GPU, on the tensor cores or by multiply-adds.

#include "mlir/lib/Gpu/DotLayouts.h"
#include "mlir/lib/Gpu/SharedMemory.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tile {
namespace {

/// One factor of a product, named by (outer, k): the outer axis is m on the left, n on the right.
class Factor {
public:
  static Factor lhs(ThreadLowering& lowering, MmaOp op, Values registers = {}) {
    DotShape shape = DotShape::of(op);
    bool transposed = op.getLhsTransposed();
    Factor factor(lowering.b, shape.lhsLayout(layoutOf(op.getType()), transposed),
                  transposed ? 1 : shape.k, transposed ? shape.m : 1);
    if (registers.empty())
      factor.reader.emplace(lowering, op.getLhs(), op.getLhsStage(), factor.layout);
    factor.registers = std::move(registers);
    return factor;
  }

  static Factor rhs(ThreadLowering& lowering, MmaOp op) {
    DotShape shape = DotShape::of(op);
    bool transposed = op.getRhsTransposed();
    Factor factor(lowering.b, shape.rhsLayout(layoutOf(op.getType()), transposed),
                  transposed ? shape.k : 1, transposed ? 1 : shape.n);
    factor.reader.emplace(lowering, op.getRhs(), op.getRhsStage(), factor.layout);
    return factor;
  }

  /// Makes k count from `start`, a multiple of `step` below `depth`.
  void startAt(Value start, unsigned step, unsigned depth) {
    Bases bases = bitsOf(depth - 1);
    for (unsigned& basis : bases)
      basis = basis < step ? 0 : index(0, basis);
    reader->vary(bases, start);
  }

  Value element(unsigned outer, unsigned k) {
    return reader ? reader->element(index(outer, k)) : registers[layout.slotOf(index(outer, k))];
  }

  /// The register that mma.sync takes: as many elements from k on as fill it.
  Value word(unsigned outer, unsigned k, Type type) {
    Value& word = words[index(outer, k)];
    if (word)
      return word;
    auto run = llvm::seq(k, k + 4 / elementBytes(type));
    if (type.isF32())
      word = element(outer, k);
    else if (reader)
      word = reader->word(llvm::map_to_vector(run, [&](unsigned at) { return index(outer, at); }));
    else
      word = b.pack(llvm::map_to_vector(run, [&](unsigned at) { return element(outer, at); }));
    return word = type.isF16() ? word : b.bitcast(word, b.getI32Type());
  }

private:
  Factor(Emitter& b, LinearLayout layout, unsigned outerStride, unsigned depthStride)
      : b(b), layout(std::move(layout)), outerStride(outerStride), depthStride(depthStride) {}

  unsigned index(unsigned outer, unsigned k) const { return outer * outerStride + k * depthStride; }

  Emitter& b;
  LinearLayout layout;
  unsigned outerStride, depthStride;
  std::optional<SharedReader> reader;
  Values registers;
  DenseMap<unsigned, Value> words;
};

/// The sums of one instruction. It may keep only 14 bits of them, so it is given none to add to.
Values multiplyFp8(Emitter& b, Fp8 format, Values lhs, ValueRange rhs) {
  std::string text = llvm::formatv("mma.sync.aligned.m16n8k32.row.col.f32.{0}.{0}.f32 "
                                   "{{$0, $1, $2, $3}, {{$4, $5, $6, $7}, {{$8, $9}, "
                                   "{{$10, $10, $10, $10};",
                                   stringifyFp8(format));
  llvm::append_range(lhs, rhs);
  lhs.push_back(b.real(b.getF32Type(), 0));
  return emitAsm(b, text, "=f,=f,=f,=f,r,r,r,r,r,r,f", SmallVector<Type>(4, b.getF32Type()), lhs);
}

} // namespace

void ThreadLowering::multiplyOnTensorCores(MmaOp op) {
  DotShape shape = DotShape::of(op);
  LinearLayout layout = layoutFor(op);
  Type element = op.getRhs().getType().getTile().getElementType();
  NVVM::MMATypes type = element.isF16()    ? NVVM::MMATypes::f16
                        : element.isBF16() ? NVVM::MMATypes::bf16
                        : element.isF32()  ? NVVM::MMATypes::tf32
                                           : NVVM::MMATypes::s8;
  std::optional<NVVM::MMAIntOverflow> overflow;
  if (element.isInteger())
    overflow = NVVM::MMAIntOverflow::wrapped;
  if (op.getFp8())
    function->setAttr(kFp8Attr, b.getUnitAttr());
  Factor lhs = Factor::lhs(*this, op, isTile(op.getLhs()) ? slotsOf(op.getLhs()) : Values());
  Factor rhs = Factor::rhs(*this, op);

  // One instruction's results are the four slots from a multiple of 4. Taking the blocks column by
  // column frees each fragment of the right operand early.
  SmallVector<unsigned> blocks;
  for (unsigned slot = 0; slot < layout.numSlots(); slot += 4)
    blocks.push_back(slot);
  auto place = [&](unsigned slot) { return std::pair(layout.indexAt(slot) % shape.n, slot); };
  llvm::sort(blocks, [&](unsigned a, unsigned b) { return place(a) < place(b); });

  Values sums = slotsOf(op.getAccumulator());
  auto four = LLVM::LLVMStructType::getLiteral(b.getContext(),
                                               SmallVector<Type>(4, op.getType().getElementType()));
  // From a fragment's first register to its second along k.
  unsigned half = element.isF32() ? 1 : shape.depth() / 2;
  for (unsigned k = 0; k < shape.k; k += shape.depth()) {
    for (unsigned slot : blocks) {
      unsigned row = layout.indexAt(slot) / shape.n;
      unsigned column = layout.indexAt(slot) % shape.n;
      Values a = {lhs.word(row, k, element), lhs.word(row + 8, k, element),
                  lhs.word(row, k + half, element), lhs.word(row + 8, k + half, element)};
      Values c = {rhs.word(column, k, element), rhs.word(column, k + half, element)};
      if (op.getFp8()) {
        for (auto [i, part] : llvm::enumerate(multiplyFp8(b, *op.getFp8(), a, c)))
          sums[slot + i] = b.addf(sums[slot + i], part);
        continue;
      }
      Value result = NVVM::MmaOp::create(
          b, four, a, c, ArrayRef(sums).slice(slot, 4), {16, 8, shape.depth()}, std::nullopt,
          overflow, std::array{type, type}, std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
      llvm::copy(b.unpack(result), sums.begin() + slot);
    }
  }
  define(op, sums);
}

void ThreadLowering::multiplyScalars(MmaOp op) {
  DotShape shape = DotShape::of(op);
  LinearLayout layout = layoutFor(op);
  Type sumType = op.getType().getElementType();
  auto trip = [&](Value start, ValueRange before) {
    Factor lhs = Factor::lhs(*this, op);
    Factor rhs = Factor::rhs(*this, op);
    lhs.startAt(start, shape.depth(), shape.k);
    rhs.startAt(start, shape.depth(), shape.k);
    Values sums = before;
    for (unsigned k = 0; k < shape.depth(); ++k) {
      DenseMap<unsigned, Value> rows, columns;
      auto widened = [&](Factor& factor, DenseMap<unsigned, Value>& known, unsigned outer) {
        Value& value = known[outer];
        return value = value ? value : b.resize(factor.element(outer, k), sumType);
      };
      for (auto [slot, sum] : llvm::enumerate(sums)) {
        Value left = widened(lhs, rows, layout.indexAt(slot) / shape.n);
        sum = b.multiplyAdd(left, widened(rhs, columns, layout.indexAt(slot) % shape.n), sum);
      }
    }
    return sums;
  };
  Value begin = b.i32(0);
  define(op, b.loop(begin, b.i32(shape.k), shape.depth(), slotsOf(op.getAccumulator()), trip));
}

} // namespace mlir::tile
