#include "serra/dsl/rearrange.h"

#include "dsl/lib/convert.h"
#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

#include <bit>

namespace serra {
namespace {

using namespace detail;
namespace tile = mlir::tile;

/// Signed integers that ascend as the elements do, or descend.
class SortKeys {
public:
  SortKeys(DType dtype, Descending order)
      : dtype_(dtype), key_(signed_like(dtype)), descends_(order == Descending::yes) {}

  Tile encode(const Tile& x) const {
    Tile keys = is_floating(dtype_) ? bitcast(x, key_) : cast(x, key_);
    if (is_floating(dtype_))
      keys = select(x != x, Literal::highest(key_), keys); // NOLINT(misc-redundant-expression)
    keys = reorder(keys);
    return descends_ ? ~keys : keys;
  }

  Tile decode(const Tile& keys) const {
    const Tile bits = reorder(descends_ ? ~keys : keys);
    return is_floating(dtype_) ? bitcast(bits, dtype_) : cast(bits, dtype_);
  }

private:
  /// It is its own inverse.
  Tile reorder(const Tile& bits) const {
    if (is_floating(dtype_))
      return bits ^ ((bits >> (8 * size_of(key_) - 1)) & Literal::highest(key_));
    return is_unsigned(dtype_) ? bits ^ Literal::lowest(key_) : bits;
  }

  DType dtype_, key_;
  bool descends_;
};

Tile sort_keys(Trace& trace, const Tile& keys, int axis, bool bitonic) {
  if (keys.size(axis) == 1)
    return keys;
  mlir::Value source = trace.value(keys);
  return trace.tile(
      tile::SortOp::create(trace.b, source.getType(), source, mlir::Value(), axis, bitonic));
}

Tile sorted(const Operand& x, int axis, Descending order, bool bitonic) {
  At at(x);
  const Tile values = as_tile(x);
  const SortKeys keys(values.dtype(), order);
  axis = checked_axis(*at, axis, values.rank());
  return keys.decode(sort_keys(*at, keys.encode(values), axis, bitonic));
}

} // namespace

Tile flip(const Operand& x, int axis) {
  At at(x);
  const Tile values = as_tile(x);
  axis = checked_axis(*at, axis, values.rank());
  mlir::Value source = at->value(values);
  return at->tile(tile::FlipOp::create(at->b, source.getType(), source, mlir::Value(), axis));
}

Tile concat(const Operand& a, const Operand& b, int axis) {
  At at(a);
  const Shape shape = shape_of_operand(*at, a);
  if (const Shape other = shape_of_operand(*at, b); shape != other)
    at->fail("concat takes tiles of one shape, but has {} and {}", describe(shape),
             describe(other));
  axis = checked_axis(*at, axis, static_cast<int>(shape.size()));
  const DType dtype = common_dtype(*at, a, b);
  Shape doubled = shape;
  doubled[axis] *= 2;
  mlir::Type type = tile_type(*at, dtype, doubled);
  mlir::Value first = to_value(*at, a, dtype);
  return at->tile(tile::ConcatOp::create(at->b, type, first, to_value(*at, b, dtype), axis));
}

Tile join(const Operand& a, const Operand& b) {
  At at(a);
  const DType dtype = common_dtype(*at, a, b);
  const Shape shape = common_shape(*at, {a, b});
  const Tile first = expand_dims(full(shape, a, dtype), -1);
  return concat(first, expand_dims(full(shape, b, dtype), -1), -1);
}

std::array<Tile, 2> split(const Operand& x) {
  At at(x);
  const Tile pairs = as_tile(x);
  Shape shape = pairs.shape();
  if (shape.empty() || shape.back() != 2)
    at->fail("split takes a tile whose last axis has size 2, but has {}", to_string(pairs));
  shape.pop_back();
  const auto side = [&](i64 part) {
    return reshape(part_of(pairs, pairs.rank() - 1, part, 1), shape);
  };
  return {side(0), side(1)};
}

Tile interleave(const Operand& a, const Operand& b) {
  At at(a);
  Tile pairs = join(a, b);
  Shape shape = pairs.shape();
  if (shape.size() == 1)
    return pairs;
  shape.pop_back();
  shape.back() *= 2;
  return reshape(pairs, shape);
}

Tile gather(const Operand& x, const Operand& indices, int axis) {
  At at(x);
  const Tile source = as_tile(x), positions = as_tile(indices);
  const Shape shape = source.shape();
  axis = checked_axis(*at, axis, source.rank());
  if (!is_integer(positions.dtype()) || positions.rank() != source.rank())
    at->fail("gather takes integer indices of the rank of {}, but has {}", to_string(source),
             to_string(positions));
  const auto stride = [&](int each) { return static_cast<i32>(tile::axisStride(shape, each)); };
  Tile flat = (cast<i32>(positions) & static_cast<i32>(shape[axis] - 1)) * stride(axis);
  for (int other = 0; other < source.rank(); ++other) {
    Shape line(shape.size(), 1);
    line[other] = shape[other];
    if (other != axis)
      flat = flat + reshape(arange(shape[other]) * stride(other), line);
  }
  return at->tile(tile::TakeOp::create(at->b, tile_type(*at, source.dtype(), flat.shape()),
                                       at->value(source), at->value(flat), mlir::Value()));
}

Tile sort(const Operand& x, int axis, Descending order) {
  return sorted(x, axis, order, /*bitonic=*/false);
}

Tile bitonic_merge(const Operand& x, int axis, Descending order) {
  return sorted(x, axis, order, /*bitonic=*/true);
}

/// Of two sorted runs, the lesser of each key and its mirror image in the other are the k least.
/// So each round halves the keys, and only runs of k are ever sorted.
Tile topk(const Operand& x, i64 k, int axis) {
  At at(x);
  const Tile values = as_tile(x);
  Shape shape = values.shape();
  axis = checked_axis(*at, axis, values.rank());
  if (k <= 0 || k > shape[axis] || !std::has_single_bit(static_cast<u64>(k)))
    at->fail("topk takes a power of two up to {}, but has {}", shape[axis], k);
  Shape in_runs = shape;
  in_runs[axis] /= k;
  in_runs.insert(in_runs.begin() + axis + 1, k);
  const SortKeys keys(values.dtype(), descending);
  Tile runs = sort_keys(*at, reshape(keys.encode(values), in_runs), axis + 1, /*bitonic=*/false);
  for (i64 count = in_runs[axis] / 2; count > 0; count /= 2) {
    const Tile mirrored = flip(part_of(runs, axis, 1, count), axis + 1);
    runs = sort_keys(*at, minimum(part_of(runs, axis, 0, count), mirrored), axis + 1,
                     /*bitonic=*/true);
  }
  shape[axis] = k;
  return keys.decode(reshape(runs, shape));
}

Tile histogram(const Operand& x, i64 bins, const Operand& mask) {
  At at(x);
  Tile values = as_tile(x);
  if (!is_integer(values.dtype()))
    at->fail("histogram counts integers, but has {}", to_string(values));
  require_bool(*at, mask, "a mask");
  mlir::Type type = tile_type(*at, DType::i32, {bins});
  if (size_of(values.dtype()) == 8)
    values = minimum(cast<u64>(values), bins);
  values = select(mask, cast<i32>(values), -1);
  values = values.rank() == 0 ? reshape(values, {1}) : values;
  return at->tile(tile::HistogramOp::create(at->b, type, at->value(values), mlir::Value()));
}

} // namespace serra
