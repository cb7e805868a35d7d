#include "ops/lib/core/kernels/pieces.h"

#include "serra/dsl/control.h"
#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

namespace serra::ops {

Tile lower_bound(const View& sorted, const Tile& least) {
  Tile low = scalar<i64>(0), high = sorted.rows();
  while_([&] { return low < high; },
         [&] {
           Tile middle = (low + high) >> 1, is_less = load(sorted, {middle}) < least;
           low = select(is_less, middle + 1, low);
           high = select(is_less, high, middle);
         });
  return low;
}

void fill_segments(const View& out, const View& starts, const Shares& shares,
                   const std::function<Tile(const Tile&, const Tile&)>& make) {
  Tile first = program_id(0) * shares.share;
  const Tile limit = minimum(first + shares.share, out.rows());
  Tile segment = lower_bound(starts, first + 1) - 1, begin = cast<i64>(load(starts, {segment}));
  while_([&] { return first < limit; },
         [&] {
           Tile next = select(segment + 1 < starts.rows(), load(starts, {segment + 1}), limit);
           Tile end = clamp(next, first, limit);
           for (Tile at : range(first, end, shares.BM))
             store(out.slice(0, 0, shares.overshoots ? limit : end), {at},
                   make(segment, at - begin));
           first = end;
           begin = next;
           segment += 1;
         });
}

} // namespace serra::ops
