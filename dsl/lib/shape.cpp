#include "serra/dsl/shape.h"

#include "dsl/lib/convert.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numeric>

namespace serra {

using namespace detail;

Tile full(const Shape& shape, const Operand& value) {
  return broadcast(value, shape);
}

Tile full(const Shape& shape, const Operand& value, DType dtype) {
  At at(value);
  return at->tile(to_value(*at, value, dtype, shape));
}

Tile zeros(const Shape& shape, DType dtype, SourceLocation where) {
  return full(shape, {0, where}, dtype);
}

Tile arange(i64 size, SourceLocation where) {
  At at(where);
  return at->tile(mlir::tile::IotaOp::create(at->b, tile_type(*at, DType::i32, {size})));
}

Tile broadcast(const Operand& x, const Shape& shape) {
  At at(x);
  return at->tile(broadcast_value(*at, to_value(*at, x), shape));
}

Tile reshape(const Operand& x, const Shape& shape) {
  At at(x);
  return at->tile(reshape_value(*at, to_value(*at, x), shape));
}

Tile expand_dims(const Operand& x, int axis) {
  At at(x);
  Shape shape = shape_of_operand(*at, x);
  shape.insert(shape.begin() + checked_axis(*at, axis, static_cast<int>(shape.size()) + 1), 1);
  return reshape(x, shape);
}

Tile transpose(const Operand& x) {
  At at(x);
  std::vector<int> order(shape_of_operand(*at, x).size());
  if (order.size() < 2)
    at->fail("transpose needs two axes, but has {}", describe(to_value(*at, x)));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-1], order.end()[-2]);
  return transpose(x, order);
}

Tile transpose(const Operand& x, const std::vector<int>& order) {
  At at(x);
  mlir::Value value = to_value(*at, x);
  size_t rank = shape_of_value(value).size();
  Shape axes;
  for (int axis : order)
    axes.push_back(checked_axis(*at, axis, static_cast<int>(rank)));
  if (axes.size() != rank || !mlir::isPermutationVector(axes))
    at->fail("{} is not an order of the axes of {}", describe(axes), describe(value));
  return at->tile(rank == 0 ? value : mlir::tile::TransposeOp::create(at->b, value, axes));
}

} // namespace serra
