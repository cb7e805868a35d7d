// Walks through segments in equal shares of their elements, however uneven their lengths are.
#pragma once

#include "serra/dsl/math.h"
#include "serra/dsl/view.h"

#include <functional>

namespace serra::ops {

/// The position of the first element of a sorted vector that is at least `least`.
Tile lower_bound(const View& sorted, const Tile& least);

/// Where the elements of a vector are. The caller masks those that it lacks.
inline Pointer element(const View& vector, const Tile& position) {
  return vector.data() + cast<i64>(position) * vector.stride(0);
}

/// How `launch_segments` divides the work.
struct Shares {
  int share, BM;
  /// Whether whole tiles are written, for the next segment to write over. A CPU's masked stores
  /// are slow.
  bool overshoots;
};

/// Writes this program's share of the vector `out`, in which segments begin at `starts`. The last
/// one runs to the end. `make` gives BM elements of a segment, from a position within it.
void fill_segments(const View& out, const View& starts, const Shares& shares,
                   const std::function<Tile(const Tile& segment, const Tile& position)>& make);

} // namespace serra::ops
