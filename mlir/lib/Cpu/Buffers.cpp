// Tiles in scratch memory, and the loops that walk them.

#include "mlir/lib/Cpu/VectorLowering.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::tile {

Value VectorLowering::allocate(RankedTensorType type) {
  return AllocOp::create(b, b.pointerType(), arena, type.getNumElements() * elementBytes(type),
                         kCacheLine, IntegerAttr());
}

bool VectorLowering::isShortRow(ArrayRef<int64_t> shape) const {
  int64_t length = shape[innerAxis(shape)];
  return length == ShapedType::getNumElements(shape) && length <= kShortRow * widthFor(shape);
}

/// LLVM turns a slot of the stack into registers, if every access to it is at a constant place.
Value VectorLowering::allocateVariable(RankedTensorType type) {
  if (!isShortRow(type.getShape()))
    return allocate(type);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(arena);
  Value bytes = b.i64(type.getNumElements() * elementBytes(type));
  return LLVM::AllocaOp::create(b, b.pointerType(), b.getI8Type(), bytes, kCacheLine);
}

Value VectorLowering::destination(Value tile) {
  if (Value dead = fusion.overwrites(tile))
    return buffers.lookup(dead);
  RankedTensorType type = tileType(tile);
  bool isTiny = type.getNumElements() * elementBytes(type) <= kCacheLine;
  return isTiny ? allocateVariable(type) : allocate(type);
}

Value VectorLowering::bufferOf(Value tile) {
  if (Value buffer = buffers.lookup(tile))
    return buffer;
  if (auto reshape = tile.getDefiningOp<ReshapeOp>())
    return bufferOf(reshape.getSource());
  Value buffer = allocate(tileType(tile));
  fill(buffer, tile, extents.observed(tile));
  return buffer;
}

Value VectorLowering::offsetBy(Value pointer, Type element, ValueRange index, ValueRange strides) {
  // With their constants left to the last, the vectors of an unrolled loop share one register.
  int64_t fixed = 0;
  for (auto [position, stride] : llvm::zip(index, strides)) {
    Value varying = position;
    std::optional<int64_t> step = getConstantIntValue(stride);
    while (auto sum = varying.getDefiningOp<arith::AddIOp>()) {
      std::optional<int64_t> constant = getConstantIntValue(sum.getRhs());
      if (!step || !constant)
        break;
      fixed += *constant * *step;
      varying = sum.getLhs();
    }
    if (std::optional<int64_t> constant = getConstantIntValue(varying); step && constant)
      fixed += *constant * *step;
    else
      pointer = b.advance(pointer, element, b.mul(varying, stride));
  }
  return fixed ? b.advance(pointer, element, b.i64(fixed)) : pointer;
}

Value VectorLowering::address(Value buffer, RankedTensorType type, ValueRange index) {
  Values positions, strides;
  for (auto [axis, position] : llvm::enumerate(index)) {
    if (type.getDimSize(axis) > 1) {
      positions.push_back(position);
      strides.push_back(b.i64(axisStride(type.getShape(), axis)));
    }
  }
  return offsetBy(buffer, lowerType(type.getElementType()), positions, strides);
}

Value VectorLowering::read(Value buffer, RankedTensorType type, const Position& at) {
  auto vector = VectorType::get(at.width, lowerType(type.getElementType()));
  return b.load(vector, address(buffer, type, at.index), elementBytes(type));
}

void VectorLowering::write(Value vector, Value buffer, RankedTensorType type, const Position& at) {
  b.store(b.splat(vector, at.width), address(buffer, type, at.index), elementBytes(type));
}

void VectorLowering::fill(Value buffer, Value tile, const Extent& extent) {
  forEachVector(
      shapeOf(tile), extent,
      [&](const Position& at) { write(evaluate(tile, at), buffer, tileType(tile), at); },
      sweepWidth(tile));
}

bool VectorLowering::cutsAtMultiple(const Limit& limit, int64_t step) const {
  return indices.isMultiple(limit.end, step) &&
         (!limit.start || indices.isMultiple(limit.start, step));
}

/// A loop's counter is below its end, and so a whole step below it if the step divides both.
bool VectorLowering::staysWithinLoop(const Limit& limit, int64_t size) const {
  Value counter = limit.start;
  int64_t offset = 0;
  if (auto sum = counter ? counter.getDefiningOp<arith::AddIOp>() : nullptr) {
    counter = sum.getLhs();
    offset = getConstantIntValue(sum.getRhs()).value_or(-1);
  }
  scf::ForOp loop = counter ? loopCountedBy(counter) : nullptr;
  if (!loop || loop.getUnsignedCmp() || loop.getUpperBound() != limit.end)
    return false;
  int64_t step = getConstantIntValue(loop.getStep()).value_or(0);
  return step > 0 && llvm::isPowerOf2_64(step) && offset >= 0 && offset <= step - size &&
         cutsAtMultiple({counter, limit.end}, step);
}

