// What the embedding kernels share: a feature's bags and rows, the cache, and runs of items. Every
// access goes through a view, so no index, offset or layout can take a value from outside a buffer,
// or write there.
#pragma once

#include "jit/lib/library_kernel.h"
#include "ops/lib/embedding/layout.h"
#include "serra/dsl/control.h"
#include "serra/dsl/math.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops::embedding {

using Views = std::vector<View>;

/// Ends the program if the bounds check before this launch has found a violation.
inline void exit_if_refused(const std::optional<View>& summary) {
  if (summary)
    exit_if(load(summary->data() + int{Finding::violations}) != 0);
}

/// A gradient as f32, clamped if there is a limit. A NaN stays one.
inline Tile clipped(const Tile& gradient, const Tile& limit) {
  const Tile wide = cast<f32>(gradient);
  return limit.defined() ? select(wide > limit, limit, select(wide < -limit, -limit, wide)) : wide;
}

/// Some positions of the indices.
struct Span {
  Tile begin, end;

  View of(const View& all) const { return all.slice(0, begin, end); }
};

/// A sum that carries each addition's rounding error into the next (Kahan's).
struct CompensatedSum {
  explicit CompensatedSum(const Tile& first)
      : total(first), lost(zeros(first.shape(), first.dtype())) {}

  void add(const Tile& term);

  Tile total, lost;
};

/// Adds up terms with an error that does not grow with their number.
class Summation {
public:
  /// Calls `body` in a branch for few terms, where a plain sum will do, and in one for many. Its
  /// sums span at most `longest` positions, with a term at every `step`. No tile leaves a branch,
  /// so the first loses no speed.
  static void choose(const Tile& longest, int step,
                     const std::function<void(const Summation&)>& body);

  /// `plain_sum` adds up the terms at some of the positions, into an f32 tile of this shape.
  Tile operator()(const Span& all, const Shape& shape,
                  const std::function<Tile(const Span&)>& plain_sum) const;

private:
  explicit Summation(std::optional<int> block) : block_(block) {}

  /// How many positions one plain sum takes, if not all.
  std::optional<int> block_;
};

/// One feature of a batch: its row of the layout, and its bags.
class Feature {
public:
  Feature(const Views& bags, const Tile& number, int multiple = 1);

  const View& indices() const { return bags_[0]; }
  /// The bags of this program, if each takes `count` along axis 0 of the grid.
  Range own_bags(int count) const;
  /// At least the length of each of those.
  Tile longest_own_bag(int count) const;
  /// The indices of `count` bags from number `first` on.
  Span span(const Tile& first, const Operand& count = 1) const;
  /// Its part of an output or a gradient, with a row for each bag, or with no pooling, each index.
  View block(const View& out) const;
  /// Its table's rows within memory that is laid out as the weights are.
  View rows_in(const View& flat) const;
  /// Gives up the rows that `weights` is too short for, as a caller's layout may claim any.
  void confine_to(const View& weights, bool is_packed);
  Tile has(const Tile& row) const { return (row >= 0) & (row < rows); }

  Tile number, start, rows, width, pitch, column, first_id;
  Tile first_bag, bag_count;

private:
  const Views& bags_;
  int multiple_;
};

/// The slot that holds a row, or -1, and that slot's memory.
struct Cache {
  explicit Cache(const Views& cache) : rows(cache[0]), tags(cache[1]), homes(cache[2]) {}

  Tile set_of(const Tile& id) const { return id % tags.rows(); }
  Tile find(const Tile& id) const;

  View rows, tags, homes;
};

/// Columns from `column` on. An int4 row that is not packed has two parts, its low nibbles and its
/// high ones.
struct Columns {
  Tile column;
  int part;
  /// The columns of the feature's block that the part is.
  View block;
};

/// Reads a feature's rows as f32, wherever they are and however they are stored.
class Table {
public:
  Table(const Views& tables, const Views& cache, const Feature& feature, int bits, int BD,
        bool is_packed = false);

  void for_each_columns(const View& block, const std::function<void(const Columns&)>& visit) const;
  /// [1, BD], which is zeros if there is no such row.
  Tile read(const Tile& row, const Tile& column, int part = 0) const;

private:
  const Views& cache_;
  const Feature& feature_;
  int bits_, BD_;
  bool is_packed_;
  View values_, headers_;
};

/// Rounds f32 results for their place in memory. The random bits depend only on the seed, the
/// number of updates and the element's place in the tables.
class Rounding {
public:
  Rounding(bool stochastic, const Tile& seed, const View& counters);

  /// Stores a [1, BD] part of the row with this id.
  void store_row(const View& rows, const Tile& row, const Tile& column, const Tile& values,
                 const Tile& id) const;

private:
  bool stochastic_;
  Tile seed_;
};

/// Sorted items.
struct Items {
  View items;
  Tile shift;

  Tile key(const Tile& at) const { return load(items, {at}, {}, -1) >> shift; }
  Tile position(const Tile& at) const {
    return load(items, {at}) & ((scalar<i64>(1) << shift) - 1);
  }
  /// Visits each run of one key that begins among this program's `count` items.
  void for_each_run(int count,
                    const std::function<void(const Tile& key, const Span&)>& visit) const;
};

} // namespace serra::ops::embedding
