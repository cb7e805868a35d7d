// What one program of an attention kernel is given, and its walk through the matrix of scores.
#pragma once

#include "jit/lib/library_kernel.h"
#include "ops/lib/attention/parameters.h"
#include "serra/dsl/control.h"
#include "serra/dsl/math.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {

/// FBGEMM's operators scale no score, and make NaN of a softmax whose logits are all -inf. Pooling
/// has that NaN, and a scale.
enum class Convention : std::uint8_t { standard, fbgemm, pooling };

struct AttentionInputs : AttentionParameters<Traced> {
  const AttentionRule& rule;
  Convention convention;
  std::vector<Tile> numbers;

  /// With the share of the weights that dropout keeps.
  Tile full_divisor() const { return drops ? divisor * (1 - dropout) : Tile(divisor); }
};

/// For numbers of heads, which fit a grid. Dividing in 64 bits takes a GPU three times the code.
inline Tile quotient(const Tile& a, const Tile& b) {
  return cast<i64>(cast<i32>(a) / cast<i32>(b));
}

/// The queries or the keys of one segment, in any array that is laid out like them.
class Side {
public:
  Side() = default;
  /// `all` is dense if it has an axis of segments, and then `bound` does not clip it.
  Side(const View& all, const Segment& segment, const Tile& bound);
  Side(const View& all, const Tile& segment);
  /// `all` is a cache, in which only `pieces` can find the rows.
  Side(const View& all, const View& pages, const View& counts, const Tile& segment);

  /// From a row of the segment, gives a matrix and the position in it of the tile that starts
  /// there.
  using Pieces = std::function<std::pair<View, Tile>(const Tile& row)>;
  Pieces pieces(const View& array, const Tile& head) const;

  /// How many take part.
  const Tile& rows() const { return rows_; }
  /// The first one's place among those of all segments.
  const Tile& begin() const { return begin_; }
  /// How many an output must define.
  const Tile& whole_rows() const { return whole_rows_; }
  /// The matrix of one head: of the rows that take part, or of all that an output must define.
  View live(const View& array, const Tile& head) const { return matrix(array, head, rows_); }
  View whole(const View& array, const Tile& head) const { return matrix(array, head, whole_rows_); }
  /// One head's part of a flat array with a number for each row.
  View statistic(const View& flat, const Tile& head) const;

private:
  View matrix(const View& array, const Tile& head, const Tile& rows) const;

  Tile segment_, begin_, rows_, whole_rows_, all_rows_;
  std::optional<View> pages_;
};

/// BM rows of a matrix, to be multiplied by the rows of others. They are loaded once if they fit.
class RowBlock {
public:
  RowBlock(const AttentionInputs& in, const View& matrix, const Tile& row);

  /// The BM x BN products with the rows of `other` from `first` on.
  Tile times(const View& other, const Tile& first) const;
  /// The rows themselves, if they fit.
  const Tile& resident() const { return resident_; }

private:
  const AttentionInputs& in_;
  View matrix_;
  Tile row_, resident_;
};

/// A program owns BM rows of one side, which are the rows of its score tiles, and walks the other.
class Walk {
public:
  /// Ends the program if it owns nothing. One that owns a whole segment starts at its first row.
  explicit Walk(const AttentionInputs& in);
  /// For other rows of the same segment, perhaps with other tiles.
  Walk at(const Tile& first, const AttentionInputs& in) const;

  /// A program that takes whole segments has the rows of either side from `row` to this.
  Tile end_of(const Side& side) const { return minimum(side.whole_rows(), limit_); }
  /// The key head of a query head.
  Tile shared_head(const Tile& query_head) const { return quotient(query_head, group); }
  /// The first row of each tile of the other side that is not wholly hidden.
  Range steps() const;
  /// The tile that is as far from the last one as `step` is from the first.
  Tile mirror(const Tile& step) const;
  /// By key: how many programs with earlier keys visit the queries from `step` on.
  Tile earlier_visitors(const Tile& step) const;
  /// By key: that of the additions to the tile of queries from `first` on.
  Pointer counter(const Tile& query_head, const Tile& first) const;
  ScoreSite site(const Tile& step, const Tile& query_head) const;
  /// `tile`, with `fill` at padding and where the causal mask or the window hides the key.
  Tile hide(const Tile& tile, const Tile& step, const Operand& fill) const;
  /// Which weights neither the rule nor dropout drops. It is undefined if that is all of them.
  Tile keeps(const ScoreSite& at) const;
  /// Which of the program's queries have all keys hidden from them, by the mask or the window.
  Tile sees_no_key() const;
  /// A vector over a tile's queries, shaped to broadcast against it.
  Tile per_query(const Tile& vector) const { return expand_dims(vector, in_->by_key ? 0 : 1); }

  /// `tile`, with `fill` in the program's rows that take no part.
  Tile pad(const Tile& tile, const Operand& fill) const;
  /// Writes the program's part of an array that is laid out like its side.
  void write(const View& array, const Tile& tile) const;
  /// The log-sum-exp is kept as two terms, since a large peak would swallow the other.
  void save_log_sum_exp(const Tile& peak, const Tile& log_total) const;
  /// Term 0 or 1 of it, for the queries of one head.
  View log_sum_exp(int term, const Tile& query_head) const;
  /// Runs `stores` in only one of the programs that differ in their columns alone.
  void once(const std::function<void()>& stores) const;

  Side queries, keys;
  Tile segment, row, column;
  /// The head on the program's own side, and how many query heads share a key head.
  Tile head, group;

private:
  const Side& other() const { return in_->by_key ? queries : keys; }
  /// The first of `steps`, and their end.
  std::pair<Tile, Tile> band() const;
  /// Of a tile's first score, and of them all.
  Tile first_distance(const Tile& step) const;
  Tile distances(const Tile& step) const;
  /// Where a tile's distances are at least `distance`. It is exact at any length.
  Tile reaches(const Tile& distance, const Tile& step) const;

  const AttentionInputs* in_;
  Tile live_rows_, limit_;
};

/// `scale` times a product of queries and keys, or times the gradient of one.
Tile scaled(const AttentionInputs& in, const Tile& product);
Tile soft_capped(const Tile& scores, const Tile& cap);
/// A product of queries and keys, scaled and under any soft cap.
Tile scores_of(const AttentionInputs& in, const Tile& product);
Tile logits_of(const AttentionRule& rule, const Tile& scores, const ScoreSite& at);
/// `tile`, with 0 where a weight is dropped.
Tile kept(const Tile& keeps, const Tile& tile);

/// Calls `work` for the program's rows, or for each block of them if it takes whole segments.
void for_each_block(const AttentionInputs& in, void (*work)(const AttentionInputs&, const Walk&));

/// The sum over each of `count` queries' weights, times their gradients, from `row` on.
Tile delta_of(const AttentionInputs& in, const Walk& walk, const Tile& head, const Tile& row,
              int count);

void attention_forward(const AttentionInputs& in);
void attention_backward(const AttentionInputs& in);
/// The launches by query before and after one in which programs share the sums of dQ.
void open_query_sums(const AttentionInputs& in);
void close_query_sums(const AttentionInputs& in);

} // namespace serra::ops
