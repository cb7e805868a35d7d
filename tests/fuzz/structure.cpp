// Steps that move or combine elements: shapes, reductions, scans and products.

#include "tests/fuzz/generator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace serra::fuzz {
namespace {

i64 flat_index(const Shape& shape, const Coordinates& at) {
  i64 index = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    index = index * shape[axis] + at[axis];
  return index;
}

/// The first `count` elements along `axis` of the line through `at`.
std::vector<i64> line_of(const Array& array, Coordinates at, int axis, i64 count) {
  std::vector<i64> line;
  for (at[axis] = 0; at[axis] < count; ++at[axis])
    line.push_back(array[at]);
  return line;
}

i64 wrapping_sum(const std::vector<i64>& line) {
  std::uint64_t total = 0;
  for (i64 element : line)
    total += static_cast<std::uint64_t>(element);
  return static_cast<i64>(total);
}

DType sum_dtype(DType dtype) {
  return is_floating(dtype) ? DType::f32 : std::max(dtype, DType::i32);
}

} // namespace

Variable Generator::counting(const Shape& shape) {
  i64 count = element_count(shape);
  return derive(
      {}, DType::i32, shape, static_cast<double>(count),
      [=](const Tiles&) { return reshape(arange(count), shape); },
      [=](const Arrays&, const Coordinates& at) { return flat_index(shape, at); });
}

Variable Generator::reshaped(const Variable& x, const Shape& shape) {
  return derive(
      {x}, x.dtype, shape, x.bound, [=](const Tiles& t) { return reshape(t[0], shape); },
      [=](const Arrays& a, const Coordinates& at) { return a[0].elements[flat_index(shape, at)]; });
}

Variable Generator::broadcasted(const Variable& x, const Shape& shape) {
  return derive(
      {x}, x.dtype, shape, x.bound, [=](const Tiles& t) { return broadcast(t[0], shape); },
      [](const Arrays& a, const Coordinates& at) { return a[0][at]; });
}

