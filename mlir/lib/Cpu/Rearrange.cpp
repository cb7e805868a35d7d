// Slices, flips, concatenations, gathers, sorts and histograms within a tile, on a CPU.

#include "mlir/lib/Cpu/VectorLowering.h"

namespace mlir::tile {
namespace {

/// The most elements apart that are worth reading as whole vectors.
constexpr unsigned kMaxShuffledStride = 4;

RankedTensorType flattened(RankedTensorType type) {
  return type.clone({type.getNumElements()});
}

/// A step of a sorting network whose pairs lie within a vector.
Value sortWithin(Emitter& b, Value keys, unsigned mask) {
  int32_t width = widthOf(keys);
  Value others = b.swapLanes(keys, mask), lesser = b.min(keys, others);
  auto pick = [&](int32_t lane) { return lane & llvm::bit_floor(mask) ? width + lane : lane; };
  return b.shuffle(lesser, b.max(keys, others), llvm::map_to_vector(llvm::seq(width), pick));
}

} // namespace

Value VectorLowering::evaluateSlice(SliceOp op, const Position& at) {
  Value source = op.getSource();
  auto pairs = source.getDefiningOp<ReshapeOp>();
  Value flat =
      pairs && !buffers.contains(source) && splitsPairs(pairs) ? pairs.getSource() : Value();
  auto flatten = [&](int64_t side, unsigned width) {
    Values index(ArrayRef(at.index).drop_back());
    index.back() = b.add(b.mul(index.back(), 2), side);
    return Position{index, width};
  };
  Position first = at.with(op.getAxis(), b.add(at.index[op.getAxis()], op.getStart()));
  unsigned inner = innerAxis(shapeOf(op)), stride = axisStride(shapeOf(source), inner);
  if (flat && at.width == 1)
    return evaluate(flat, flatten(op.getStart(), 1));
  if (stride == 1 || at.width == 1)
    return evaluate(source, first);
  if (flat || (stride <= kMaxShuffledStride && buffers.contains(source))) {
    Value all = flat ? evaluateWide(flat, flatten(0, at.width * 2))
                     : read(buffers[source], tileType(source), {at.index, at.width * stride});
    auto pick = [&](int32_t lane) -> int32_t { return lane * stride + op.getStart(); };
    return b.shuffle(all, all, llvm::map_to_vector(llvm::seq<int32_t>(at.width), pick));
  }
  first.width = 1;
  return b.pack(llvm::map_to_vector(llvm::seq(at.width), [&](unsigned lane) {
    return evaluateScalar(source, first.with(inner, b.add(at.index[inner], lane)));
  }));
}

Value VectorLowering::evaluateFlip(FlipOp op, const Position& at) {
  unsigned axis = op.getAxis(), length = axis == innerAxis(shapeOf(op)) ? at.width : 1;
  Value mirrored = b.sub(b.i64(shapeOf(op)[axis] - length), at.index[axis]);
  Value vector = evaluate(op.getSource(), at.with(axis, mirrored));
  return b.swapLanes(vector, std::min(length, widthOf(vector)) - 1);
}

Value VectorLowering::evaluatePairs(ConcatOp op, const Position& at) {
  int32_t width = at.width / 2;
  Position half{at.index, at.width / 2};
  half.index.back() = b.shiftRight(at.index.back(), 1);
  half.index.push_back(b.i64(0));
  Value first = evaluateWide(op.getFirst(), half), second = evaluateWide(op.getSecond(), half);
  auto pick = [&](int32_t lane) { return lane / 2 + lane % 2 * width; };
  return b.shuffle(first, second, llvm::map_to_vector(llvm::seq(2 * width), pick));
}

void VectorLowering::lowerConcat(ConcatOp op) {
  ArrayRef<int64_t> shape = shapeOf(op.getFirst());
  unsigned axis = op.getAxis();
  Value buffer = allocate(op.getType());
  forEachVector(shape, Extent(shape.size()), [&](const Position& at) {
    Value first = evaluateWide(op.getFirst(), at), second = evaluateWide(op.getSecond(), at);
    if (axis <= innerAxis(shape)) {
      write(first, buffer, op.getType(), at);
      return write(second, buffer, op.getType(), at.with(axis, b.add(at.index[axis], shape[axis])));
    }
    // The axis had size 1 and follows the inner one, so the two take turns.
    int32_t width = at.width;
    auto pick = [&](int32_t lane) { return lane / 2 + lane % 2 * width; };
    write(b.shuffle(first, second, llvm::map_to_vector(llvm::seq(2 * width), pick)), buffer,
          op.getType(), {at.index, 2 * at.width});
  });
  buffers[op] = buffer;
}

void VectorLowering::lowerTake(TakeOp op) {
  RankedTensorType type = op.getSource().getType();
  Type element = lowerType(type.getElementType());
  Value source = bufferOf(op.getSource()), buffer = allocate(op.getType());
  forEachVector(shapeOf(op), extents.observed(op), [&](const Position& at) {
    Value places = b.bitAnd(evaluate(op.getIndices(), at), type.getNumElements() - 1);
    Values taken = llvm::map_to_vector<4>(b.unpack(places), [&](Value place) {
      return b.load(element, b.advance(source, element, place), elementBytes(element));
    });
    write(b.pack(taken), buffer, op.getType(), at);
  });
  buffers[op] = buffer;
}

/// Each pass takes one step between two vectors, and then the steps that stay within each.
void VectorLowering::lowerSort(SortOp op) {
  RankedTensorType type = flattened(op.getType());
  int64_t size = type.getNumElements();
  unsigned width = widthFor(size);
  Value buffer = allocate(type);
  fill(buffer, op.getSource(), Extent(shapeOf(op).size()));
  SmallVector<unsigned> network = op.getNetwork();
  for (ArrayRef<unsigned> steps = network; !steps.empty();) {
    unsigned far = steps.front() >= width ? steps.consume_front() : 0, top = llvm::bit_floor(far);
    ArrayRef<unsigned> near = steps.take_while([&](unsigned mask) { return mask < width; });
    steps = steps.drop_front(near.size());
    auto finish = [&](Value keys, Value place) {
      for (unsigned mask : near)
        keys = sortWithin(b, keys, mask);
      write(keys, buffer, type, {{place}, width});
    };
    b.loop(b.i64(0), b.i64(far ? size / 2 : size), width, [&](Value i) {
      if (!far)
        return finish(read(buffer, type, {{i}, width}), i);
      Value low = b.add(i, b.bitAnd(i, -int64_t{top})), high = b.bitXor(low, b.i64(far & -width));
      Value first = read(buffer, type, {{low}, width});
      Value second = b.swapLanes(read(buffer, type, {{high}, width}), far % width);
      finish(b.min(first, second), low);
      finish(b.swapLanes(b.max(first, second), far % width), high);
    });
  }
  buffers[op] = buffer;
}

void VectorLowering::lowerHistogram(HistogramOp op) {
  int64_t bins = op.getType().getNumElements();
  RankedTensorType type = op.getSource().getType();
  Type i32 = b.getI32Type();
  // What is outside is counted past the last bin, which needs no branch. Counting is a pass of its
  // own, since a count whose address comes late holds up the next.
  Value counts = allocate(op.getType().clone({bins + 1})), places = allocate(type);
  forEachVector(bins, Extent(1),
                [&](const Position& at) { write(b.i32(0), counts, op.getType(), at); });
  forEachVector(type.getShape(), Extent(type.getRank()), [&](const Position& at) {
    Value values = evaluate(op.getSource(), at);
    write(arith::MinUIOp::create(b, values, b.integer(values.getType(), bins)), places, type, at);
  });
  int64_t group = std::min<int64_t>(type.getNumElements(), 2 * kUnroll);
  b.loop(b.i64(0), b.i64(type.getNumElements()), group, [&](Value first) {
    for (int64_t i = 0; i < group; ++i) {
      Value place = b.load(i32, address(places, flattened(type), b.add(first, i)), 4);
      Value count = b.advance(counts, i32, place);
      b.store(b.add(b.load(i32, count, 4), 1), count, 4);
    }
  });
  buffers[op] = counts;
}

} // namespace mlir::tile
