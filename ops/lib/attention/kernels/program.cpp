// Query i of a segment is at distance d = i + (keys - queries) - j from key j. The causal mask
// shows d >= 0 and a window shows |d| < w, so both leave a band, outside which no tile is visited.

#include "ops/lib/attention/kernels/program.h"

#include "ops/lib/core/kernels/blocks.h"
#include "serra/dsl/random.h"

namespace serra::ops {
namespace {

bool is_dense(const View& array) {
  return array.rank() == 4;
}

/// Leaves room in 32 bits to add a position within a tile.
Tile narrow(const Tile& distance) {
  return cast<i32>(clamp(distance, -(1 << 30), 1 << 30));
}

} // namespace

Side::Side(const View& all, const Segment& segment, const Tile& bound)
    : begin_(segment.begin()), rows_(segment.clip(bound).rows()),
      whole_rows_(segment.whole().rows()), all_rows_(all.rows()) {}

Side::Side(const View& all, const Tile& segment)
    : segment_(segment), begin_(segment * all.size(1)), rows_(all.size(1)), whole_rows_(rows_),
      all_rows_(all.size(0) * rows_) {}

Side::Side(const View& all, const View& pages, const View& counts, const Tile& segment) {
  const Tile width = pages.rows() / counts.rows();
  rows_ = clamp(cast<i64>(load(counts, {segment})), 0, width * all.size(1));
  pages_ = pages.slice(0, segment * width, (segment + 1) * width);
}

Side::Pieces Side::pieces(const View& array, const Tile& head) const {
  if (!pages_)
    return [all = live(array, head)](const Tile& row) { return std::pair(all, row); };
  return [=, this](const Tile& row) {
    const Tile page = row / array.size(1), first = page * array.size(1);
    const View rows = array[load(*pages_, {page}, {}, -1)].select(1, head);
    return std::pair(rows.slice(0, 0, rows_ - first), row - first);
  };
}

View Side::matrix(const View& array, const Tile& head, const Tile& rows) const {
  if (is_dense(array))
    return array[segment_].select(1, head);
  return array.select(1, head).slice(0, begin_, begin_ + rows);
}

View Side::statistic(const View& flat, const Tile& head) const {
  Tile first = head * all_rows_ + begin_;
  return flat.slice(0, first, first + whole_rows_);
}

RowBlock::RowBlock(const AttentionInputs& in, const View& matrix, const Tile& row)
    : in_(in), matrix_(matrix), row_(row),
      resident_(in.wide ? Tile() : load(matrix, {row, 0}, {in.BM, in.BD})) {}

Tile RowBlock::times(const View& other, const Tile& first) const {
  const int BM = in_.BM, BN = in_.BN, BD = in_.BD;
  if (!in_.wide)
    return dot(resident_, transpose(load(other, {first, 0}, {BN, BD})));
  Tile products = zeros<f32>({BM, BN});
  for (Tile d : range(0, matrix_.size(1), BD))
    products +=
        dot(load(matrix_, {row_, d}, {BM, BD}), transpose(load(other, {first, d}, {BN, BD})));
  return products;
}

Walk::Walk(const AttentionInputs& in)
    : column(in.wide ? program_id(1) * in.BD : scalar<i64>(0)), head(program_id(2)),
      group(quotient(in.q.values().size(-2), in.k.values().size(-2))), in_(&in) {
  Side& own = in.by_key ? keys : queries;
  const JaggedView& owned = in.by_key ? in.k : in.q;
  const JaggedView& walked = in.by_key ? in.q : in.k;
  std::optional<Segment> shared;
  Tile program = program_id(0);
  if (in.tickets && in.by_key) {
    const Tile ticket = draw_ticket(in.tickets->data()), across = cast<i32>(num_programs(0));
    exit_if(ticket < 0);
    program = cast<i64>(ticket % across);
    head = cast<i64>(ticket / across);
  }
  if (is_dense(owned.values())) {
    Tile tiles = ceil_div(owned.values().size(1), in.BM);
    segment = program / tiles;
    row = program % tiles * in.BM;
    own = Side(owned.values(), segment);
  } else {
    JaggedTile tile;
    if (in.whole_segments) {
      tile = {owned.locate(minimum(program, owned.batch()), in.schedule),
              tile_start(program - owned.batch(), spare_rows_each)};
      limit_ = select(program < owned.batch(), highest<i64>, tile.row + spare_rows_each);
    } else {
      tile = owned.tile(program, in.BM, in.schedule);
    }
    segment = tile.segment.index();
    row = tile.row;
    own = Side(owned.values(), tile.segment, in.bound);
    // FBGEMM's jagged queries and keys have the same offsets.
    if (in.convention == Convention::fbgemm)
      shared = tile.segment;
  }
  (in.by_key ? queries : keys) =
      in.pages ? Side(in.v, *in.pages, *in.key_counts, segment)
      : is_dense(walked.values())
          ? Side(walked.values(), segment)
          : Side(walked.values(), shared ? *shared : walked.locate(segment), in.bound);
  live_rows_ = select(other().rows() > 0, own.rows(), 0);
}

Walk Walk::at(const Tile& first, const AttentionInputs& in) const {
  Walk moved = *this;
  moved.row = first;
  moved.in_ = &in;
  return moved;
}

std::pair<Tile, Tile> Walk::band() const {
  Tile begin = scalar<i64>(0);
  Tile end = select(row < live_rows_, other().rows(), 0);
  // The row of the other side that is level with the program's first.
  Tile level = in_->by_key ? row - (keys.rows() - queries.rows()) : first_distance(begin);
  if (in_->windowed) {
    begin = maximum(begin, level - in_->window + 1);
    end = minimum(end, level + in_->BM - 1 + in_->window);
  }
  if (in_->causal && in_->by_key)
    begin = maximum(begin, level);
  if (in_->causal && !in_->by_key)
    end = minimum(end, level + in_->BM);
  // Aligned tiles let a rule load its entries in wide pieces.
  return {tile_start(begin / in_->BN, in_->BN), end};
}

Range Walk::steps() const {
  const auto [begin, end] = band();
  return range(begin, end, in_->BN);
}

Tile Walk::mirror(const Tile& step) const {
  const auto [begin, end] = band();
  return tile_start((begin + end - 1 - step) / in_->BN, in_->BN);
}

Tile Walk::earlier_visitors(const Tile& step) const {
  if (!in_->windowed)
    return row / in_->BM;
  // The window of the tile's first query starts at this key.
  const Tile nearest = step + keys.rows() - queries.rows() - in_->window + 1;
  return row / in_->BM - maximum(nearest, 0) / in_->BM;
}

// A tile's number is that of its program in a `jagged_grid`, as in the launches by query.
Pointer Walk::counter(const Tile& query_head, const Tile& first) const {
  const Tile tile = queries.begin() / in_->BN + segment + first / in_->BN;
  return in_->counters->data() + (tile * in_->q.values().size(-2) + query_head);
}

Tile Walk::first_distance(const Tile& step) const {
  return keys.rows() - queries.rows() + (in_->by_key ? step - row : row - step);
}

// These two add the step's share to a vector first. A tile that no step changed would be hoisted
// out of the loop, and take a register for each score.

Tile Walk::distances(const Tile& step) const {
  Tile own = expand_dims(arange(in_->BM), 1), first = narrow(first_distance(step));
  return in_->by_key ? arange(in_->BN) - (own - first) : (own + first) - arange(in_->BN);
}

Tile Walk::reaches(const Tile& distance, const Tile& step) const {
  Tile own = expand_dims(arange(in_->BM), 1), lack = narrow(distance - first_distance(step));
  return in_->by_key ? arange(in_->BN) >= own + lack : own - lack >= arange(in_->BN);
}

Tile Walk::hide(const Tile& tile, const Tile& step, const Operand& fill) const {
  Tile shown = tile;
  if (in_->causal || in_->windowed)
    shown = select(reaches(in_->causal ? scalar<i64>(0) : 1 - in_->window, step), shown, fill);
  if (in_->windowed)
    shown = select(reaches(in_->window, step), fill, shown);
  return select(step + arange(in_->BN) < other().rows(), shown, fill);
}

// Philox gives each query two random words, under which a cheap hash then mixes each key's number.
Tile Walk::keeps(const ScoreSite& at) const {
  Tile by_rule = in_->rule.keep ? in_->rule.keep(at) : Tile();
  if (!in_->drops)
    return by_rule;
  const auto words =
      random_words(in_->seed, (queries.begin() + at.query) * in_->q.values().size(-2) + at.head);
  const auto folded = [](const Tile& bits, int by) { return bits ^ logical_shift_right(bits, by); };
  Tile bits = cast<i32>(at.key) * 0x2c1b3c6d + words[0];
  bits = (folded(bits, 16) * 0x21f0aaad) ^ words[1];
  bits = folded(bits, 15) * 0x735a2d97;
  const Tile stays = logical_shift_right(bits, 8) >= cast<i32>(in_->dropout * 0x1p24);
  return by_rule.defined() ? stays & by_rule : stays;
}

Tile Walk::sees_no_key() const {
  if (!in_->causal && !in_->windowed)
    return scalar<bool>(false);
  // The first key is the one that comes into view first.
  Tile least = in_->causal ? scalar<i64>(0) : 1 - in_->window;
  return expand_dims(arange(in_->BM), 1) < narrow(least - first_distance(scalar<i64>(0)));
}

ScoreSite Walk::site(const Tile& step, const Tile& query_head) const {
  Tile own = expand_dims(row + arange(in_->BM), 1);
  Tile walked = expand_dims(step + arange(in_->BN), 0);
  return {
      .segment = segment,
      .head = query_head,
      .queries = queries.rows(),
      .keys = keys.rows(),
      .query = in_->by_key ? walked : own,
      .key = in_->by_key ? own : walked,
      .distance = distances(step),
      .tensors = in_->tensors,
      .numbers = in_->numbers,
      .entries =
          [this, step](const View& matrix) {
            return load(in_->by_key ? matrix.transpose() : matrix, {row, step}, {in_->BM, in_->BN});
          },
  };
}

Tile Walk::pad(const Tile& tile, const Operand& fill) const {
  Tile is_live = row + arange(in_->BM) < live_rows_;
  return select(tile.rank() == 1 ? is_live : expand_dims(is_live, 1), tile, fill);
}

void Walk::write(const View& array, const Tile& tile) const {
  store((in_->by_key ? keys : queries).whole(array, head), {row, column}, pad(tile, 0));
}

void Walk::save_log_sum_exp(const Tile& peak, const Tile& log_total) const {
  once([&] {
    store(log_sum_exp(0, head), {row}, pad(reshape(peak, {in_->BM}), 0));
    store(log_sum_exp(1, head), {row}, pad(reshape(log_total, {in_->BM}), inf<f32>));
  });
}

View Walk::log_sum_exp(int term, const Tile& query_head) const {
  return queries.statistic(*in_->log_sum_exp, term * in_->q.values().size(-2) + query_head);
}

void Walk::once(const std::function<void()>& stores) const {
  if (in_->wide)
    if_(column == 0, stores);
  else
    stores();
}

void for_each_block(const AttentionInputs& in, void (*work)(const AttentionInputs&, const Walk&)) {
  const Walk walk(in);
  if (!in.whole_segments)
    return work(in, walk);
  // A segment ends in a tile of half the height if that suffices, and the tensor cores take it.
  AttentionInputs low = in;
  low.BM = {in.BM / 2};
  const int least = in.BM > 16 && !in.out_gradient ? in.BM / 2 : 0;
  const Tile end = walk.end_of(in.by_key ? walk.keys : walk.queries);
  Tile row = walk.row;
  for (Tile first : range(walk.row, end - least, in.BM)) {
    work(in, walk.at(first, in));
    row = first + in.BM;
  }
  if (least > 0)
    if_(row < end, [&] { work(low, walk.at(row, low)); });
}

Tile delta_of(const AttentionInputs& in, const Walk& walk, const Tile& head, const Tile& row,
              int count) {
  View g = walk.queries.live(*in.out_gradient, head);
  View z = walk.queries.live(in.out, head);
  Tile delta = zeros<f32>({count});
  for (Tile d : range(0, z.size(1), in.BD))
    delta +=
        sum(cast<f32>(load(g, {row, d}, {count, in.BD})) * load(z, {row, d}, {count, in.BD}), 1);
  return delta * in.full_divisor();
}

Tile scaled(const AttentionInputs& in, const Tile& product) {
  return in.convention == Convention::fbgemm ? product : product * in.scale;
}

Tile soft_capped(const Tile& scores, const Tile& cap) {
  return cap * tanh(scores * (1 / cap));
}

Tile scores_of(const AttentionInputs& in, const Tile& product) {
  return in.capped ? soft_capped(scaled(in, product), in.cap) : scaled(in, product);
}

Tile logits_of(const AttentionRule& rule, const Tile& scores, const ScoreSite& at) {
  return rule.logit ? full(scores.shape(), rule.logit(scores, at), DType::f32) : scores;
}

Tile kept(const Tile& keeps, const Tile& tile) {
  return keeps.defined() ? select(keeps, tile, 0) : tile;
}

} // namespace serra::ops
