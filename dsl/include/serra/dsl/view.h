// Arrays in memory as a kernel sees them. No access through a view can leave its array.
#pragma once

#include "serra/dsl/pointer.h"

namespace serra {

/// One integer scalar for each axis of a view.
using Index = std::vector<Operand>;

/// Some rows of a jagged array. It selects the same rows of any array that is laid out alike.
class SERRA_API Segment {
public:
  /// The segment's number in the batch, its first row, and how many rows take part; all i64.
  const Tile& index() const { return index_; }
  const Tile& begin() const { return begin_; }
  const Tile& rows() const { return rows_; }

  /// With at most `bound` rows taking part.
  Segment clip(const Operand& bound) const;
  /// With all the rows that an output must define: those that were clipped away too, and for the
  /// empty segment after the last, the rows past the last offset.
  Segment whole() const;

private:
  friend class JaggedView;
  Tile index_, begin_, rows_, whole_rows_;
};

/// A strided array. Its sizes and strides are i64 scalars; a negative axis counts from the last.
class SERRA_API View {
public:
  View() = default;
  // A move would replace the sizes and strides, where a loop or a branch must see them assigned.
  View(const View&) = default;
  View& operator=(const View&) = default;
  ~View() = default;
  /// A view of the memory at a scalar pointer, whose extent is then the caller's responsibility.
  View(const Pointer& data, const Index& sizes, const Index& strides,
       SourceLocation where = SourceLocation::current());

  DType dtype(SourceLocation where = SourceLocation::current()) const { return data_.dtype(where); }
  int rank() const { return static_cast<int>(sizes_.size()); }
  Tile size(int axis, SourceLocation where = SourceLocation::current()) const;
  Tile stride(int axis, SourceLocation where = SourceLocation::current()) const;
  Tile rows(SourceLocation where = SourceLocation::current()) const { return size(0, where); }
  const Pointer& data() const { return data_; }

  /// One position of an axis, which is dropped. It is an empty view if there is no such position.
  View select(int axis, const Operand& position) const;
  View operator[](const Operand& row) const { return select(0, row); }

  /// The positions from `begin` to before `end` of an axis, as far as they exist.
  View slice(int axis, const Operand& begin, const Operand& end) const;
  View operator[](const Segment& segment) const;

  /// Swaps two axes.
  View transpose(int first = -2, int second = -1,
                 SourceLocation where = SourceLocation::current()) const;

private:
  Pointer data_;
  std::vector<Tile> sizes_;
  std::vector<Tile> strides_;
};

/// The tile whose first element is at `index`, with `fill` wherever it lies outside the view.
/// The shape `{}` gives the scalar there.
SERRA_API Tile load(const View& view, const Index& index, const Shape& shape,
                    const Operand& fill = 0, SourceLocation where = SourceLocation::current());
inline Tile load(const View& view, const Index& index,
                 SourceLocation where = SourceLocation::current()) {
  return load(view, index, {}, 0, where);
}

/// Writes the part of a tile, or a scalar, that lies inside the view, cast to the view's dtype.
SERRA_API void store(const View& view, const Index& index, const Operand& value);

/// The same two with a hint.
SERRA_API Tile load(const View& view, const Index& index, const Shape& shape, const Operand& fill,
                    Cache hint, SourceLocation where = SourceLocation::current());
SERRA_API void store(const View& view, const Index& index, const Operand& value, Cache hint);

/// Waits until the i32 at `counter` equals `place`, adds a tile to the view, and then adds 1 to the
/// counter. Place 0 overwrites what the view held. So programs can share a sum whose order is
/// fixed. Each lower place must be this program's, or that of one with a lower `draw_ticket`.
SERRA_API void ordered_add(const View& view, const Index& index, const Tile& value,
                           const Pointer& counter, const Operand& place);

/// The rows that one program of a `jagged_grid` takes: a tile's height from `row` of `segment` on.
struct JaggedTile {
  Segment segment;
  Tile row;
};

/// A batch of segments that lie end to end along axis 0 of `values`. Whatever the offsets hold,
/// every segment lies within the values.
class SERRA_API JaggedView {
public:
  JaggedView() = default;
  JaggedView(const View& values, const View& offsets,
             SourceLocation where = SourceLocation::current());

  const View& values() const { return values_; }
  const View& offsets() const { return offsets_; }
  DType dtype(SourceLocation where = SourceLocation::current()) const {
    return values_.dtype(where);
  }
  /// The number of segments.
  Tile batch(SourceLocation where = SourceLocation::current()) const;

  /// Where segment `b` lies. It is empty if there is no such segment.
  Segment locate(const Operand& b) const;
  View operator[](const Segment& segment) const { return values_[segment]; }
  View segment(const Operand& b) const;

  /// Finds the tile of `program`, in a grid that `jagged_grid` sized for the same height, and ends
  /// the program if it has none. Between them the tiles cover the `whole()` of every segment.
  JaggedTile tile(const Operand& program, i64 height) const;

  /// The same two, with the segments taken in the order of a `schedule_long_first`.
  Segment locate(const Operand& turn, const View& schedule) const;
  JaggedTile tile(const Operand& program, i64 height, const View& schedule) const;

private:
  View values_;
  View offsets_;
};

} // namespace serra
