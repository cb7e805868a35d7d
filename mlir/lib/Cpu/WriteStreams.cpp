// A large tensor that a kernel only stores rows to is written past the cache, by way of the
// thread's buffers in runtime/cpu/write_stream.h.

#include "mlir/lib/Cpu/VectorLowering.h"
#include "serra/mlir/Analysis/Flow.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

// The layout of `serra::cpu::WriteStreams`.
constexpr unsigned kStreamCount = 4;
constexpr int64_t kLine = 64, kBatch = 1024, kLongestRow = 16384;
constexpr int64_t kBeginOffset = 0, kEndOffset = 8, kRoomMakerOffset = 16, kBufferOffset = 64;
constexpr int64_t kStreamBytes = kBufferOffset + 2 * kLine + kBatch + kLongestRow;

bool storesLongRows(Operation* op, Value argument) {
  auto store = dyn_cast<StoreOp>(op);
  if (!store || argumentsBehind(store.getBase()).getArrayRef() != ArrayRef(argument))
    return false;
  ArrayRef<int64_t> shape = store.getTileType().getShape();
  int64_t bytes = shape[innerAxis(shape)] * elementBytes(store.getTileType());
  return bytes >= kLine && bytes <= kLongestRow &&
         matchPattern(store.getStrides()[innerAxis(shape)], m_One());
}

} // namespace

void VectorLowering::openStreams() {
  SmallVector<Operation*> accesses;
  // Memory does not bound a kernel with products, and an atomic may promise that stores are seen.
  WalkResult walked = kernel.walk([&](Operation* op) {
    if (accessedPointer(op))
      accesses.push_back(op);
    return isa<DotOp, AtomicOp>(op) ? WalkResult::interrupt() : WalkResult::advance();
  });
  if (walked.wasInterrupted() || !target.unit->needs_streaming)
    return;
  SetVector<Value> outputs;
  for (Operation* op : accesses)
    if (auto store = dyn_cast<StoreOp>(op))
      outputs.insert(argumentsBehind(store.getBase()).front());
  for (Value output : outputs) {
    auto argument = dyn_cast<BlockArgument>(output);
    ValueRange layout = argument ? layoutOfArgument(argument) : ValueRange();
    if (layout.empty() || streams.size() == kStreamCount ||
        llvm::any_of(accesses, [&](Operation* op) {
          return mayAlias(accessedPointer(op), output) && !storesLongRows(op, output);
        }))
      continue;
    Value bytes = b.i64(elementBytes(cast<PointerType>(output.getType()).getElementType()));
    for (Value size : layout.take_front(layout.size() / 2))
      bytes = b.mul(bytes, scalar(size));
    Value stream = b.advance(programField(kStreams, b.pointerType()), b.getI8Type(),
                             b.i64(streams.size() * kStreamBytes));
    streams[output] = {stream, b.atLeast(bytes, programField(kLeastStreamedBytes, b.getI64Type()))};
  }
}

Value VectorLowering::isStreamed(Operation* op) {
  auto store = dyn_cast<StoreOp>(op);
  return store && !streams.empty() ? streams.lookup(argumentsBehind(store.getBase()).front()).second
                                   : Value();
}

void VectorLowering::streamRow(StoreOp op, Value address, Value bytes,
                               function_ref<void(Value, Value)> write) {
  auto [stream, isOn] = streams.lookup(argumentsBehind(op.getBase()).front());
  auto field = [&](int64_t offset) { return b.advance(stream, b.getI8Type(), b.i64(offset)); };
  auto number = [&](int64_t offset) { return b.load(b.getI64Type(), field(offset), 8); };
  auto reserve = [&] {
    Value place = LLVM::PtrToIntOp::create(b, b.getI64Type(), address);
    Value follows = b.isZero(b.sub(place, number(kEndOffset)));
    Value fits = b.less(b.sub(place, number(kBeginOffset)), b.i64(kBatch));
    b.when(b.isZero(b.bitAnd(follows, fits)), [&] {
      auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                              {b.pointerType(), b.pointerType()});
      Value maker = b.load(b.pointerType(), field(kRoomMakerOffset), 8);
      LLVM::CallOp::create(b, type, ValueRange{maker, stream, address});
    });
    b.store(b.add(place, bytes), field(kEndOffset), 8);
    Value offset = b.sub(place, b.bitAnd(number(kBeginOffset), -kLine));
    return Values{b.advance(field(kBufferOffset), b.getI8Type(), offset)};
  };
  write(isOn, b.branch(isOn, reserve, [&] { return Values{address}; }).front());
}

} // namespace mlir::tile
