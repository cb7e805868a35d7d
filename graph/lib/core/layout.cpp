#include "graph/lib/core/layout.h"

#include <algorithm>

namespace serra::graph {
namespace {

bool joins_next(const Layout& layout, int axis) {
  return layout.shape[axis] == 1 || layout.shape[axis + 1] == 1 ||
         layout.strides[axis] == layout.strides[axis + 1] * layout.shape[axis + 1];
}

void join_next(Layout& layout, int axis) {
  if (layout.shape[axis + 1] == 1 && layout.shape[axis] != 1)
    layout.strides[axis + 1] = layout.strides[axis];
  layout.shape[axis + 1] *= layout.shape[axis];
  layout.shape.erase(layout.shape.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
}

Layout collapsed(Layout layout) {
  collapse(std::array{&layout}, 0, layout.rank());
  return layout;
}

} // namespace

Layout Layout::row_major(const Sizes& shape) {
  Layout layout{shape, shape, 0};
  Size stride = 1;
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

bool Layout::is_empty() const {
  return std::ranges::count(shape, Size(0)) > 0;
}

bool Layout::is_contiguous() const {
  const Layout runs = collapsed(*this);
  return is_empty() || product(shape) == 1 || (runs.rank() == 1 && runs.strides[0] == 1);
}

Layout Layout::slice(int axis, const Size& begin, const Size& length) const {
  Layout part = *this;
  part.shape[axis] = length;
  part.offset = part.is_empty() ? 0 : offset + begin * strides[axis];
  return part;
}

Layout Layout::transpose(std::span<const i64> order) const {
  Layout result{{}, {}, offset};
  for (const i64 axis : order) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Layout Layout::swap(int first, int second) const {
  Layout result = *this;
  std::swap(result.shape[first], result.shape[second]);
  std::swap(result.strides[first], result.strides[second]);
  return result;
}

Layout Layout::broadcast(const Sizes& target) const {
  Layout result{target, Sizes(target.size()), offset};
  const int added = result.rank() - rank();
  for (int axis = 0; axis < rank(); ++axis)
    if (shape[axis] == target[added + axis])
      result.strides[added + axis] = strides[axis];
  return result;
}

std::optional<Layout> Layout::reshape(const Sizes& target) const {
  Layout result = row_major(target);
  result.offset = offset;
  if (is_contiguous())
    return result;
  // Working outwards, the new axes must tile each run of the old ones exactly.
  const Layout runs = collapsed(*this);
  int run = runs.rank() - 1;
  Size taken = 1;
  for (int axis = result.rank() - 1; axis >= 0 && run >= 0; --axis) {
    result.strides[axis] = runs.strides[run] * taken;
    taken *= target[axis];
    if (taken == runs.shape[run]) {
      taken = 1;
      --run;
    }
  }
  return run < 0 ? std::optional(result) : std::nullopt;
}

Layout Layout::unsqueeze(int axis) const {
  Layout result = *this;
  result.shape.insert(result.shape.begin() + axis, 1);
  result.strides.insert(result.strides.begin() + axis, 0);
  return result;
}

void collect_names(const Layout& layout, std::vector<std::string>& names) {
  collect_names(layout.offset, names);
  for (const Sizes* sizes : {&layout.shape, &layout.strides})
    for (const Size& size : *sizes)
      collect_names(size, names);
}

void collapse(std::span<Layout* const> layouts, int first, int last) {
  for (int axis = last - 2; axis >= first; --axis)
    if (std::ranges::all_of(layouts, [&](Layout* layout) { return joins_next(*layout, axis); }))
      for (Layout* layout : layouts)
        join_next(*layout, axis);
}

} // namespace serra::graph