Variable Generator::transposed(const Variable& x) {
  std::vector<int> order(x.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::reverse(order);
  if (order.size() > 2)
    std::swap(order[between(0, 2)], order[1]);
  Shape shape;
  for (int axis : order)
    shape.push_back(x.shape[axis]);
  return derive(
      {x}, x.dtype, shape, x.bound, [=](const Tiles& t) { return transpose(t[0], order); },
      [=](const Arrays& a, const Coordinates& at) {
        Coordinates source(at.size());
        for (std::size_t axis = 0; axis < at.size(); ++axis)
          source[order[axis]] = at[axis];
        return a[0][source];
      });
}

Variable Generator::reduced(Variable x, int axis, bool keep) {
  using Line = const std::vector<i64>&;
  i64 size = x.shape[axis];
  auto count = static_cast<double>(size);
  if (is_floating(x.dtype) && x.bound * count > capacity(DType::f32))
    x = small(x);
  Shape shape = x.shape;
  shape[axis] = 1;
  if (!keep)
    shape.erase(shape.begin() + axis);
  auto along = [&](DType dtype, double bound, Tile (*trace)(const Operand&, int, KeepDims),
                   i64 (*fold)(Line)) {
    return derive(
        {x}, dtype, shape, bound, [=](const Tiles& t) { return trace(t[0], axis, KeepDims(keep)); },
        [=](const Arrays& a, Coordinates at) {
          if (!keep)
            at.insert(at.begin() + axis, 0);
          return fold(line_of(a[0], at, axis, size));
        });
  };
  using Reduction = Tile (*)(const Operand&, int, KeepDims);
  switch (between(0, 6)) {
  case 0:
    return along(x.dtype, x.bound, choose<Reduction>({max, max_or_nan}),
                 [](Line line) { return std::ranges::max(line); });
  case 1:
    return along(x.dtype, x.bound, choose<Reduction>({min, min_or_nan}),
                 [](Line line) { return std::ranges::min(line); });
  case 2:
    return one_in(2)
               ? along(DType::i32, count, argmax,
                       [](Line line) { return std::ranges::max_element(line) - line.begin(); })
               : along(DType::i32, count, argmin,
                       [](Line line) { return std::ranges::min_element(line) - line.begin(); });
  case 3:
    x = as(x, choose<DType>({DType::boolean, DType::i8, DType::i16, DType::i64}));
    return along(
        x.dtype, HUGE_VAL,
        [](const Operand& t, int over, KeepDims dims) {
          return reduce(t, over, std::bit_xor(), dims);
        },
        [](Line line) {
          return std::accumulate(line.begin(), line.end(), i64(0), std::bit_xor());
        });
  default:
    return along(sum_dtype(x.dtype), x.bound * count, sum, wrapping_sum);
  }
}

Variable Generator::scanned(Variable x) {
  int axis = static_cast<int>(between(0, std::ssize(x.shape) - 1));
  const bool is_reversed = one_in(3);
  const Reversed direction{is_reversed};
  const i64 last = x.shape[axis] - 1;
  if (one_in(2)) {
    // The latest element that is not 0: a combiner that does not commute.
    auto latest = [](const Tile& left, const Tile& right) {
      return select(right != 0, right, left);
    };
    return derive(
        {x}, x.dtype, x.shape, x.bound,
        [=](const Tiles& t) { return scan(t[0], axis, latest, direction); },
        [=](const Arrays& a, Coordinates at) {
          while (at[axis] != (is_reversed ? last : 0) && a[0][at] == 0)
            at[axis] += is_reversed ? 1 : -1;
          return a[0][at];
        });
  }
  const auto so_far = [=](const Array& array, const Coordinates& at) {
    std::vector<i64> line = line_of(array, at, axis, is_reversed ? last + 1 : at[axis] + 1);
    line.erase(line.begin(), line.begin() + (is_reversed ? at[axis] : 0));
    return line;
  };
  if (one_in(4))
    return derive(
        {as(x, DType::i32)}, DType::i32, x.shape, HUGE_VAL,
        [=](const Tiles& t) { return cumprod(t[0] | 1, axis, direction); },
        [=](const Arrays& a, const Coordinates& at) {
          u64 product = 1;
          for (const i64 element : so_far(a[0], at))
            product *= element | 1;
          return product;
        });
  x = is_floating(x.dtype) ? small(x) : x;
  return derive(
      {x}, sum_dtype(x.dtype), x.shape, x.bound * static_cast<double>(x.shape[axis]),
      [=](const Tiles& t) { return cumsum(t[0], axis, direction); },
      [=](const Arrays& a, const Coordinates& at) { return wrapping_sum(so_far(a[0], at)); });
}

Variable Generator::factor(DType dtype, const Shape& shape) {
  bool flipped = one_in(3);
  Shape stored = flipped ? Shape{shape[1], shape[0]} : shape;
  Variable x = is_tame()   ? fresh_load(dtype, stored, 0)
               : one_in(3) ? small_as(shaped(stored), dtype)
                           : fresh_load(dtype, stored, one_in(6) ? 1 : 0);
  return flipped ? transposed(x) : x;
}

Variable Generator::product(const Variable& a, const Variable& b,
                            const std::optional<Variable>& addend) {
  i64 depth = a.shape[1];
  Variable start = addend ? *addend : constant(sum_dtype(a.dtype), 0);
  bool inside = is_tame() || one_in(2);
  return derive(
      {a, b, start}, start.dtype, {a.shape[0], b.shape[1]},
      start.bound + a.bound * b.bound * static_cast<double>(depth),
      [=](const Tiles& t) { return inside ? dot(t[0], t[1], t[2]) : t[2] + dot(t[0], t[1]); },
      [=](const Arrays& in, const Coordinates& at) {
        i64 total = in[2][at];
        for (i64 k = 0; k < depth; ++k)
          total += in[0].elements[at[0] * depth + k] * in[1].elements[k * b.shape[1] + at[1]];
        return total;
      });
}

DType Generator::product_dtype() {
  if (is_tame())
    return choose<DType>({DType::f16, DType::bf16});
  return choose<DType>({DType::f16, DType::f16, DType::bf16, DType::bf16, DType::f32, DType::f32,
                        DType::f32, DType::i8, DType::i32});
}

i64 Generator::product_size(const Shape& beside) {
  if (beside.empty() && is_tame())
    return one_in(4) ? 64 : 128;
  while (true) {
    i64 size = !is_tame() && one_in(4) ? any_size() : 16 << between(0, 2);
    size = one_in(50) ? 1 : size;
    if (std::ranges::all_of(beside, [&](i64 other) { return is_affordable({size, other}); }))
      return size;
  }
}

void Generator::chained_products() {
  DType dtype = product_dtype();
  i64 rows = product_size({});
  Variable result = factor(dtype, {rows, product_size({rows})});
  do {
    Variable lhs = small_as(result, dtype);
    Shape shape = {lhs.shape[0], product_size(lhs.shape)};
    Variable rhs = factor(dtype, {lhs.shape[1], shape[1]});
    std::optional<Variable> addend;
    if (one_in(3))
      addend = small_as(beside(shape), sum_dtype(dtype));
    result = product(lhs, rhs, addend);
    if (one_in(4))
      result = selection(result);
    if (one_in(4))
      result = binary(result, reduced(result, one_in(4) ? 0 : 1, true));
    if (one_in(8))
      result = transposed(result);
  } while (one_in(3));
}

} // namespace serra::fuzz
