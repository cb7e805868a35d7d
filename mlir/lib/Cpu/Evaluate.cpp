// Tiles as expressions of a position, and transposition within registers.

#include "mlir/lib/Cpu/VectorLowering.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tile {
namespace {

Values sourceIndex(TransposeOp op, const Values& index) {
  Values source(index.size());
  for (auto [axis, position] : llvm::zip(op.getOrder(), index))
    source[axis] = position;
  return source;
}

/// The first `width` elements of a vector, repeated if it has fewer.
Value fitWidth(Emitter& b, Value vector, unsigned width) {
  if (widthOf(vector) == width)
    return vector;
  auto pick = [&](int32_t lane) -> int32_t { return lane % widthOf(vector); };
  return b.shuffle(vector, vector, llvm::map_to_vector(llvm::seq<int32_t>(width), pick));
}

/// Transposes a square by exchanging each bit of the row number with that bit of the lane number.
void transposeSquare(Emitter& b, MutableArrayRef<Value> rows) {
  int32_t size = rows.size();
  for (int32_t bit = 1; bit < size; bit *= 2) {
    SmallVector<int32_t> low, high;
    for (int32_t lane = 0; lane < size; ++lane) {
      low.push_back(lane & bit ? size + lane - bit : lane);
      high.push_back(low.back() + bit);
    }
    for (int32_t row = 0; row < size; ++row) {
      if (row & bit)
        continue;
      Value first = rows[row];
      rows[row] = b.shuffle(first, rows[row + bit], low);
      rows[row + bit] = b.shuffle(first, rows[row + bit], high);
    }
  }
}

/// A sum or difference with a product that nothing else reads, as one operation; otherwise null.
/// LLVM fuses only what it leaves in one block, so the branches of a load could change a rounding.
Value fuseProduct(Emitter& b, Operation* op, ValueRange operands) {
  if (!isa<arith::AddFOp, arith::SubFOp>(op) || operands[0] == operands[1])
    return {};
  for (unsigned side : {0, 1}) {
    auto product = operands[side].getDefiningOp<arith::MulFOp>();
    if (!product || !product->use_empty() || !op->getOperand(side).hasOneUse())
      continue;
    Value factor = product.getLhs(), term = operands[1 - side];
    if (isa<arith::SubFOp>(op)) {
      Value& subtracted = side == 0 ? term : factor;
      subtracted = arith::NegFOp::create(b, subtracted);
    }
    return b.multiplyAdd(factor, product.getRhs(), term);
  }
  return {};
}

} // namespace

Value VectorLowering::evaluate(Value tile, const Position& at) {
  if (!isTile(tile))
    return b.pack(scalar(tile));
  if (Value buffer = buffers.lookup(tile))
    return read(buffer, tileType(tile), at);
  return compute(tile.getDefiningOp(), at);
}

Value VectorLowering::evaluateScalar(Value value, const Position& at) {
  return b.element(evaluate(value, at), 0);
}

Value VectorLowering::compute(Operation* op, const Position& at) {
  return TypeSwitch<Operation*, Value>(op)
      .Case<arith::ConstantOp, SplatOp>([&](auto) { return b.pack(uniformScalar(op)); })
      .Case([&](IotaOp) { return countFrom(b.resize(at.index[0], b.getI32Type()), at.width); })
      .Case([&](BroadcastOp broadcast) {
        return evaluate(broadcast.getSource(),
                        withinSource(broadcast, at, innerAxis(shapeOf(broadcast))));
      })
      .Case([&](ReshapeOp reshape) {
        if (ConcatOp pairs = interleavingOf(reshape))
          return evaluatePairs(pairs, at);
        return evaluate(reshape.getSource(), withinSource(reshape, at));
      })
      .Case([&](TransposeOp transpose) {
        return evaluate(transpose.getSource(), {sourceIndex(transpose, at.index), at.width});
      })
      .Case([&](SliceOp slice) { return evaluateSlice(slice, at); })
      .Case([&](FlipOp flip) { return evaluateFlip(flip, at); })
      .Case([&](LoadOp load) { return loadWindow(load, at); })
      .Case([&](GatherOp load) { return gather(load, at); })
      .Default([&](Operation*) {
        DenseMap<Value, Value> vectors;
        return computeElementwise(op, at, vectors);
      });
}

Value VectorLowering::computeElementwise(Operation* op, const Position& at,
                                         DenseMap<Value, Value>& vectors) {
  Value lanes;
  if (isa<arith::SelectOp>(op) && isTile(op->getOperand(0)) && at.width > target.vectorWidth())
    lanes = leadingLanes(op->getOperand(0), at);
  unsigned width = 1;
  for (Value operand : op->getOperands().drop_front(lanes ? 1 : 0)) {
    if (!vectors.contains(operand)) {
      bool isPart =
          isTile(operand) && !buffers.contains(operand) && isElementwise(operand.getDefiningOp());
      Value vector =
          isPart ? computeElementwise(operand.getDefiningOp(), at, vectors) : evaluate(operand, at);
      vectors[operand] = vector;
    }
    width = std::max(width, widthOf(vectors[operand]));
  }
  if (lanes)
    return selectLeading(lanes, b.splat(vectors[op->getOperand(1)], at.width),
                         b.splat(vectors[op->getOperand(2)], at.width));
  if (isa<math::MathDialect>(op->getDialect()))
    prefetchDuring(op, at);
  auto widen = [&](Value operand) { return b.splat(vectors[operand], width); };
  Values operands = llvm::map_to_vector<4>(op->getOperands(), widen);
  Value fused = fuseProduct(b, op, operands);
  return fused ? fused : applyElementwise(op, operands);
}

