#include "mlir/lib/Lowering/Atomics.h"

namespace mlir::tile {
namespace {

constexpr LLVM::AtomicOrdering kRelaxed = LLVM::AtomicOrdering::monotonic;

LLVM::AtomicBinOp operationOf(AtomicKind kind, bool isFloat) {
  switch (kind) {
  case AtomicKind::Add:
    return isFloat ? LLVM::AtomicBinOp::fadd : LLVM::AtomicBinOp::add;
  case AtomicKind::Min:
    return LLVM::AtomicBinOp::min;
  case AtomicKind::Max:
    return LLVM::AtomicBinOp::max;
  case AtomicKind::And:
    return LLVM::AtomicBinOp::_and;
  case AtomicKind::Or:
    return LLVM::AtomicBinOp::_or;
  case AtomicKind::Xor:
    return LLVM::AtomicBinOp::_xor;
  default:
    return LLVM::AtomicBinOp::xchg;
  }
}

Value asInteger(Emitter& b, Value value) {
  return b.bitcast(value, b.getIntegerType(value.getType().getIntOrFloatBitWidth()));
}

} // namespace

Value updateAtomically(Emitter& b, AtomicKind kind, Value pointer, Value value, StringRef scope) {
  Value operand = kind == AtomicKind::Add ? value : asInteger(b, value);
  Value old = LLVM::AtomicRMWOp::create(b, operationOf(kind, value.getType().isFloat()), pointer,
                                        operand, kRelaxed, scope);
  return b.bitcast(old, value.getType());
}

Value compareExchange(Emitter& b, Value pointer, Value expected, Value value, StringRef scope) {
  Value expectedBits = asInteger(b, expected);
  Value pair = LLVM::AtomicCmpXchgOp::create(b, pointer, expectedBits, asInteger(b, value),
                                             kRelaxed, kRelaxed, scope);
  return b.bitcast(LLVM::ExtractValueOp::create(b, pair, ArrayRef<int64_t>{0}), value.getType());
}

Value retryExchange(Emitter& b, Type bits, function_ref<Value(Value)> exchange) {
  auto retry = scf::WhileOp::create(b, bits, b.integer(bits, 0), nullptr, nullptr);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(retry.getBeforeBody());
  Value guess = retry.getBeforeArguments().front();
  Value found = exchange(guess);
  scf::ConditionOp::create(b, b.compare(arith::CmpIPredicate::ne, found, guess), found);
  b.setInsertionPointToStart(retry.getAfterBody());
  scf::YieldOp::create(b, retry.getAfterArguments());
  return retry.getResult(0);
}

} // namespace mlir::tile
