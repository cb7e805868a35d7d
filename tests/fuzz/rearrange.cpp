// Steps that move elements along an axis: flips, joins, splits, gathers, sorts and histograms.

#include "tests/fuzz/generator.h"

#include <algorithm>

namespace serra::fuzz {

Variable Generator::moved(const Variable& x, const Shape& shape,
                          const std::function<Tile(const Tile&)>& trace,
                          const std::function<void(Coordinates&)>& to_source) {
  return derive(
      {x}, x.dtype, shape, x.bound, [=](const Tiles& t) { return trace(t[0]); },
      [=](const Arrays& a, Coordinates at) {
        to_source(at);
        return a[0][at];
      });
}

Variable Generator::joined(const Variable& x, int axis) {
  const Variable y = small_as(shaped(x.shape), x.dtype);
  const double bound = std::max(x.bound, y.bound);
  const bool interleaves = one_in(2);
  axis = interleaves ? static_cast<int>(x.shape.size()) - 1 : axis;
  Shape shape = x.shape;
  shape[axis] *= 2;
  return derive(
      {x, y}, x.dtype, shape, bound,
      [=](const Tiles& t) {
        return interleaves ? interleave(t[0], t[1]) : concat(t[0], t[1], axis);
      },
      [=](const Arrays& a, Coordinates at) {
        const i64 position = at[axis], size = x.shape[axis];
        at[axis] = interleaves ? position / 2 : position % size;
        return a[interleaves ? position % 2 : position / size][at];
      });
}

Variable Generator::ordered(const Variable& x, int axis) {
  const bool takes_top = one_in(2), descends = takes_top || one_in(2);
  Shape shape = x.shape;
  while (takes_top && shape[axis] > 1 && !one_in(3))
    shape[axis] /= 2;
  return define(
      x.dtype, shape, x.bound,
      [=](Traced& state) {
        const Tile& values = state.values[x.id];
        return takes_top ? topk(values, shape[axis], axis)
                         : sort(values, axis, Descending{descends});
      },
      [=](Evaluated& state) {
        std::map<Coordinates, std::vector<i64>> lines;
        return Array::generate(shape, [&](Coordinates at) {
          const i64 position = std::exchange(at[axis], 0);
          std::vector<i64>& line = lines[at];
          if (line.empty()) {
            for (; at[axis] < x.shape[axis]; ++at[axis])
              line.push_back(state.values[x.id][at]);
            std::ranges::sort(line);
          }
          return descends ? line.rbegin()[position] : line[position];
        });
      });
}

Variable Generator::rearranged(const Variable& x, int axis) {
  const i64 size = x.shape[axis], kind = between(0, 6);
  Shape shape = x.shape;
  if (kind == 0 && is_affordable({2, element_count(shape)}))
    return joined(x, axis);
  if (kind == 1 && shape.back() > 1) {
    const i64 side = between(0, 1);
    shape.back() /= 2;
    Shape pairs = shape;
    pairs.push_back(2);
    return moved(
        x, shape, [=](const Tile& t) { return split(reshape(t, pairs)).at(side); },
        [=](Coordinates& at) { at.back() = 2 * at.back() + side; });
  }
  if (kind == 2) {
    shape[axis] = std::min(any_size(), 2 * size);
    const Variable indices = as(shaped(shape), DType::i32);
    return derive(
        {x, indices}, x.dtype, shape, x.bound,
        [=](const Tiles& t) { return gather(t[0], t[1], axis); },
        [=](const Arrays& a, Coordinates at) {
          at[axis] = a[1][at] & (size - 1);
          return a[0][at];
        });
  }
  if (kind == 3) {
    const Variable values = as(x, choose<DType>({DType::i8, DType::i32, DType::i64})),
                   on = mask(shape);
    const i64 bins = i64{1} << between(0, 8);
    return derive(
        {values, on}, DType::i32, {bins}, static_cast<double>(element_count(shape)),
        [=](const Tiles& t) { return histogram(t[0], bins, t[1]); },
        [=](const Arrays& a, const Coordinates& bin) {
          i64 count = 0;
          if (std::ranges::count(a[0].elements, bin[0]) > 0)
            for_each_position(
                shape, [&](const Coordinates& at) { count += a[0][at] == bin[0] && a[1][at]; });
          return count;
        });
  }
  if (kind >= 5)
    return ordered(x, axis);
  return moved(
      x, shape, [=](const Tile& t) { return flip(t, axis); },
      [=](Coordinates& at) { at[axis] = size - 1 - at[axis]; });
}

} // namespace serra::fuzz
