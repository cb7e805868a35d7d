// Attention for few queries and many keys, where the time goes into reading K and V.
//
// A program takes one query, all the heads that share a key head as the rows of its tile, and one
// of several splits of the keys. So it reads each key once, and a small batch still has many
// programs. A second kernel merges the splits in their order, by their peaks and totals.

#include "ops/lib/attention/kernels/program.h"
#include "ops/lib/attention/kernels/softmax.h"
#include "ops/lib/core/kernels/blocks.h"

namespace serra::ops {
namespace {

/// The keys that a query can see are from `begin` to before `end`.
struct Sight {
  Sight(const DecodeParameters<Traced>& in, const Segment& queries, const Tile& row,
        const Tile& keys)
      : level(row + keys - queries.rows()), begin(scalar<i64>(0)),
        end(select(row < queries.rows(), keys, 0)) {
    if (in.causal)
      end = minimum(end, level + 1);
    if (in.windowed) {
      begin = maximum(level - in.window + 1, 0);
      end = minimum(end, level + in.window);
    }
  }

  /// The key at distance 0.
  Tile level;
  Tile begin, end;
};

void attend_to_split(const DecodeParameters<Traced>& in) {
  const int BM = in.BM, BN = in.BN;
  // The heads of a key lie side by side, so the programs for them are made neighbours too.
  const Tile splits = num_programs(1), across = num_programs(2);
  const Tile turn = (program_id(2) * splits + program_id(1)) * num_programs(0) + program_id(0);
  const Tile head_tile = turn % across, split = turn / across % splits;
  const auto [segment, row] = in.q.tile(turn / across / splits, 1);
  const Tile heads = in.q.values().size(1), group = heads / in.v.size(-2);
  const Tile tiles = ceil_div(group, BM), key_head = head_tile / tiles;
  const Tile head = key_head * group + head_tile % tiles * BM, last = (key_head + 1) * group;
  const Side keys = in.pages ? Side(in.v, *in.pages, *in.key_counts, segment.index())
                             : Side(in.v, in.k.locate(segment.index()), in.bound);
  const Side::Pieces k = keys.pieces(in.k.values(), key_head), v = keys.pieces(in.v, key_head);
  const Sight sight(in, segment.clip(in.bound), row, keys.rows());

  // Whole tiles never cross a page.
  const Tile first = sight.begin / BN, count = ceil_div(maximum(sight.end, 0), BN) - first;
  const Tile from = tile_start(first + count * split / splits, BN);
  const Tile to = tile_start(first + count * (split + 1) / splits, BN);

  const Tile position = segment.begin() + row;
  const Tile query = load(in.q.values()[position].slice(0, head, last), {0, 0}, {BM, in.BD});
  const Tile slopes = in.slopes ? load((*in.slopes)[segment.index()], {head}, {BM}) : Tile();
  OnlineSoftmax softmax(BM, in.v.dtype(), keys.rows());
  Tile sums = zeros<f32>({BM, in.BV});
  for (Tile step : range(from, to, BN)) {
    const auto [key_rows, first_key] = k(step);
    Tile logits = dot(query, transpose(load(key_rows, {first_key, 0}, {BN, in.BD}))) * in.scale;
    if (in.capped)
      logits = soft_capped(logits, in.cap);
    const Tile key = step + arange(BN);
    if (in.slopes)
      logits -= expand_dims(slopes, 1) * cast<f32>(abs(sight.level - key));
    const Tile is_seen = in.windowed ? (key >= sight.begin) & (key < sight.end) : key < sight.end;
    const Tile weights = softmax.weigh(select(is_seen, logits, -inf<f32>), sums);
    const auto [values, first_value] = v(step);
    sums = dot(cast(weights, in.v.dtype()), load(values, {first_value, 0}, {BN, in.BV}), sums);
  }

  // An infinite total makes 0 of a query that sees no key.
  const Tile slot = (position * splits + split) * heads;
  const auto own = [&](const View& all) { return all.slice(0, slot + head, slot + last); };
  store(own(in.sums), {0, 0}, sums);
  store(own(in.statistics), {0, 0}, softmax.peak);
  store(own(in.statistics), {0, 1}, select(sight.begin < sight.end, softmax.total, inf<f32>));
}

/// A program takes one query, and BM of its heads.
void merge_splits(const Dense<f32>& sums, const Dense<f32>& statistics, const Dense<>& out,
                  const Scalar<i64>& splits, Const<int> BM, Const<int> BV) {
  const Tile heads = out.size(1), head = program_id(1) * BM;
  const auto read = [&](const View& all, const Tile& split, int column, int width) {
    const Tile slot = (program_id(0) * splits + split) * heads;
    return load(all.slice(0, slot, slot + heads), {head, column}, {BM, width});
  };
  Tile peak = full({BM, 1}, lowest<f32>);
  for (Tile split : range(splits))
    peak = maximum(peak, read(statistics, split, 0, 1));
  Tile total = zeros<f32>({BM, 1}), result = zeros<f32>({BM, BV});
  for (Tile split : range(splits)) {
    const Tile weight = exp(read(statistics, split, 0, 1) - peak);
    total += weight * read(statistics, split, 1, 1);
    result += weight * read(sums, split, 0, BV);
  }
  store(out[program_id(0)], {head, 0}, result * (1 / total));
}

/// Copies the block table, with 0 for each page that its segment's keys do not reach. It comes as
/// the memory that it spans.
void list_used_pages(const Dense<>& table, const Scalar<i64>& row_stride,
                     const Scalar<i64>& column_stride, const Dense<>& key_counts,
                     const Dense<>& used, const Scalar<i64>& page_size, Const<int> BM) {
  const Tile segment = program_id(0), at = program_id(1) * BM;
  const Tile width = used.rows() / key_counts.rows();
  const Tile count = ceil_div(cast<i64>(load(key_counts, {segment})), page_size);
  const View row(table.data() + segment * row_stride, {clamp(count, 0, width)}, {column_stride});
  store(used.slice(0, segment * width, (segment + 1) * width), {at}, load(row, {at}, {BM}));
}

const jit::Definition definitions[] = {
    {"attention_decode", attend_to_split},
    {"attention_merge", merge_splits},
    {"attention_used_pages", list_used_pages},
};

} // namespace
} // namespace serra::ops
