// The CPU's matrix product. The right operand is taken in panels, which fit the L1 cache if they
// have to be copied. For each, a block of the result stays in registers while the panel's rows
// stream past, each scaled by one element of the left operand. Where the target has a product
// instruction for the elements, a step takes as many rows as that does.

#include "mlir/lib/Cpu/Product.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

/// Half of a small L1 cache, which leaves room for the left operand and the result.
constexpr int64_t kPanelBytes = 16384;
/// The height of the blocks that finish what the tall ones leave.
constexpr int64_t kLowBlock = 2;
/// The depth between two prefetches within a block.
constexpr int64_t kTurnDepth = 16;

/// `sums` plus the products of the factors in each 32-bit lane.
Value multiplyLanes(Emitter& b, const ProductInstruction& instruction, Value lhs, Value rhs,
                    Value sums) {
  Type factor = instruction.factor == ProductInstruction::Factor::BF16
                    ? Type(b.getBF16Type())
                    : b.getIntegerType(instruction.factorBits());
  auto factors = VectorType::get(instruction.lanes * instruction.group, factor);
  Values operands = {b.bitcast(lhs, factors), b.bitcast(rhs, factors)};
  if (instruction.accumulates)
    operands.insert(operands.begin(), sums);
  StringAttr name = b.getStringAttr(instruction.intrinsic);
  Value result = LLVM::CallIntrinsicOp::create(b, sums.getType(), name, operands).getResult(0);
  return instruction.accumulates ? result : b.add(sums, result);
}

/// The same for any pairs of bf16. The instruction takes subnormal numbers for 0.
Value multiplyPairsExactly(Emitter& b, Value lhs, Value rhs, Value sums) {
  auto high = [&](Value pairs) { return b.bitcast(b.bitAnd(pairs, -0x10000), sums.getType()); };
  auto low = [&](Value pairs) { return b.bitcast(b.shiftLeft(pairs, 16), sums.getType()); };
  Value first = high(lhs);
  sums = b.multiplyAdd(first, high(rhs), sums);
  first = low(lhs);
  return b.multiplyAdd(first, low(rhs), sums);
}

} // namespace

void VectorLowering::lowerDot(DotOp op) {
  Product product{op, target.productFor(op.getRhs().getType()), inPlace.rhs(op)};
  ArrayRef<int64_t> shape = shapeOf(op);
  Extent extent = extents.needed(op);
  product.rows = count(extent[0], shape[0]);
  product.depth = count(ExtentAnalysis::depth(op), shapeOf(op.getLhs())[1]);
  if (std::optional<PackedOperand> packed = product.packed) {
    Limits limits = ExtentAnalysis::inside(packed->load)[packed->depthAxis];
    Value groups = count(limits, shapeOf(packed->load)[packed->depthAxis]);
    product.depth = b.min(product.depth, b.mul(groups, packed->group));
  }
  product.width =
      product.instruction
          ? product.instruction->lanes
          : std::min<int64_t>(shape[1], target.vectorWidth() * 4 / elementBytes(op.getType()));
  placeLhs(product);
  product.result = destination(op);
  if (!product.packed)
    product.upcoming = loadsToPrefetch(op);

  // Wide panels while they fit in the columns that matter, and then single vectors.
  unsigned vectors = std::min<int64_t>(shape[1] / product.width, target.vectorRegisters() / 8);
  int64_t step = vectors * product.width;
  Value columns = count(extent[1], shape[1]);
  bool isEven = llvm::all_of(extent[1], [&](Limit limit) { return cutsAtMultiple(limit, step); });
  Value split = isEven ? columns : b.bitAnd(b.add(columns, product.width - 1), -step);
  if (getConstantIntValue(split) != 0)
    b.loop(b.i64(0), split, step, [&](Value column) { multiplyColumns(product, column, vectors); });
  product.upcoming.clear();
  if (vectors > 1 && !matchPattern(b.less(split, columns), m_Zero()))
    b.loop(split, columns, product.width,
           [&](Value column) { multiplyColumns(product, column, 1); });
  buffers[op] = product.result;
}

