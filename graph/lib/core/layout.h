// Where the elements of a symbolically sized tensor lie in a run of memory.
#pragma once

#include "graph/lib/core/sizes.h"

namespace serra::graph {

/// Element (i, j, ...) is at `offset + i * strides[0] + j * strides[1] + ...`.
struct Layout {
  static Layout row_major(const Sizes& shape);

  int rank() const { return static_cast<int>(shape.size()); }
  /// Whether it has no elements, whatever the dimensions are.
  bool is_empty() const;
  bool is_contiguous() const;

  Layout slice(int axis, const Size& begin, const Size& length) const;
  /// Axis i of the result is axis `order[i]` of this one.
  Layout transpose(std::span<const i64> order) const;
  Layout swap(int first, int second) const;
  /// Aligns the last axes, and repeats along those that it lacks or that have size 1.
  Layout broadcast(const Sizes& target) const;
  /// Nothing if no strides can describe the result.
  std::optional<Layout> reshape(const Sizes& target) const;
  /// With a new axis of size 1 before `axis`.
  Layout unsqueeze(int axis) const;

  Sizes shape, strides;
  Size offset;
};

/// Adds the dimensions that it depends on, and that `names` lacks.
void collect_names(const Layout& layout, std::vector<std::string>& names);

/// Joins neighbouring axes from `first` to before `last` wherever every layout allows, so that
/// a kernel has fewer to walk. The layouts have one rank, and still do afterwards.
void collapse(std::span<Layout* const> layouts, int first, int last);

} // namespace serra::graph