Value VectorLowering::count(const Limits& limits, int64_t size) {
  Value result = b.i64(size);
  for (const Limit& limit : limits) {
    if (staysWithinLoop(limit, size))
      continue;
    Value end = b.resize(scalar(limit.end), b.getI64Type());
    result = b.min(result, limit.start ? b.sub(end, scalar(limit.start)) : end);
  }
  return b.max(result, b.i64(0));
}

unsigned VectorLowering::widthFor(ArrayRef<int64_t> shape) const {
  return std::min<int64_t>(shape[innerAxis(shape)], target.vectorWidth());
}

bool VectorLowering::widens(Value tile, DenseSet<Value>& seen) {
  if (!isTile(tile) || !seen.insert(tile).second)
    return true;
  if (elementBytes(tile.getType()) > 4)
    return false;
  Operation* op = tile.getDefiningOp();
  if (buffers.contains(tile) || isa<arith::ConstantOp, SplatOp, IotaOp, LoadOp>(op))
    return true;
  return (isElementwise(op) || isa<BroadcastOp>(op) ||
          (isa<ReshapeOp>(op) && !interleavingOf(tile))) &&
         llvm::all_of(op->getOperands(), [&](Value operand) { return widens(operand, seen); });
}

/// LLVM splits a wide operation into neighbouring instructions, so the chains of several registers
/// are interleaved. One after another they would be more than a processor can look ahead. A window
/// also tests its bounds only once for all of them, which free masks have no need of.
unsigned VectorLowering::sweepWidth(ValueRange tiles) {
  ArrayRef<int64_t> shape = shapeOf(tiles.front());
  DenseSet<Value> seen;
  bool isWide = !target.hasFreeMasks() && !isShortRow(shape) &&
                llvm::all_of(tiles, [&](Value tile) { return widens(tile, seen); });
  return isWide ? groupLength(shape) : widthFor(shape);
}

int64_t VectorLowering::groupLength(ArrayRef<int64_t> shape) const {
  return std::min<int64_t>(shape[innerAxis(shape)],
                           widthFor(shape) * (isShortRow(shape) ? kShortRow : kUnroll));
}

void VectorLowering::forEachBlock(ArrayRef<int64_t> shape, const Extent& extent,
                                  ArrayRef<int64_t> steps, function_ref<void(const Values&)> body) {
  Values ends;
  for (auto [limits, size] : llvm::zip(extent, shape))
    ends.push_back(count(limits, size));
  Values index(shape.size(), b.i64(0));
  auto nest = [&](auto& self, size_t axis) -> void {
    if (axis == shape.size())
      return body(index);
    if (steps[axis] == shape[axis])
      return self(self, axis + 1);
    b.loop(b.i64(0), ends[axis], steps[axis], [&](Value position) {
      index[axis] = position;
      self(self, axis + 1);
    });
  };
  nest(nest, 0);
}

void VectorLowering::forEachGroup(ArrayRef<int64_t> shape, const Extent& extent,
                                  function_ref<void(ArrayRef<Position>)> body, unsigned width) {
  unsigned inner = innerAxis(shape);
  width = width ? width : widthFor(shape);
  SmallVector<int64_t> steps(shape.size(), 1);
  steps[inner] = groupLength(shape);
  forEachBlock(shape, extent, steps, [&](const Values& index) {
    SmallVector<Position, kUnroll> group;
    for (int64_t offset = 0; offset < steps[inner]; offset += width)
      group.push_back(Position{index, width}.with(inner, b.add(index[inner], offset)));
    body(group);
  });
}

void VectorLowering::forEachVector(ArrayRef<int64_t> shape, const Extent& extent,
                                   function_ref<void(const Position&)> body, unsigned width) {
  forEachGroup(
      shape, extent, [&](ArrayRef<Position> group) { llvm::for_each(group, body); }, width);
}

void VectorLowering::forEachElement(ArrayRef<int64_t> shape,
                                    function_ref<void(const Position&)> body) {
  forEachBlock(shape, Extent(shape.size()), SmallVector<int64_t>(shape.size(), 1),
               [&](const Values& index) { body({index, 1}); });
}

} // namespace mlir::tile