void VectorLowering::multiplyColumns(Product& product, Value column, unsigned vectors) {
  RankedTensorType type = product.op.getRhs().getType();
  int64_t columns = vectors * product.width;
  int64_t most = type.getDimSize(0);
  if (!product.readsRhsInPlace())
    most = std::min(most, kPanelBytes / product.stepBytes(vectors) * product.stepDepth());
  auto multiplyFrom = [&](Value start) {
    Panel panel{column, vectors, start, b.min(b.sub(product.depth, start), b.i64(most)), most};
    Value hasSubnormal = placePanel(product, panel);
    if (product.instruction && product.instruction->hasUnsignedLhs)
      findExcess(product, panel);

    // The panels in the order that they are taken, for sharing out the prefetches.
    int64_t deep = type.getDimSize(0) / most;
    Value number = b.add(b.mul(b.shiftRight(column, llvm::Log2_64(columns)), deep),
                         b.shiftRight(start, llvm::Log2_64(most)));
    auto quickly = [&] {
      multiplyPanel(product, panel, number, deep * type.getDimSize(1) / columns);
      return Values();
    };
    auto exactly = [&] {
      panel.isExact = true;
      b.loop(b.i64(0), product.rows, 1, [&](Value row) { multiplyBlock(product, panel, row, 1); });
      return Values();
    };
    if (hasSubnormal)
      b.branch(b.likely(b.isZero(b.bitOr(hasSubnormal, product.lhsHasSubnormal))), quickly,
               exactly);
    else
      quickly();
  };
  if (most == type.getDimSize(0))
    return multiplyFrom(b.i64(0));
  // One trip is needed even with no depth, to write the accumulator.
  b.loop(b.i64(0), b.max(product.depth, b.i64(1)), most, multiplyFrom);
}

Values VectorLowering::readStep(const Product& product, const Panel& panel, Value k) {
  return llvm::map_to_vector<4>(llvm::seq(panel.vectors), [&](unsigned vector) {
    return b.load(VectorType::get(product.width, panel.element),
                  stepAddress(product, panel, k, vector), 1);
  });
}

/// It is the product of a row of zeros, made unsigned as the others were.
void VectorLowering::findExcess(const Product& product, Panel& panel) {
  auto words = VectorType::get(product.width, b.getI32Type());
  Value zeros = b.integer(words, 0x80808080);
  Values none(panel.vectors, b.integer(words, 0));
  panel.excess =
      b.loop(b.i64(0), panel.depth, product.stepDepth(), none, [&](Value k, ValueRange before) {
        Values after;
        for (auto [vector, sums] : llvm::zip(readStep(product, panel, k), before))
          after.push_back(multiplyLanes(b, *product.instruction, zeros, vector, sums));
        return after;
      });
}

void VectorLowering::multiplyPanel(Product& product, const Panel& panel, Value number,
                                   int64_t panels) {
  // Six rows take three quarters of the registers, and load the least for each multiplication. A
  // single vector needs eight independent sums to hide the latency of an FMA.
  int64_t rows = shapeOf(product.op)[0];
  int64_t height = std::min<int64_t>({rows, target.vectorRegisters() / 2 / panel.vectors, 8});
  Value end = product.rows;
  if (height == 4 && rows >= 32) {
    height = 6;
    Value rounded = b.add(product.rows, kLowBlock - 1);
    end = b.sub(rounded, b.createOrFold<arith::RemUIOp>(rounded, b.i64(height)));
  }

  // A low block would wait for a panel that is not in the L1 cache, so two are taken as one.
  bool joinsLowBlocks = height == 6 && product.readsRhsInPlace();
  Value left = b.sub(product.rows, end);
  Value isJoined = joinsLowBlocks ? b.less(b.i64(kLowBlock), left) : b.boolean(false);

  Value blocks = b.createOrFold<arith::DivUIOp>(b.add(end, height - 1), b.i64(height));
  int64_t turns = panel.most / kTurnDepth;
  Prefetcher drip = turns > 0 && rows % height == 0
                        ? dripPrefetches(product.upcoming, panels * rows / height * turns)
                        : nullptr;
  Prefetcher betweenBlocks =
      drip ? [](Value) {} : sharePrefetches(product.upcoming, b.mul(blocks, panels));
  Prefetcher duringSteps =
      prefetchNextPanel(product, panel, b.add(blocks, b.resize(isJoined, b.getI64Type())));
  auto multiplyRows = [&](Value block, Value top, int64_t count) {
    prefetchAfterProduct(product, panel, top, count);
    auto beforeTurn = [&](Value k) {
      Value earlier = b.mul(b.add(b.mul(number, rows / height), block), turns);
      drip(b.add(earlier, b.shiftRight(k, llvm::Log2_64(kTurnDepth))));
    };
    multiplyBlock(
        product, panel, top, count,
        [&](Value k) { duringSteps(b.add(b.mul(block, panel.depth), k)); },
        drip ? function_ref<void(Value)>(beforeTurn) : nullptr);
  };
  b.loop(b.i64(0), end, height, {b.i64(0)}, [&](Value top, ValueRange block) {
    betweenBlocks(b.add(b.mul(number, blocks), block.front()));
    multiplyRows(block.front(), top, height);
    return Values{b.add(block.front(), 1)};
  });
  if (joinsLowBlocks)
    b.when(isJoined, [&] { multiplyRows(blocks, end, 2 * kLowBlock); });
  if (end != product.rows)
    b.loop(b.select(isJoined, product.rows, end), product.rows, kLowBlock,
           [&](Value top) { multiplyBlock(product, panel, top, kLowBlock); });
}

