// Reductions and scans on the CPU.

#include "mlir/lib/Cpu/VectorLowering.h"

namespace mlir::tile {
namespace {

/// Lanes `first`, `first + step`, ... of two vectors joined.
Value pickLanes(Emitter& b, Value low, Value high, int32_t first, int32_t step, unsigned count) {
  auto pick = [&](int32_t lane) { return first + lane * step; };
  return b.shuffle(low, high, llvm::map_to_vector(llvm::seq<int32_t>(count), pick));
}

} // namespace

Values VectorLowering::evaluateAll(ValueRange tiles, const Position& at) {
  return llvm::map_to_vector<4>(tiles, [&](Value tile) {
    Value vector = evaluateWide(tile, at);
    if (Value buffer = unwritten.lookup(tile))
      write(vector, buffer, tileType(tile), at);
    return vector;
  });
}

/// The elements of one or more lines, as a reduction or a scan takes them in.
struct VectorLowering::Steps {
  Operation* op;
  int64_t step;
  /// Those at an offset along the lines: one vector of each source, line after line.
  function_ref<Values(Value)> read;
  /// What the next step needs of a partial result.
  function_ref<Values(ValueRange)> carry;
  /// Where the lines end, if that may be early. The first step is taken regardless.
  Value end;
};

/// Folds `size` positions from `first` on, and shows `visit` each offset's partial result. A long
/// fold that rounds goes by blocks, so that a large element swallows only the rest of its own.
Values VectorLowering::foldSteps(const Steps& steps, Value first, int64_t size,
                                 function_ref<void(Value, ValueRange)> visit) {
  auto combineLines = [&](ValueRange left, ValueRange right) {
    size_t count = steps.op->getNumResults();
    Values all;
    for (size_t at = 0; at < left.size(); at += count)
      all.append(combine(steps.op->getRegion(0), left.slice(at, count), right.slice(at, count)));
    return all;
  };
  int64_t longest = kLongestFold * steps.step;
  bool isBlocked = size > longest && roundsAsItFolds(steps.op);
  int64_t stride = isBlocked ? std::max(longest, size / kLongestFold) : steps.step;
  auto foldNext = [&](Value offset, ValueRange before) {
    auto after = [&](ValueRange own) {
      return before.empty() ? Values(own) : combineLines(before, own);
    };
    auto show = [&](Value at, ValueRange own) { visit(at, after(own)); };
    if (isBlocked)
      return after(foldSteps(steps, offset, stride, visit ? decltype(visit)(show) : nullptr));
    Values partial = after(steps.read(offset));
    if (visit)
      visit(offset, partial);
    return steps.carry ? steps.carry(partial) : partial;
  };
  Values total = foldNext(first, {});
  Value end = steps.end ? b.min(b.add(first, size), steps.end) : b.add(first, size);
  if (stride < size)
    total = b.loop(b.add(first, stride), end, stride, total, foldNext);
  return total;
}

/// Folds the sources of a reduction or scan from each position of `group` on, in steps of `step`
/// along `axis`. Shows `visit` each partial result.
SmallVector<Values> VectorLowering::foldAlong(Operation* op, unsigned axis, int64_t step,
                                              ArrayRef<Position> group, PartialVisitor visit) {
  size_t count = op->getNumResults();
  ValueRange sources = op->getOperands().take_front(count);
  auto moved = [&](const Position& start, Value offset) {
    return start.with(axis, b.add(start.index[axis], offset));
  };
  auto readAll = [&](Value offset) {
    Values vectors;
    for (const Position& start : group)
      vectors.append(evaluateAll(sources, moved(start, offset)));
    return vectors;
  };
  auto visitAll = [&](Value offset, ValueRange partials) {
    for (auto [i, start] : llvm::enumerate(group))
      visit(moved(start, offset), partials.slice(i * count, count));
  };
  Value end = isa<ReduceOp>(op) ? foldedLength(cast<ReduceOp>(op)) : Value();
  Values totals =
      foldSteps({op, step, readAll, nullptr, end}, b.i64(0), shapeOf(sources.front())[axis],
                visit ? function_ref<void(Value, ValueRange)>(visitAll) : nullptr);
  return llvm::map_to_vector(llvm::seq(group.size()), [&](size_t i) {
    return Values(ArrayRef(totals).slice(i * count, count));
  });
}

Value VectorLowering::foldedLength(ReduceOp op) {
  ArrayRef<int64_t> shape = shapeOf(op.getSources().front());
  unsigned axis = op.getAxis();
  Value length = count(ExtentAnalysis::depth(op), shape[axis]);
  if (getConstantIntValue(length) == shape[axis])
    return {};
  int64_t step = axis == innerAxis(shape) ? kUnroll * widthFor(shape) : 1;
  return b.bitAnd(b.add(length, step - 1), -step);
}

Value VectorLowering::foldBeyond(ReduceOp op, const Position& at, Value folded, Value total) {
  Value source = op.getSources().front();
  Value rest = b.sub(b.i64(shapeOf(source)[op.getAxis()]), folded);
  DenseMap<Value, Value> vectors;
  Value tail = evaluateBeyond(source, at, innerAxis(shapeOf(op.getResult(0))), vectors);
  Type element = getElementTypeOrSelf(source);
  Operation* step = &op.getCombiner().front().front();
  if (isa<arith::AddFOp>(step))
    tail = b.mulf(tail, b.splat(arith::SIToFPOp::create(b, element, rest), at.width));
  if (isa<arith::AddIOp>(step))
    tail = b.mul(tail, b.splat(b.resize(rest, element), at.width));
  Value both = combine(op.getCombiner(), total, tail).front();
  return b.select(b.isZero(folded), tail, b.select(b.isZero(rest), total, both));
}

void VectorLowering::storeWhileReducing(Value tile, ReduceOp op) {
  Value buffer = destination(tile);
  Extent extent = extents.observed(tile);
  // Others may read more of it than the reduction does.
  if (extent[op.getAxis()] != ExtentAnalysis::depth(op) && !ExtentAnalysis::depth(op).empty()) {
    fill(buffer, tile, extent);
  } else {
    unwritten[tile] = buffer;
    lowerReduce(op, extent);
    unwritten.erase(tile);
  }
  buffers[tile] = buffer;
}

void VectorLowering::lowerReduce(ReduceOp op, Extent extent) {
  extent[op.getAxis()].clear();
  Value folded = foldedLength(op);
  Values results = llvm::map_to_vector<4>(op.getResults(),
                                          [&](Value result) { return allocate(tileType(result)); });
  auto writeAll = [&](const Position& at, ValueRange vectors) {
    for (auto [vector, buffer, result] : llvm::zip(vectors, results, op.getResults()))
      write(folded ? foldBeyond(op, at, folded, vector) : vector, buffer, tileType(result), at);
  };
  ArrayRef<int64_t> shape = shapeOf(op.getSources().front());
  if (op.getAxis() == innerAxis(shape) && shape[op.getAxis()] > 1) {
    reduceInnerAxis(op, extent, writeAll);
  } else {
    forEachGroup(
        shapeOf(op.getResult(0)), extent,
        [&](ArrayRef<Position> group) {
          for (auto [at, vectors] : llvm::zip(group, foldAlong(op, op.getAxis(), 1, group)))
            writeAll(at, vectors);
        },
        sweepWidth(op.getSources()));
  }
  for (auto [result, buffer] : llvm::zip(op.getResults(), results))
    buffers[result] = buffer;
}

/// First folds each row down to one vector. Then a vector's worth of rows is finished together,
/// which takes about one combination for each row where a row alone would take one for each
/// halving.
void VectorLowering::reduceInnerAxis(ReduceOp op, const Extent& extent, PartialVisitor finish) {
  unsigned axis = op.getAxis();
  SmallVector<int64_t> shape(shapeOf(op.getSources().front()));
  unsigned width = widthFor(shape);
  int64_t step = std::min<int64_t>(shape[axis], width * kUnroll);
  unsigned sweep = sweepWidth(op.getSources());
  shape[axis] = width;
  SmallVector<RankedTensorType> types;
  Values partials;
  for (Value source : op.getSources()) {
    types.push_back(tileType(source).clone(shape));
    partials.push_back(allocate(types.back()));
  }

  forEachVector(shape, extent, [&](const Position& row) {
    SmallVector<Position, kUnroll> group;
    for (int64_t offset = 0; offset < step; offset += sweep)
      group.push_back(Position{row.index, sweep}.with(axis, b.i64(offset)));
    SmallVector<Values> folded;
    for (const Values& wide : foldAlong(op, axis, step, group))
      for (unsigned first = 0; first < sweep; first += width)
        folded.push_back(llvm::map_to_vector<4>(wide, [&](Value vector) {
          return sweep == width ? vector : pickLanes(b, vector, vector, first, 1, width);
        }));
    for (size_t half = folded.size() / 2; half > 0; half /= 2)
      for (size_t i = 0; i < half; ++i)
        folded[i] = combine(op.getCombiner(), folded[i], folded[i + half]);
    for (auto [vector, buffer, type] : llvm::zip(folded.front(), partials, types))
      write(vector, buffer, type, row);
  });

  ArrayRef<int64_t> resultShape = shapeOf(op.getResult(0));
  unsigned down = innerAxis(resultShape);
  SmallVector<int64_t> steps(shape.size(), 1);
  steps[down] = widthFor(resultShape);
  forEachBlock(resultShape, extent, steps, [&](const Values& index) {
    SmallVector<Values> rows(steps[down]);
    for (auto [i, row] : llvm::enumerate(rows))
      for (auto [buffer, type] : llvm::zip(partials, types))
        row.push_back(read(buffer, type, Position{index, width}.with(down, b.add(index[down], i))));
    finish({index, static_cast<unsigned>(steps[down])}, reduceEachVector(op.getCombiner(), rows));
  });
}

/// Gives, for each source, a vector whose lane i is the fold of all the lanes of `rows[i]`.
Values VectorLowering::reduceEachVector(Region& combiner, SmallVector<Values> rows) {
  // Each round joins neighbouring vectors and, while a row has several lanes, pairs those up.
  for (unsigned lanes = widthOf(rows[0][0]); lanes > 1 || rows.size() > 1; lanes /= 2) {
    SmallVector<Values> joined;
    for (size_t i = 0; i < rows.size(); i += 2) {
      bool alone = rows.size() == 1;
      unsigned total = widthOf(rows[i][0]) * (alone ? 1 : 2);
      auto pick = [&](int32_t first, int32_t step) {
        Values picked;
        for (auto [low, high] : llvm::zip(rows[i], rows[alone ? i : i + 1]))
          picked.push_back(pickLanes(b, low, high, first, step, total / step));
        return picked;
      };
      Values even = pick(0, lanes > 1 ? 2 : 1);
      joined.push_back(lanes > 1 ? combine(combiner, even, pick(1, 2)) : even);
    }
    rows = std::move(joined);
  }
  return rows.front();
}

/// Scans each vector by doubling steps, and then adds the last lane of the one before.
void VectorLowering::scanRow(ScanOp op, const Position& start, PartialVisitor visit) {
  int32_t width = start.width;
  auto shuffleAll = [&](ValueRange low, ValueRange high, function_ref<int32_t(int32_t)> pick) {
    Values shuffled;
    for (auto [first, second] : llvm::zip(low, high))
      shuffled.push_back(b.shuffle(first, second, llvm::map_to_vector(llvm::seq(width), pick)));
    return shuffled;
  };
  auto scanVector = [&](Value offset) {
    Values vectors = evaluateAll(op.getSources(), start.with(op.getAxis(), offset));
    for (int32_t step = 1; step < width; step *= 2) {
      Values earlier =
          shuffleAll(vectors, vectors, [&](int32_t lane) { return std::max(lane - step, 0); });
      vectors = shuffleAll(vectors, combine(op.getCombiner(), earlier, vectors),
                           [&](int32_t lane) { return lane < step ? lane : width + lane; });
    }
    return vectors;
  };
  auto lastLanes = [&](ValueRange vectors) {
    return shuffleAll(vectors, vectors, [&](int32_t) { return width - 1; });
  };
  foldSteps({op, width, scanVector, lastLanes}, b.i64(0), shapeOf(op.getResult(0))[op.getAxis()],
            [&](Value at, ValueRange vectors) { visit(start.with(op.getAxis(), at), vectors); });
}

void VectorLowering::lowerScan(ScanOp op) {
  Values results = llvm::map_to_vector<4>(op.getResults(),
                                          [&](Value result) { return allocate(tileType(result)); });
  auto writeAll = [&](const Position& at, ValueRange vectors) {
    for (auto [vector, buffer, result] : llvm::zip(vectors, results, op.getResults()))
      write(vector, buffer, tileType(result), at);
  };
  SmallVector<int64_t> starts(shapeOf(op.getResult(0)));
  bool withinVectors = op.getAxis() == innerAxis(starts);
  unsigned width = widthFor(starts);
  starts[op.getAxis()] = 1;
  if (withinVectors)
    forEachBlock(starts, extents.needed(op), SmallVector<int64_t>(starts.size(), 1),
                 [&](const Values& index) { scanRow(op, {index, width}, writeAll); });
  else
    forEachGroup(starts, extents.needed(op), [&](ArrayRef<Position> group) {
      foldAlong(op, op.getAxis(), 1, group, writeAll);
    });
  for (auto [result, buffer] : llvm::zip(op.getResults(), results))
    buffers[result] = buffer;
}

} // namespace mlir::tile
