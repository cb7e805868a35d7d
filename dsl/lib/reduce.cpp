#include "serra/dsl/reduce.h"

#include "dsl/lib/convert.h"
#include "dsl/lib/scope_guard.h"
#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

namespace serra {
namespace {

using namespace detail;
namespace tile = mlir::tile;

/// Traces `combine` on one scalar of each source for either side.
Scope trace_combiner(mlir::ValueRange sources, const JointCombiner& combine, SourceLocation where) {
  auto elements =
      llvm::map_to_vector(sources, [](mlir::Value v) { return getElementTypeOrSelf(v); });
  ScopeGuard body(where, llvm::to_vector(llvm::concat<mlir::Type>(elements, elements)), false);
  Tiles left, right;
  for (mlir::Value argument : body.block().getArguments())
    (left.size() < sources.size() ? left : right).push_back(Trace::current()->tile(argument));
  Tiles results = combine(left, right);

  At at(where);
  if (results.size() != sources.size())
    at->fail("the combiner gives {} values for {} tiles", results.size(), sources.size());
  mlir::tile::Values yielded;
  for (auto [result, given] : llvm::zip(results, left)) {
    yielded.push_back(at->value(result));
    if (yielded.back().getType() != at->value(given).getType())
      at->fail("the combiner takes {} but gives {}", to_string(given), to_string(result));
  }
  tile::YieldOp::create(at->b, yielded);
  return body.close();
}

template <class Op>
Tiles combine_along(const Tiles& tiles, int axis, const JointCombiner& combine,
                    SourceLocation where, auto... attributes) {
  mlir::tile::Values sources;
  llvm::SmallVector<mlir::Type> types;
  {
    At at(where);
    if (tiles.empty())
      at->fail("there are no tiles to combine");
    Shape shape = tiles.front().shape();
    axis = checked_axis(*at, axis, static_cast<int>(shape.size()));
    shape[axis] = std::is_same_v<Op, tile::ReduceOp> ? 1 : shape[axis];
    for (const Tile& source : tiles) {
      if (source.shape() != tiles.front().shape())
        at->fail("cannot combine {} together with {}", to_string(tiles.front()), to_string(source));
      sources.push_back(at->value(source));
      types.push_back(tile_type(*at, source.dtype(), shape));
    }
  }
  Scope combiner = trace_combiner(sources, combine, where);
  At at(where);
  Op op = Op::create(at->b, types, sources, mlir::Value(), axis, attributes...);
  op.getCombiner().takeBody(*combiner.region);
  Tiles results;
  for (mlir::Value result : op.getResults())
    results.push_back(at->tile(result));
  return results;
}

JointCombiner joint(const Combiner& combine) {
  return [&](const Tiles& left, const Tiles& right) { return Tiles{combine(left[0], right[0])}; };
}

Tile comparable(const Operand& x) {
  return cast(x, computed_as(as_tile(x).dtype()));
}

Tile add(const Tile& a, const Tile& b) {
  return a + b;
}

/// The elements in the dtype that their sum has.
Tile summands(const Operand& x) {
  DType dtype = as_tile(x).dtype();
  const DType least = is_floating(dtype)   ? DType::f32
                      : is_unsigned(dtype) ? DType::u32
                                           : DType::i32;
  return cast(x, size_of(dtype) < 4 ? least : dtype);
}

Tile flatten(const Operand& x) {
  return reshape(x, {llvm::product_of(as_tile(x).shape())});
}

Tile position_of_extreme(const Operand& x, int axis, KeepDims keep, Binary beats) {
  At at(x);
  Tile values = comparable(x);
  Shape line(values.rank(), 1);
  line[checked_axis(*at, axis, values.rank())] = values.size(axis);
  Tile positions = broadcast(reshape(arange(values.size(axis)), line), values.shape());
  auto pick = [&](const Tiles& a, const Tiles& b) {
    // NaN loses to any number, and ties with NaN.
    auto better = [&](const Tile& p, const Tile& q) {
      Tile wins = apply(beats, p, q);
      Tile is_number = p == p; // NOLINT(misc-redundant-expression)
      Tile is_nan = q != q;    // NOLINT(misc-redundant-expression)
      return wins | (is_number & is_nan);
    };
    Tile first = a[1] < b[1];
    first &= !better(b[0], a[0]);
    first |= better(a[0], b[0]);
    return Tiles{select(first, a[0], b[0]), select(first, a[1], b[1])};
  };
  return reduce({values, positions}, axis, pick, keep)[1];
}

} // namespace

Tiles reduce(const Tiles& tiles, int axis, const JointCombiner& combine, KeepDims keep,
             SourceLocation where) {
  Tiles results = combine_along<tile::ReduceOp>(tiles, axis, combine, where);
  if (keep == KeepDims::yes)
    return results;
  At at(where);
  Shape shape = results.front().shape();
  shape.erase(shape.begin() + checked_axis(*at, axis, static_cast<int>(shape.size())));
  for (Tile& result : results)
    result = reshape(result, shape);
  return results;
}

Tiles scan(const Tiles& tiles, int axis, const JointCombiner& combine, Reversed direction,
           SourceLocation where) {
  return combine_along<tile::ScanOp>(tiles, axis, combine, where, direction == Reversed::yes);
}

Tile reduce(const Operand& x, int axis, const Combiner& combine, KeepDims keep) {
  return reduce(Tiles{as_tile(x)}, axis, joint(combine), keep, x.where())[0];
}

Tile scan(const Operand& x, int axis, const Combiner& combine, Reversed direction) {
  return scan(Tiles{as_tile(x)}, axis, joint(combine), direction, x.where())[0];
}

Tile sum(const Operand& x, int axis, KeepDims keep) {
  At at(x);
  return reduce(summands(x), axis, add, keep);
}

Tile max(const Operand& x, int axis, KeepDims keep) {
  At at(x);
  return reduce(comparable(x), axis, maximum, keep);
}

Tile min(const Operand& x, int axis, KeepDims keep) {
  At at(x);
  return reduce(comparable(x), axis, minimum, keep);
}

Tile sum(const Operand& x) {
  At at(x);
  return sum(flatten(x), 0);
}

Tile max(const Operand& x) {
  At at(x);
  return max(flatten(x), 0);
}

Tile min(const Operand& x) {
  At at(x);
  return min(flatten(x), 0);
}

Tile argmax(const Operand& x, int axis, KeepDims keep) {
  return position_of_extreme(x, axis, keep, Binary::greater);
}

Tile argmin(const Operand& x, int axis, KeepDims keep) {
  return position_of_extreme(x, axis, keep, Binary::less);
}

Tile max_or_nan(const Operand& x, int axis, KeepDims keep) {
  At at(x);
  return reduce(comparable(x), axis, maximum_or_nan, keep);
}

Tile min_or_nan(const Operand& x, int axis, KeepDims keep) {
  At at(x);
  return reduce(comparable(x), axis, minimum_or_nan, keep);
}

Tile cumsum(const Operand& x, int axis, Reversed direction) {
  At at(x);
  return scan(summands(x), axis, add, direction);
}

Tile cumprod(const Operand& x, int axis, Reversed direction) {
  At at(x);
  return scan(summands(x), axis, std::multiplies(), direction);
}

} // namespace serra
