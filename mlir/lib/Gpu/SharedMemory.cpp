#include "mlir/lib/Gpu/SharedMemory.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::tile {
namespace {

SharedAccess planFor(Value buffer, const LinearLayout& layout, bool isRead) {
  auto type = cast<SharedType>(buffer.getType());
  return SharedAccess::plan(layout, elementBytes(type.getTile()), adjacentElements(type), isRead);
}

Bases matrixBitsOf(const LinearLayout& layout, ArrayRef<unsigned> wordBits) {
  Bases bits = layout.slots;
  llvm::erase_if(bits, [&](unsigned bit) { return llvm::is_contained(wordBits, bit); });
  bits.truncate(std::min<size_t>(bits.size(), 2));
  return bits;
}

/// Lane 8m + r gives the address of row r of matrix m.
Bases matrixThreads(const SharedAccess& access, ArrayRef<unsigned> matrixBits,
                    const LinearLayout& layout) {
  Bases bases = access.phase;
  llvm::append_range(bases, matrixBits);
  bases.resize(kLaneBits, 0);
  bases.append(layout.warps);
  return bases;
}

/// By stmatrix, which takes up to four pairs of 16-bit elements from each lane.
void storeMatrices(ThreadLowering& lowering, Value buffer, const LinearLayout& layout,
                   const SharedAccess& access, ValueRange slots) {
  Emitter& b = lowering.b;
  Bases matrixBits = matrixBitsOf(layout, 1);
  unsigned count = 1U << matrixBits.size();
  SharedAddresses addresses(lowering, buffer, nullptr, matrixThreads(access, matrixBits, layout));
  forEachRun(layout, 2, [&](unsigned first, ArrayRef<unsigned>) {
    if (first & applyBases(matrixBits, count - 1))
      return;
    Values words;
    for (unsigned matrix = 0; matrix < count; ++matrix) {
      unsigned index = first | applyBases(matrixBits, matrix);
      Value pair = b.pack({slots[layout.slotOf(index)], slots[layout.slotOf(index + 1)]});
      words.push_back(b.bitcast(pair, b.getI32Type()));
    }
    NVVM::StMatrixOp::create(b, addresses.at(first), words, NVVM::MMALayout::row,
                             NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8),
                             NVVM::LdStMatrixEltType::B16);
  });
}

} // namespace

SharedAddresses::SharedAddresses(ThreadLowering& lowering, Value buffer, Value stage,
                                 ArrayRef<unsigned> threads)
    : b(lowering.b), base(lowering.scalar(buffer)), offset(b.i32(0)) {
  auto type = cast<SharedType>(buffer.getType());
  inverse = *type.getLayout().getValue().invertSlots();
  for (unsigned& slot : inverse)
    slot *= elementBytes(type.getTile());
  if (stage)
    base = b.advance(base, b.getI8Type(), b.mul(lowering.scalar(stage), type.getStageBytes()));
  vary(threads, lowering.thread);
}

void SharedAddresses::vary(ArrayRef<unsigned> bases, Value input) {
  Bases offsets;
  for (unsigned basis : bases) {
    offsets.push_back(applyBases(inverse, basis));
    variedBits |= offsets.back();
  }
  offset = b.bitXor(offset, emitLinearMap(b, offsets, input));
}

Value SharedAddresses::at(unsigned index) {
  // Where a constant meets no varying bit, XOR is addition, which the instruction does for free.
  unsigned fixed = applyBases(inverse, index);
  Value varying = b.advance(base, b.getI8Type(), b.bitXor(offset, b.i32(fixed & variedBits)));
  return b.advance(varying, b.getI8Type(), b.i32(fixed & ~variedBits));
}

SharedReader::SharedReader(ThreadLowering& lowering, Value buffer, Value stage,
                           const LinearLayout& layout)
    : b(lowering.b), type(cast<SharedType>(buffer.getType()).getTile().getElementType()),
      layout(layout), access(planFor(buffer, layout, /*isRead=*/true)),
      wordBits(access.kind == SharedAccess::TransposedMatrix ? Bases{layout.slots.front()}
                                                             : bitsOf(access.length - 1)),
      matrixBits(matrixBitsOf(layout, wordBits)),
      addresses(lowering, buffer, stage, threadBases()) {}

