// The grid, loops, branches, early exit and debugging.
//
// A body is traced once, whatever happens when the kernel runs, so host state that it changes
// changes once. Tiles and views that were made before it, and that it assigns to, are carried from
// trip to trip and out of it; they must keep their dtype and shape. What it makes cannot be used
// after it in any other way.
#pragma once

#include "serra/dsl/tile.h"

#include <array>
#include <functional>
#include <string_view>

namespace serra {

/// This program's position along axis 0, 1 or 2 of the grid, and that axis's length; both i64.
SERRA_API Tile program_id(int axis, SourceLocation where = SourceLocation::current());
SERRA_API Tile num_programs(int axis, SourceLocation where = SourceLocation::current());

/// Renumbers position (i, j) of a grid of tiles so that consecutive programs, in row-major order,
/// go down `group` rows before they move to the next column. They then share more of the L2 cache.
SERRA_API std::array<Tile, 2> swizzle2d(const Operand& i, const Operand& j, const Operand& rows,
                                        const Operand& columns, const Operand& group);

/// What `range` gives, to be used once in a range-based `for`.
class SERRA_API Range {
public:
  struct End {};
  class SERRA_API Iterator {
  public:
    Tile operator*() const { return range_->counter_; }
    Iterator& operator++();
    bool operator==(End) const { return range_->open_scope_ == 0; }

  private:
    friend class Range;
    explicit Iterator(Range* range) : range_(range) {}
    Range* range_;
  };

  Range(const Operand& begin, const Operand& end, const Operand& step);
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range();

  Iterator begin();
  End end() const { return {}; }

private:
  Tile begin_, end_, step_, counter_;
  /// If defined, the loop counts this many trips, and the counter is computed from their number.
  Tile trips_;
  SourceLocation where_;
  std::uint64_t open_scope_ = 0;
};

/// A loop that runs in the kernel, with an i64 counter: `for (auto i : range(0, n, 64))`. A
/// negative step counts down, and a traced step of 0 makes no trip. The counter never overflows.
/// The body cannot leave by `break` or `return`.
inline Range range(const Operand& begin, const Operand& end, const Operand& step = 1) {
  return {begin, end, step};
}
inline Range range(const Operand& end) {
  return {0, end, 1};
}

// A condition is a bool scalar, or a bool tile of one element.

/// A `return` in a body ends only that lambda. To end the program, use `exit_if`.
SERRA_API void if_(const Operand& condition, const std::function<void()>& then,
                   const std::function<void()>& otherwise = nullptr);

namespace detail {
SERRA_API void if_without_captures(const Operand& condition, const std::function<void()>& then);
} // namespace detail

/// A body that captures nothing and records nothing is an error, as it can only have been meant as
/// an early return.
template <std::invocable Then>
  requires std::is_empty_v<Then>
void if_(const Operand& condition, const Then& then) {
  detail::if_without_captures(condition, then);
}

SERRA_API void while_(const std::function<Tile()>& condition, const std::function<void()>& body,
                      SourceLocation where = SourceLocation::current());

/// Ends this program, from any depth of loops and branches.
SERRA_API void exit_if(const Operand& condition);

/// Writes "program (0, 0, 0): label[1, 2] = 0.5" to standard output for each element, in any order.
SERRA_API void print(std::string_view label, const Operand& value);

/// Unless every element of a bool tile holds, ends the program and fails the launch with a
/// DeviceError. A GPU reports it at the next synchronisation, and the process must then restart.
SERRA_API void device_assert(const Operand& condition, std::string_view message);

} // namespace serra
