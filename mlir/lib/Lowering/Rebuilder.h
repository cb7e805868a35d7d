// The part of lowering that both targets share: scalars, pointers and control flow.
#pragma once

#include "mlir/lib/Lowering/Emitter.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::tile {

/// Writes a new function while walking a kernel in order. Scalar code and the structure of control
/// flow carry over; a target says what becomes of tiles and of memory accesses.
class Rebuilder {
public:
  virtual ~Rebuilder() = default;

  /// What a scalar or a pointer of the kernel has become.
  Value scalar(Value value) const { return scalars.lookup(value); }
  void setScalar(Value value, Value lowered) { scalars.map(value, lowered); }

  /// The type that holds a scalar or a pointer.
  virtual Type lowerType(Type type) = 0;

  /// Repeats an elementwise `op` on lowered scalars, or on vectors of one width.
  virtual Value applyElementwise(Operation* op, ValueRange operands);

  /// Applies the combiner of a reduction or a scan to scalars, or to vectors of one width.
  Values combine(Region& combiner, ValueRange lhs, ValueRange rhs);

  /// The scalar that fills a constant or a `tile.splat`.
  Value uniformScalar(Operation* op);

  Emitter b;

protected:
  explicit Rebuilder(func::FuncOp kernel) : b(kernel), kernel(kernel) {}

  /// Makes the function that replaces the kernel, and starts writing its body.
  LLVM::LLVMFuncOp startFunction(ArrayRef<Type> parameters);
  /// Lowers the kernel's body into that function, and erases the kernel.
  void finishFunction();

  virtual void lowerBlock(Block& block) { lowerOps(block.without_terminator()); }
  void lowerOps(iterator_range<Block::iterator> ops);

  /// The value of an argument of `type` that was passed in the low bits of an integer.
  Value fromBits(Value bits, Type type);

  virtual Value lowerConstant(TypedAttr value);
  /// Lowers anything but scalar arithmetic and control flow.
  virtual void lowerOp(Operation* op) = 0;

  /// Called before an `scf` op is rebuilt.
  virtual void enterControlFlow(Operation* op) {}
  /// The types of the values that carry a tile along an edge of control flow.
  virtual SmallVector<Type> carriedTypes(Value tile) = 0;
  /// The values that carry each of `sources` to its target, all at once.
  virtual SmallVector<Values> send(ValueRange sources, ValueRange targets) = 0;
  virtual void receive(Value target, ValueRange carried) = 0;

  func::FuncOp kernel;

private:
  void lowerFor(scf::ForOp op);
  void lowerIf(scf::IfOp op);
  void lowerWhile(scf::WhileOp op);
  SmallVector<Type> typesOfAll(ValueRange targets);
  Values sendAll(ValueRange sources, ValueRange targets);
  void receiveAll(ValueRange targets, ValueRange carried);

  IRMapping scalars;
};

/// The most elements that a reduction or a scan of floats takes in one after another. Its error is
/// at most that many roundings for each level of blocks, whatever the order of the elements.
constexpr int64_t kLongestFold = 64;
bool roundsAsItFolds(Operation* op);

/// The `printf` format of one line of a `tile.print`. It takes three i64 program ids, an i32 for
/// each axis, and `printedValue`.
std::string printFormat(PrintOp op);
Value printedValue(Emitter& b, Value element);

} // namespace mlir::tile