Value VectorLowering::evaluateBeyond(Value tile, const Position& at, unsigned along,
                                     DenseMap<Value, Value>& vectors) {
  if (Value known = vectors.lookup(tile))
    return known;
  Operation* op = isTile(tile) ? tile.getDefiningOp() : nullptr;
  Value vector;
  if (auto load = dyn_cast_or_null<LoadOp>(op))
    vector = scalar(load.getFill());
  else if (isElementwise(op))
    vector = applyElementwise(op, llvm::map_to_vector<4>(op->getOperands(), [&](Value operand) {
                                return evaluateBeyond(operand, at, along, vectors);
                              }));
  else if (auto broadcast = dyn_cast_or_null<BroadcastOp>(op))
    vector = evaluate(broadcast.getSource(), withinSource(broadcast, at, along));
  else
    vector = op ? uniformScalar(op) : scalar(tile);
  return vectors[tile] = b.splat(vector, at.width);
}

Value VectorLowering::leadingLanes(Value mask, const Position& at) {
  if (at.width == 1)
    return b.select(evaluateScalar(mask, at), b.i64(INT32_MAX), b.i64(0));
  Operation* op = mask.getDefiningOp();
  if (auto broadcast = dyn_cast_or_null<BroadcastOp>(op))
    return leadingLanes(broadcast.getSource(),
                        withinSource(broadcast, at, innerAxis(shapeOf(mask))));
  if (auto reshape = dyn_cast_or_null<ReshapeOp>(op);
      reshape && matchAxes(shapeOf(reshape.getSource()), shapeOf(mask)))
    return leadingLanes(reshape.getSource(), withinSource(reshape, at));
  if (isa_and_present<arith::AndIOp>(op) && !buffers.contains(mask)) {
    Value first = leadingLanes(op->getOperand(0), at);
    Value second = first ? leadingLanes(op->getOperand(1), at) : Value();
    return second ? b.min(first, second) : Value();
  }
  auto compare = dyn_cast_or_null<arith::CmpIOp>(op);
  auto end = compare ? compare.getRhs().getDefiningOp<SplatOp>() : nullptr;
  if (!end || compare.getPredicate() != arith::CmpIPredicate::slt ||
      !compare.getLhs().getDefiningOp<IotaOp>())
    return {};
  return b.sub(b.resize(scalar(end.getSource()), b.getI64Type()), at.index[0]);
}

/// Nearly always all lanes hold, and a branch is cheaper than making a mask for each register.
Value VectorLowering::selectLeading(Value lanes, Value chosen, Value other) {
  unsigned width = widthOf(chosen);
  auto blend = [&] {
    Value end = b.splat(b.resize(b.max(lanes, b.i64(0)), b.getI32Type()), width);
    return Values{b.select(b.less(countFrom(b.i32(0), width), end), chosen, other)};
  };
  return b.branch(
      b.likely(b.atLeast(lanes, b.i64(width))), [&] { return Values{chosen}; }, blend)[0];
}

Position VectorLowering::withinSource(ReshapeOp op, const Position& at) {
  SmallVector<int> axes = *matchAxes(shapeOf(op.getSource()), shapeOf(op));
  auto pick = [&](int axis) { return axis < 0 ? b.i64(0) : at.index[axis]; };
  return {llvm::map_to_vector<4>(axes, pick), at.width};
}

/// The vector runs along `along`, which need not be the inner axis of the broadcast's result.
Position VectorLowering::withinSource(BroadcastOp op, const Position& at, unsigned along) {
  ArrayRef<int64_t> from = shapeOf(op.getSource());
  Position source = at;
  for (auto [index, size] : llvm::zip(source.index, from))
    index = size == 1 ? b.i64(0) : index;
  source.width = from[along] == 1 ? 1 : at.width;
  return source;
}

Value VectorLowering::countFrom(Value first, unsigned width) {
  Value steps =
      arith::ConstantOp::create(b, b.getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(width))));
  return b.add(b.splat(first, width), b.resize(steps, first.getType()));
}

void VectorLowering::lowerTranspose(TransposeOp op) {
  ArrayRef<int64_t> shape = shapeOf(op);
  unsigned across = innerAxis(shape);
  unsigned down =
      llvm::find(op.getOrder(), innerAxis(shapeOf(op.getSource()))) - op.getOrder().begin();
  unsigned width = widthFor(shape);
  unsigned height = widthFor(shapeOf(op.getSource()));
  SmallVector<int64_t> steps(shape.size(), 1);
  steps[across] = width;
  steps[down] = height;

  Value buffer = allocate(op.getType());
  forEachBlock(shape, extents.observed(op), steps, [&](const Values& index) {
    Position corner{index, width};
    unsigned side = std::max(width, height);
    SmallVector<Value> rows;
    for (unsigned row = 0; row < width; ++row) {
      Values source = sourceIndex(op, corner.with(across, b.add(index[across], row)).index);
      rows.push_back(fitWidth(b, evaluate(op.getSource(), {source, height}), side));
    }
    rows.resize(side, Value(rows.front()));
    transposeSquare(b, rows);
    for (unsigned row = 0; row < height; ++row)
      write(fitWidth(b, rows[row], width), buffer, op.getType(),
            corner.with(down, b.add(index[down], row)));
  });
  buffers[op] = buffer;
}

} // namespace mlir::tile