void VectorLowering::multiplyBlock(Product& product, const Panel& panel, Value top, int64_t height,
                                   function_ref<void(Value)> duringSteps,
                                   function_ref<void(Value)> beforeTurn) {
  DotOp op = product.op;
  Type element = op.getType().getElementType();
  SmallVector<Position> block;
  Values lhsRows;
  for (int64_t row = 0; row < height; ++row) {
    for (unsigned vector = 0; vector < panel.vectors; ++vector)
      block.push_back(
          {{b.add(top, row), b.add(panel.column, vector * product.width)}, product.width});
    lhsRows.push_back(b.add(top, row));
    if (product.isLhsInPlace)
      lhsRows.back() = b.min(lhsRows.back(), b.add(product.rows, -1));
  }
  auto fromAccumulator = [&] {
    return llvm::map_to_vector<4>(
        block, [&](const Position& at) { return evaluateWide(op.getAccumulator(), at); });
  };
  auto fromEarlierPanels = [&] {
    return llvm::map_to_vector<4>(
        block, [&](const Position& at) { return read(product.result, op.getType(), at); });
  };
  Values sums = b.branch(b.isZero(panel.start), fromAccumulator, fromEarlierPanels);

  const ProductInstruction* instruction = product.instruction;
  auto readLhs = [&](Value row, Value k, bool mayBeLast) {
    Value at = offsetBy(
        b.advance(product.lhs, product.lhsElement, b.mul(panel.start, product.lhsStrides[1])),
        product.lhsElement, {row, k}, product.lhsStrides);
    Type read = instruction ? b.getI32Type() : product.lhsElement;
    Value factors = b.load(read, at, elementBytes(read));
    if (!product.takesPairsOfHalves() || !mayBeLast)
      return factors;
    // Past the depth lies garbage, which even a factor of 0 might not cancel.
    return b.bitAnd(factors, b.select(b.less(b.add(k, 1), panel.depth), b.i32(-1), b.i32(0xffff)));
  };
  auto multiply = [&](Value lhs, Value rhs, Value before) {
    if (!instruction)
      return b.multiplyAdd(lhs, rhs, before);
    return panel.isExact ? multiplyPairsExactly(b, lhs, rhs, before)
                         : multiplyLanes(b, *instruction, lhs, rhs, before);
  };
  auto step = [&](Value k, ValueRange before, bool mayBeLast) {
    auto widen = [&](Value value) { return instruction ? value : b.resize(value, element); };
    Values rhs = llvm::map_to_vector<4>(readStep(product, panel, k), widen), after;
    for (Value row : lhsRows) {
      Value scale = b.splat(widen(readLhs(row, k, mayBeLast)), product.width);
      for (Value vector : rhs)
        after.push_back(multiply(scale, vector, before[after.size()]));
    }
    return after;
  };
  int64_t stepDepth = product.stepDepth();
  auto steps = [&](Value done, Value end, Values partial) {
    // The tall blocks of a wide panel take nearly all the time, so their loop is worth unrolling.
    if (panel.vectors > 1 && height > kLowBlock) {
      Value first = std::exchange(done, b.bitAnd(end, -2 * stepDepth));
      partial = b.loop(first, done, 2 * stepDepth, partial, [&](Value k, ValueRange before) {
        duringSteps(k);
        return step(b.add(k, stepDepth), step(k, before, false), false);
      });
    }
    return b.loop(done, end, stepDepth, partial,
                  [&](Value k, ValueRange before) { return step(k, before, true); });
  };
  auto turn = [&](Value k, ValueRange before) {
    beforeTurn(k);
    return steps(k, b.min(b.add(k, kTurnDepth), panel.depth), before);
  };
  sums = beforeTurn ? b.loop(b.i64(0), panel.depth, kTurnDepth, sums, turn)
                    : steps(b.i64(0), panel.depth, sums);
  for (auto [i, position] : llvm::enumerate(block))
    write(panel.excess.empty() ? sums[i] : b.sub(sums[i], panel.excess[i % panel.vectors]),
          product.result, op.getType(), position);
}

} // namespace mlir::tile
