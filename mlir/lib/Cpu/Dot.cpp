// The CPU's matrix product: a block of the result stays in registers while rows of the right
// operand stream past, each scaled by one element of the left.

#include "mlir/lib/Cpu/VectorLowering.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {

struct VectorLowering::Product {
  DotOp op;
  Value lhs, rhs, result;   ///< Buffers.
  TransposeOp lhsTranspose; ///< Not null if `lhs` holds its source.
  Value rows, depth;
  unsigned width;
};

void VectorLowering::lowerDot(DotOp op) {
  Product product{op};
  auto transpose = op.getLhs().getDefiningOp<TransposeOp>();
  if (transpose && movesInnerAxis(transpose) && !fusion.isStored(transpose))
    product.lhsTranspose = transpose;
  product.lhs = bufferOf(product.lhsTranspose ? transpose.getSource() : op.getLhs());
  product.rhs = bufferOf(op.getRhs());
  product.result = destination(op);

  ArrayRef<int64_t> shape = shapeOf(op);
  Extent extent = extents.needed(op);
  product.rows = count(extent[0], shape[0]);
  product.depth = count(ExtentAnalysis::depth(op), shapeOf(op.getLhs())[1]);
  product.width = std::min<int64_t>(shape[1], target.vectorWidth());

  // Wide panels while they fit in the columns that matter, and then single vectors.
  unsigned vectors = std::min<int64_t>(shape[1] / product.width, target.vectorRegisters() / 8);
  int64_t panel = vectors * product.width;
  Value columns = count(extent[1], shape[1]);
  Value split = b.bitAnd(b.add(columns, product.width - 1), -panel);
  if (getConstantIntValue(split) != 0)
    b.loop(b.i64(0), split, panel, [&](Value column) { multiplyPanel(product, column, vectors); });
  if (vectors > 1 && !matchPattern(b.less(split, columns), m_Zero()))
    b.loop(split, columns, product.width, [&](Value column) { multiplyPanel(product, column, 1); });
  buffers[op] = product.result;
}

void VectorLowering::multiplyPanel(Product& product, Value column, unsigned vectors) {
  DotOp op = product.op;
  Type element = op.getType().getElementType();
  // Half of the registers accumulate, and eight independent sums hide the latency of an FMA.
  int64_t height = std::min<int64_t>({shapeOf(op)[0], target.vectorRegisters() / 2 / vectors, 8});
  auto at = [&](Value row, unsigned vector) {
    return Position{{row, b.add(column, vector * product.width)}, product.width};
  };
  auto readLhs = [&](Value row, Value k) {
    if (product.lhsTranspose)
      return read(product.lhs, product.lhsTranspose.getSource().getType(), {{k, row}, 1});
    return read(product.lhs, op.getLhs().getType(), {{row, k}, 1});
  };

  b.loop(b.i64(0), product.rows, height, [&](Value top) {
    SmallVector<Position> block;
    for (int64_t row = 0; row < height; ++row)
      for (unsigned vector = 0; vector < vectors; ++vector)
        block.push_back(at(b.add(top, row), vector));
    Values sums = llvm::map_to_vector<4>(block, [&](const Position& position) {
      return evaluateWide(op.getAccumulator(), position);
    });

    sums = b.loop(b.i64(0), product.depth, 1, sums, [&](Value k, ValueRange before) {
      Values rhs, after;
      for (unsigned vector = 0; vector < vectors; ++vector)
        rhs.push_back(b.resize(read(product.rhs, op.getRhs().getType(), at(k, vector)), element));
      for (int64_t row = 0; row < height; ++row) {
        Value scale = b.splat(b.resize(readLhs(b.add(top, row), k), element), product.width);
        for (Value vector : rhs)
          after.push_back(b.multiplyAdd(scale, vector, before[after.size()]));
      }
      return after;
    });
    for (auto [sum, position] : llvm::zip(sums, block))
      write(sum, product.result, op.getType(), position);
  });
}

} // namespace mlir::tile