Bases SharedReader::threadBases() const {
  return access.kind == SharedAccess::Vector ? layout.threads()
                                             : matrixThreads(access, matrixBits, layout);
}

void SharedReader::readMatrices(unsigned index) {
  unsigned count = 1U << matrixBits.size();
  unsigned first =
      index & ~applyBases(wordBits, access.length - 1) & ~applyBases(matrixBits, count - 1);
  Type result = b.getI32Type();
  if (count > 1)
    result = LLVM::LLVMStructType::getLiteral(b.getContext(), SmallVector<Type>(count, result));
  Value loaded = NVVM::LdMatrixOp::create(
      b, result, addresses.at(first), count,
      access.kind == SharedAccess::Matrix ? NVVM::MMALayout::row : NVVM::MMALayout::col,
      NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8), NVVM::LdStMatrixEltType::B16);
  for (auto [matrix, word] : llvm::enumerate(count > 1 ? b.unpack(loaded) : Values{loaded})) {
    Value elements = b.bitcast(word, VectorType::get(access.length, b.storedType(type)));
    for (unsigned position = 0; position < access.length; ++position)
      places[first | applyBases(matrixBits, matrix) | applyBases(wordBits, position)] = {elements,
                                                                                         position};
  }
}

SharedReader::Place SharedReader::find(unsigned index) {
  if (places.contains(index))
    return places[index];
  if (access.kind != SharedAccess::Vector) {
    readMatrices(index);
    return places[index];
  }
  unsigned first = index & -access.length;
  Value vector = b.load(VectorType::get(access.length, b.storedType(type)), addresses.at(first),
                        access.length * elementBytes(type));
  for (unsigned position = 0; position < access.length; ++position)
    places[first + position] = {vector, position};
  return places[index];
}

Value SharedReader::element(unsigned index) {
  Place place = find(index);
  return b.fromStored(b.element(place.vector, place.position), type);
}

Value SharedReader::word(ArrayRef<unsigned> indices) {
  Value vector = find(indices.front()).vector;
  bool isRead = widthOf(vector) == indices.size();
  for (auto [position, index] : llvm::enumerate(indices))
    isRead = isRead && find(index).vector == vector && find(index).position == position;
  if (isRead)
    return vector;
  return b.pack(llvm::map_to_vector(indices, [&](unsigned index) { return element(index); }));
}

void ThreadLowering::storeToShared(Value tile, Value buffer) {
  LinearLayout layout = layoutFor(tile);
  Values slots = slotsOf(tile);
  // Hopper can store what ldmatrix can load.
  if (SharedAccess access = planFor(buffer, layout, /*isRead=*/true);
      kernel->hasAttr(kWarpgroupsAttr) && access.kind == SharedAccess::Matrix &&
      access.length == 2 && layout.copyMask() == 0)
    return storeMatrices(*this, buffer, layout, access, slots);
  unsigned length = planFor(buffer, layout, /*isRead=*/false).length;
  SharedAddresses addresses(*this, buffer, nullptr, layout.threads());
  b.when(isFirstThread(layout.copyMask()), [&] {
    forEachRun(layout, length, [&](unsigned first, ArrayRef<unsigned> run) {
      Value vector =
          b.pack(llvm::map_to_vector(run, [&](unsigned slot) { return b.toStored(slots[slot]); }));
      b.store(vector, addresses.at(first), length * elementBytes(tile.getType()));
    });
  });
}

void ThreadLowering::lowerSharedLoad(SharedLoadOp op) {
  SharedReader reader(*this, op.getBuffer(), op.getStage(), layoutFor(op));
  defineEach(op, [&](unsigned index) { return reader.element(index); });
}

} // namespace mlir::tile
