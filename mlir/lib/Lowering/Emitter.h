// A builder with short names for the scalar and vector code that lowerings write.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::tile {

using Values = SmallVector<Value, 4>;

/// Integer operations are signed, and fold as they are built.
class Emitter : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, at its location.
  explicit Emitter(Operation* op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  /// A constant of a scalar, vector or tile type.
  Value integer(Type type, int64_t value);
  Value real(Type type, double value);
  Value i32(int64_t value) { return integer(getI32Type(), value); }
  Value i64(int64_t value) { return integer(getI64Type(), value); }
  Value boolean(bool value) { return integer(getI1Type(), value); }

  Value add(Value a, Value b) { return createOrFold<arith::AddIOp>(a, b); }
  Value sub(Value a, Value b) { return createOrFold<arith::SubIOp>(a, b); }
  Value mul(Value a, Value b) { return createOrFold<arith::MulIOp>(a, b); }
  Value min(Value a, Value b) { return createOrFold<arith::MinSIOp>(a, b); }
  Value max(Value a, Value b) { return createOrFold<arith::MaxSIOp>(a, b); }
  Value bitAnd(Value a, Value b) { return createOrFold<arith::AndIOp>(a, b); }
  Value bitOr(Value a, Value b) { return createOrFold<arith::OrIOp>(a, b); }
  Value bitXor(Value a, Value b) { return createOrFold<arith::XOrIOp>(a, b); }
  Value add(Value a, int64_t b) { return b ? add(a, like(a, b)) : a; }
  Value mul(Value a, int64_t b) { return b == 1 ? a : mul(a, like(a, b)); }
  Value bitAnd(Value a, int64_t b) { return bitAnd(a, like(a, b)); }
  Value shiftLeft(Value a, int bits) { return createOrFold<arith::ShLIOp>(a, like(a, bits)); }
  /// Shifts zeros in.
  Value shiftRight(Value a, int bits) { return createOrFold<arith::ShRUIOp>(a, like(a, bits)); }
  /// `a - step` in 64 bits for a positive step, or the least i64 if that would overflow.
  Value stepBack(Value a, Value step) { return sub(max(a, add(step, INT64_MIN)), step); }
  Value clamp(Value a, int64_t low, int64_t high) {
    return min(max(a, like(a, low)), like(a, high));
  }

  Value compare(arith::CmpIPredicate predicate, Value a, Value b) {
    return createOrFold<arith::CmpIOp>(predicate, a, b);
  }
  Value compare(arith::CmpFPredicate predicate, Value a, Value b) {
    return createOrFold<arith::CmpFOp>(predicate, a, b);
  }
  Value less(Value a, Value b) { return compare(arith::CmpIPredicate::slt, a, b); }
  Value atLeast(Value a, Value b) { return compare(arith::CmpIPredicate::sge, a, b); }
  Value isZero(Value a) { return compare(arith::CmpIPredicate::eq, a, like(a, 0)); }
  Value isNonZero(Value a) { return compare(arith::CmpIPredicate::ne, a, like(a, 0)); }
  Value select(Value condition, Value a, Value b) {
    return createOrFold<arith::SelectOp>(condition, a, b);
  }

  Value addf(Value a, Value b) { return arith::AddFOp::create(*this, a, b); }
  Value subf(Value a, Value b) { return arith::SubFOp::create(*this, a, b); }
  Value mulf(Value a, Value b) { return arith::MulFOp::create(*this, a, b); }
  Value divf(Value a, Value b) { return arith::DivFOp::create(*this, a, b); }
  /// `a * b + c`, for integers or floats. Floats fuse where the machine can.
  Value multiplyAdd(Value a, Value b, Value c);

  /// Changes the width of each integer or of each float. An i1 becomes 0 or 1.
  Value resize(Value value, Type element);
  /// The same for integers, which are extended with zeros.
  Value resizeUnsigned(Value value, Type element);
  /// The same bits as elements of another type, for a scalar or a tile of the kernel.
  Value reinterpret(Value value, Type element) {
    return createOrFold<arith::BitcastOp>(withElementType(value.getType(), element), value);
  }
  /// The same bits as another type of the same total size.
  Value bitcast(Value value, Type type);
  /// The same bits as elements of another type of the same width.
  Value bitcastEach(Value value, Type element) {
    return bitcast(value, withElementType(value.getType(), element));
  }

  /// Booleans take a byte in memory: these convert to and from that form.
  Type storedType(Type type);
  Value toStored(Value value) { return resizeBoolean(value, getI8Type()); }
  Value fromStored(Value value, Type element) {
    return element.isInteger(1) ? isNonZero(value) : value;
  }

  /// A vector of `width` from a scalar, or from a vector of one or of `width` elements.
  Value splat(Value value, unsigned width);
  Value pack(ValueRange scalars);
  /// The elements of a vector, or the fields of a struct.
  Values unpack(Value whole);
  Value element(Value vector, unsigned position);
  Value shuffle(Value a, Value b, ArrayRef<int32_t> picks);
  /// Lane i of the result is lane `i ^ mask`.
  Value swapLanes(Value vector, unsigned mask);
  /// Whether every lane of a vector of booleans holds.
  Value allLanes(Value mask);

  Type pointerType(unsigned space = 0) { return LLVM::LLVMPointerType::get(getContext(), space); }
  /// Moves a pointer by `count` of `element`. A vector of counts gives a vector of pointers.
  Value advance(Value pointer, Type element, Value count);
  Value load(Type type, Value pointer, unsigned alignment);
  void store(Value value, Value pointer, unsigned alignment);

  /// Builds `for (i = begin; i < end; i += step)`, which carries values from one trip to the next.
  Values loop(Value begin, Value end, int64_t step, ValueRange initial,
              function_ref<Values(Value, ValueRange)> body);
  void loop(Value begin, Value end, int64_t step, function_ref<void(Value)> body);
  Values branch(Value condition, function_ref<Values()> then, function_ref<Values()> otherwise);
  /// `condition`, marked so that the code for when it fails is kept out of the way.
  Value likely(Value condition);
  void when(Value condition, function_ref<void()> then);

  /// The address of a constant string that ends in a zero.
  Value string(StringRef text, unsigned space = 0);
  /// Calls a function that is defined outside the module.
  void call(StringRef name, LLVM::LLVMFunctionType type, ValueRange arguments);

private:
  Value like(Value other, int64_t value) { return integer(other.getType(), value); }
  Value resizeBoolean(Value value, Type element);
  ModuleOp module();
};

/// The number of elements in a vector.
inline unsigned widthOf(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

} // namespace mlir::tile
