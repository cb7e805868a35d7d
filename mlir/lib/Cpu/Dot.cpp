// The CPU's matrix product. The right operand is taken in panels that fit the L1 cache. For each, a
// block of the result stays in registers while the panel's rows stream past, each scaled by one
// element of the left operand.

#include "mlir/lib/Cpu/VectorLowering.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

/// Half of a small L1 cache, which leaves room for the left operand and the result.
constexpr int64_t kPanelBytes = 16384;

} // namespace

struct VectorLowering::Product {
  DotOp op;
  Value lhs, result;        ///< Buffers.
  TransposeOp lhsTranspose; ///< Not null if `lhs` holds its source.
  Value rows, depth;
  unsigned width;
};

/// Part of the right operand: `vectors` wide from `column` on, and `depth` deep from `start` on.
struct VectorLowering::Panel {
  Value column;
  unsigned vectors;
  Value start, depth;
  Value buffer;
  RankedTensorType type;
};

void VectorLowering::lowerDot(DotOp op) {
  Product product{op};
  auto transpose = op.getLhs().getDefiningOp<TransposeOp>();
  if (transpose && movesInnerAxis(transpose) && !fusion.isStored(transpose))
    product.lhsTranspose = transpose;
  product.lhs = bufferOf(product.lhsTranspose ? transpose.getSource() : op.getLhs());
  product.result = destination(op);

  ArrayRef<int64_t> shape = shapeOf(op);
  Extent extent = extents.needed(op);
  product.rows = count(extent[0], shape[0]);
  product.depth = count(ExtentAnalysis::depth(op), shapeOf(op.getLhs())[1]);
  product.width = std::min<int64_t>(shape[1], target.vectorWidth());

  // Wide panels while they fit in the columns that matter, and then single vectors.
  unsigned vectors = std::min<int64_t>(shape[1] / product.width, target.vectorRegisters() / 8);
  int64_t step = vectors * product.width;
  Value columns = count(extent[1], shape[1]);
  Value split = b.bitAnd(b.add(columns, product.width - 1), -step);
  if (getConstantIntValue(split) != 0)
    b.loop(b.i64(0), split, step, [&](Value column) { multiplyColumns(product, column, vectors); });
  if (vectors > 1 && !matchPattern(b.less(split, columns), m_Zero()))
    b.loop(split, columns, product.width,
           [&](Value column) { multiplyColumns(product, column, 1); });
  buffers[op] = product.result;
}

void VectorLowering::multiplyColumns(Product& product, Value column, unsigned vectors) {
  Value rhs = product.op.getRhs();
  RankedTensorType type = tileType(rhs);
  int64_t columns = vectors * product.width;
  int64_t most = std::min(type.getDimSize(0), kPanelBytes / (columns * elementBytes(type)));
  auto multiplyFrom = [&](Value start) {
    Panel panel{column, vectors, start, b.min(b.sub(product.depth, start), b.i64(most))};
    // The rows of a panel within a much wider buffer would compete for a few sets of the cache.
    if (buffers.contains(rhs) && type.getDimSize(1) <= kUnroll * product.width) {
      panel.buffer = address(buffers[rhs], type, {start, column});
      panel.type = type;
    } else {
      panel.type = type.clone({most, columns});
      panel.buffer = allocate(panel.type);
      b.loop(b.i64(0), panel.depth, 1, [&](Value k) {
        for (int64_t offset = 0; offset < columns; offset += product.width)
          write(evaluate(rhs, {{b.add(start, k), b.add(column, offset)}, product.width}),
                panel.buffer, panel.type, {{k, b.i64(offset)}, product.width});
      });
    }
    multiplyPanel(product, panel);
  };
  if (most == type.getDimSize(0))
    return multiplyFrom(b.i64(0));
  // One trip is needed even with no depth, to write the accumulator.
  b.loop(b.i64(0), b.max(product.depth, b.i64(1)), most, multiplyFrom);
}

void VectorLowering::multiplyPanel(Product& product, const Panel& panel) {
  DotOp op = product.op;
  Type element = op.getType().getElementType();
  // Half of the registers accumulate, and eight independent sums hide the latency of an FMA.
  int64_t height =
      std::min<int64_t>({shapeOf(op)[0], target.vectorRegisters() / 2 / panel.vectors, 8});
  auto readLhs = [&](Value row, Value k) {
    if (product.lhsTranspose)
      return read(product.lhs, product.lhsTranspose.getSource().getType(), {{k, row}, 1});
    return read(product.lhs, op.getLhs().getType(), {{row, k}, 1});
  };

  b.loop(b.i64(0), product.rows, height, [&](Value top) {
    SmallVector<Position> block;
    for (int64_t row = 0; row < height; ++row)
      for (unsigned vector = 0; vector < panel.vectors; ++vector)
        block.push_back(
            {{b.add(top, row), b.add(panel.column, vector * product.width)}, product.width});
    auto fromAccumulator = [&] {
      return llvm::map_to_vector<4>(
          block, [&](const Position& at) { return evaluateWide(op.getAccumulator(), at); });
    };
    auto fromEarlierPanels = [&] {
      return llvm::map_to_vector<4>(
          block, [&](const Position& at) { return read(product.result, op.getType(), at); });
    };
    Values sums = matchPattern(panel.start, m_Zero())
                      ? fromAccumulator()
                      : b.branch(b.isZero(panel.start), fromAccumulator, fromEarlierPanels);

    auto step = [&](Value k, ValueRange before) {
      Values rhs, after;
      for (unsigned vector = 0; vector < panel.vectors; ++vector) {
        Position at{{k, b.i64(vector * product.width)}, product.width};
        rhs.push_back(b.resize(read(panel.buffer, panel.type, at), element));
      }
      for (int64_t row = 0; row < height; ++row) {
        Value lhs = readLhs(b.add(top, row), b.add(panel.start, k));
        Value scale = b.splat(b.resize(lhs, element), product.width);
        for (Value vector : rhs)
          after.push_back(b.multiplyAdd(scale, vector, before[after.size()]));
      }
      return after;
    };
    Value done = b.i64(0);
    // A wide panel takes nearly all the time, so its loop is worth unrolling.
    if (panel.vectors > 1) {
      done = b.bitAnd(panel.depth, -int64_t{kUnroll});
      sums = b.loop(b.i64(0), done, kUnroll, sums, [&](Value k, ValueRange before) {
        Values after = before;
        for (unsigned i = 0; i < kUnroll; ++i)
          after = step(b.add(k, i), after);
        return after;
      });
    }
    sums = b.loop(done, panel.depth, 1, sums, step);
    for (auto [sum, position] : llvm::zip(sums, block))
      write(sum, product.result, op.getType(), position);
  });
}

} // namespace mlir::tile
