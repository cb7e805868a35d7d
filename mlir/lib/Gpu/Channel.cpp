#include "mlir/lib/Gpu/Channel.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tile {

Value sharedAddress(Emitter& b, Value pointer) {
  return LLVM::PtrToIntOp::create(b, b.getI32Type(), pointer);
}

void synchronizeWarp(Emitter& b) {
  NVVM::SyncWarpOp::create(b, b.i32(-1));
}

Variable::Variable(Emitter& b)
    : b(b), cell(LLVM::AllocaOp::create(b, b.pointerType(), b.getI32Type(), b.i32(1), 4)) {
  set(b.i32(0));
}

Variable Variable::field(unsigned first, unsigned count) const {
  Variable part = *this;
  part.shift = first;
  part.mask = (1U << count) - 1;
  return part;
}

Value Variable::get() const {
  return b.bitAnd(b.shiftRight(b.load(b.getI32Type(), cell, 4), shift), static_cast<int32_t>(mask));
}

void Variable::set(Value value) const {
  Value rest = b.bitAnd(b.load(b.getI32Type(), cell, 4), static_cast<int32_t>(~(mask << shift)));
  b.store(b.bitOr(rest, b.shiftLeft(value, shift)), cell, 4);
}

Value Channel::barrier(unsigned first, Value stage) const {
  return b.add(b.add(sharedAddress(b, control), first), b.shiftLeft(stage, 3));
}

void Channel::initialize(unsigned writers, unsigned readers) const {
  for (unsigned stage = 0; stage < stages; ++stage)
    for (auto [first, arrivals] : {std::pair(kFull, writers), std::pair(kEmpty, readers)})
      emitAsm(b, llvm::formatv("mbarrier.init.shared::cta.b64 [$0], {0};", arrivals).str(), "r", {},
              barrier(first, b.i32(stage)));
}

Value Channel::lastStage(Value position) const {
  return arith::RemUIOp::create(b, b.add(position, stages - 1), b.i32(stages));
}

Value Channel::step(const Variable& position) const {
  Value now = position.get(), next = b.add(now, 1);
  position.set(llvm::isPowerOf2_32(stages)
                   ? b.bitAnd(next, 2 * stages - 1)
                   : b.select(b.less(next, b.i32(2 * stages)), next, b.i32(0)));
  return now;
}

Value Channel::await(Value position, unsigned first, int flip) const {
  Value stage, parity;
  if (llvm::isPowerOf2_32(stages)) {
    stage = b.bitAnd(position, stages - 1);
    parity = b.shiftRight(position, llvm::Log2_32(stages));
  } else {
    Value isOdd = b.atLeast(position, b.i32(stages));
    stage = b.select(isOdd, b.sub(position, b.i32(stages)), position);
    parity = b.resize(isOdd, b.getI32Type());
  }
  emitAsm(b,
          "{\n.reg .pred ended;\nagain:\n"
          "mbarrier.try_wait.parity.shared::cta.b64 ended, [$0], $1;\n@!ended bra again;\n}",
          "r,r", {}, {barrier(first, stage), b.bitXor(parity, b.i32(flip))});
  return stage;
}

void Channel::arrive(Value address, Value leads) const {
  emitAsm(b, "@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", "r,b", {}, {address, leads});
}

} // namespace mlir::tile
