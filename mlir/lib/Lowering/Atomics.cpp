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
  case AtomicKind::UMin:
    return LLVM::AtomicBinOp::umin;
  case AtomicKind::UMax:
    return LLVM::AtomicBinOp::umax;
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

} // namespace

Value asInteger(Emitter& b, Value value) {
  return b.bitcast(value, b.getIntegerType(value.getType().getIntOrFloatBitWidth()));
}

Value updatedValue(Emitter& b, AtomicKind kind, Value old, Value value) {
  bool isFloat = value.getType().isFloat();
  switch (kind) {
  case AtomicKind::Add:
    return isFloat ? b.addf(old, value) : b.add(old, value);
  case AtomicKind::Min:
    return isFloat ? arith::MinNumFOp::create(b, old, value) : b.min(old, value);
  case AtomicKind::Max:
    return isFloat ? arith::MaxNumFOp::create(b, old, value) : b.max(old, value);
  case AtomicKind::UMin:
    return arith::MinUIOp::create(b, old, value);
  case AtomicKind::UMax:
    return arith::MaxUIOp::create(b, old, value);
  case AtomicKind::And:
    return b.bitAnd(old, value);
  case AtomicKind::Or:
    return b.bitOr(old, value);
  default:
    return b.bitXor(old, value);
  }
}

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

Value loadVolatile(Emitter& b, Type type, Value pointer) {
  unsigned bytes = elementBytes(type);
  Value bits = LLVM::LoadOp::create(b, b.getIntegerType(8 * bytes), pointer, bytes,
                                    /*isVolatile=*/true);
  return b.fromStored(b.bitcast(bits, b.storedType(type)), type);
}

Value retryExchange(Emitter& b, Type bits, Value pointer, function_ref<Value(Value)> update,
                    function_ref<Value(Value, Value)> exchange) {
  auto retry = scf::WhileOp::create(b, bits, loadVolatile(b, bits, pointer), nullptr, nullptr);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(retry.getBeforeBody());
  Value guess = retry.getBeforeArguments().front(), next = update(guess);
  Value found = b.branch(
      b.compare(arith::CmpIPredicate::ne, next, guess),
      [&] { return Values{exchange(guess, next)}; }, [&] { return Values{guess}; })[0];
  scf::ConditionOp::create(b, b.compare(arith::CmpIPredicate::ne, found, guess), found);
  b.setInsertionPointToStart(retry.getAfterBody());
  scf::YieldOp::create(b, retry.getAfterArguments());
  return retry.getResult(0);
}

} // namespace mlir::tile
