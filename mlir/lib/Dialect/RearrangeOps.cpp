// Builders, verifiers and folders of the operations that move elements within a tile.

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {
namespace {

RankedTensorType resized(Value tile, unsigned axis, int64_t size) {
  SmallVector<int64_t> shape(shapeOf(tile));
  shape[axis] = size;
  return tileType(tile).clone(shape);
}

LogicalResult verifyAxis(Operation* op, unsigned axis) {
  size_t rank = shapeOf(op->getOperand(0)).size();
  if (axis >= rank || shapeOf(op->getResult(0)).size() != rank)
    return op->emitOpError("expected an axis below ") << rank << ", and a result of that rank";
  return success();
}

LogicalResult verifyShape(Operation* op, ArrayRef<int64_t> expected) {
  if (shapeOf(op->getResult(0)) != expected)
    return op->emitOpError("expected a result of shape ") << expected;
  return success();
}

} // namespace

void SliceOp::build(OpBuilder& builder, OperationState& state, Value source, unsigned axis,
                    unsigned part, int64_t size) {
  build(builder, state, resized(source, axis, size), source, axis, part);
}

unsigned SliceOp::getPartMask() {
  ArrayRef<int64_t> shape = shapeOf(getSource());
  return axisMask(shape, getAxis()) &
         -(getType().getDimSize(getAxis()) * axisStride(shape, getAxis()));
}

LogicalResult SliceOp::verify() {
  if (failed(verifyAxis(*this, getAxis())))
    return failure();
  int64_t size = getType().getDimSize(getAxis()), whole = shapeOf(getSource())[getAxis()];
  if (getStart() + size > whole)
    return emitOpError("expected a part within ") << whole << " positions";
  return verifyShape(*this, resized(getSource(), getAxis(), size).getShape());
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  if (getSource().getType() == getType())
    return getSource();
  if (auto uniform = dyn_cast_if_present<SplatElementsAttr>(adaptor.getSource()))
    return uniform.resizeSplat(getType());
  auto whole = getSource().getDefiningOp<ConcatOp>();
  if (whole && whole.getAxis() == getAxis() && whole.getFirst().getType() == getType())
    return whole->getOperand(getPart());
  return {};
}

void ConcatOp::build(OpBuilder& builder, OperationState& state, Value first, Value second,
                     unsigned axis) {
  build(builder, state, resized(first, axis, 2 * shapeOf(first)[axis]), first, second, axis);
}

unsigned ConcatOp::getPartMask() {
  return llvm::bit_floor(axisMask(getType().getShape(), getAxis()));
}

LogicalResult ConcatOp::verify() {
  if (failed(verifyAxis(*this, getAxis())))
    return failure();
  return verifyShape(*this,
                     resized(getFirst(), getAxis(), 2 * shapeOf(getFirst())[getAxis()]).getShape());
}

LogicalResult FlipOp::verify() {
  return verifyAxis(*this, getAxis());
}

/// A merge starts by comparing each position of a run with its mirror image, so that no step needs
/// a direction.
SmallVector<unsigned> SortOp::getNetwork() {
  unsigned axis = axisMask(getType().getShape(), getAxis());
  SmallVector<unsigned> steps;
  if (getBitonic())
    return llvm::to_vector(llvm::reverse(bitsOf(axis)));
  for (unsigned bit : bitsOf(axis)) {
    steps.push_back(axis & (2 * bit - 1));
    llvm::append_range(steps, llvm::reverse(bitsOf(axis & (bit - 1))));
  }
  return steps;
}

LogicalResult SortOp::verify() {
  if (Type element = getType().getElementType(); !element.isInteger() || element.isInteger(1))
    return emitOpError("expected integers, got ") << getType();
  return verifyAxis(*this, getAxis());
}

LogicalResult TakeOp::verify() {
  if (!getElementTypeOrSelf(getIndices()).isInteger(32) ||
      getElementTypeOrSelf(getSource()) != getType().getElementType())
    return emitOpError("expected i32 indices, and a result of the source's element type");
  return verifyShape(*this, shapeOf(getIndices()));
}

LogicalResult HistogramOp::verify() {
  if (!getElementTypeOrSelf(getSource()).isInteger(32) ||
      !getType().getElementType().isInteger(32) || getType().getRank() != 1)
    return emitOpError("expected i32 elements, and a one-dimensional result");
  return success();
}

} // namespace mlir::tile
