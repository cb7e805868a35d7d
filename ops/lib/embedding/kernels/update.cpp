// For each row that a batch names, g = Σ factor · gradient of its bag, and then
//
//   SGD                 w -= rate · g
//   Adagrad             m += g²;        w -= rate · g / (√m + eps)
//   row-wise Adagrad    m += mean(g²);  the same
//   Adam                m = β₁m + (1 - β₁)g;  v = β₂v + (1 - β₂)g²;  w -= rate · m̂ / (√v̂ + eps)
//   partial row-wise    the same with mean(g²)
//
// where m̂ = m / (1 - β₁^t) in step t, and v̂ likewise.
//
// One program updates each row, so no two write the same memory. A hot row would keep it long after
// the others, so a first kernel sums each fixed chunk of the sorted items that one row fills.

#include "ops/lib/embedding/kernels/program.h"

namespace serra::ops::embedding {
namespace {

/// What the sorted items add to the gradients of their rows.
struct Contributions {
  Items items;
  const Views& bags;
  View origins, gradient;
  Tile limit;
  int multiple, BD;

  Tile origin(int field, const Tile& at) const {
    return load(origins, {field, items.position(at)});
  }
  Feature feature_at(const Tile& at) const {
    return {bags, cast<i64>(origin(Origin::feature, at)), multiple};
  }

  /// [1, BD], of at least one item.
  Tile total(const Span& some, const Tile& column) const {
    // Features that share a table have their gradients in different places.
    auto one = [&](const Tile& at) {
      View block = feature_at(at).block(gradient);
      Tile values = clipped(load(block, {origin(Origin::sample, at), column}, {1, BD}), limit);
      return values * bitcast<f32>(origin(Origin::factor, at));
    };
    Tile g = one(some.begin);
    for (Tile at : range(some.begin + 1, some.end))
      g += one(at);
    return g;
  }

  /// The same for a run of any length, given the sums of its whole chunks.
  Tile total(const Span& run, const Tile& column, const View& chunk_sums) const {
    CompensatedSum all(zeros<f32>({1, BD}));
    for (Tile chunk : range(run.begin / chunk_items, ceil_div(run.end, chunk_items))) {
      const Span part{maximum(chunk * chunk_items, run.begin),
                      minimum((chunk + 1) * chunk_items, run.end)};
      if_(
          part.end - part.begin == chunk_items,
          [&] { all.add(load(chunk_sums, {chunk, column}, {1, BD})); },
          [&] { all.add(total(part, column)); });
    }
    return all.total;
  }
};

void sum_chunks(const DenseList<>& bags, const Dense<i64>& sorted, const Dense<i32>& origins,
                const Dense<>& gradient, const Dense<f32>& chunk_sums, const Scalar<i64>& shift,
                const Scalar<f32>& limit, Const<bool> clips, Const<int> multiple, Const<int> BD) {
  const Contributions terms{{sorted, shift}, bags, origins, gradient, clips ? Tile(limit) : Tile(),
                            multiple,        BD};
  const Span chunk{program_id(0) * chunk_items, (program_id(0) + 1) * chunk_items};
  const Tile id = terms.items.key(chunk.begin);
  exit_if((id < 0) | (id != terms.items.key(chunk.end - 1)));
  for (Tile column : range(0, terms.feature_at(chunk.begin).width, BD))
    store(chunk_sums, {program_id(0), column}, terms.total(chunk, column));
}

/// Reads and writes the parts of one row, in its table or in the cache.
class StoredRow {
public:
  StoredRow(const Views& tables, const Views& cache, const Feature& feature, const Tile& id,
            const Rounding& rounding, int BD)
      : cache_(cache), rounding_(rounding), table_(feature.rows_in(tables[0])), id_(id),
        row_(id - feature.first_id), slot_(cache.empty() ? Tile() : Cache(cache).find(id)),
        BD_(BD) {}

  Tile read(const Tile& column) const {
    auto from = [&](const View& rows, const Tile& at) {
      return cast<f32>(load(rows, {at, column}, {1, BD_}));
    };
    if (cache_.empty())
      return from(table_, row_);
    return select(slot_ < 0, from(table_, select(slot_ < 0, row_, -1)), from(cached(), slot_));
  }

  void write(const Tile& column, const Tile& values) const {
    auto in_place = [&] { rounding_.store_row(table_, row_, column, values, id_); };
    if (cache_.empty())
      return in_place();
    if_(slot_ < 0, in_place, [&] {
      rounding_.store_row(cached(), slot_, column, values, id_);
      store(Cache(cache_).homes, {slot_, int{Home::dirty}}, 1);
    });
  }

  void limit_norm(const Tile& limit) const {
    CompensatedSum squares(scalar<f32>(0));
    for (Tile column : range(0, table_.size(1), BD_)) {
      Tile w = read(column);
      squares.add(sum(w * w));
    }
    Tile norm = sqrt(squares.total);
    if_(norm > limit, [&] {
      for (Tile column : range(0, table_.size(1), BD_))
        write(column, read(column) * (limit / norm));
    });
  }

private:
  View cached() const { return Cache(cache_).rows.slice(1, 0, table_.size(1)); }

  const Views& cache_;
  const Rounding& rounding_;
  View table_;
  Tile id_, row_, slot_;
  int BD_;
};

/// Touches the rows that this program will update. Each update waits for memory, and is too long
/// for a CPU to run ahead to the next, but here many rows are under way at once.
void warm_rows(const Contributions& terms, const View& table, const View* row_state, int BP) {
  constexpr int line_bytes = 64, most_lines = 8;
  const int step = line_bytes / size_of(table.dtype()),
            lines = std::clamp(terms.BD / step, 1, most_lines);
  const View& layout = terms.bags[2];
  Tile items = load(terms.items.items, {program_id(0) * BP}, {BP}, -1), is_live = items >= 0;
  Tile id = select(is_live, items >> terms.items.shift, 0);
  Tile position = items & ((scalar<i64>(1) << terms.items.shift) - 1);
  Tile feature = load(terms.origins[int{Origin::feature}].data() + position, is_live);
  auto field = [&](int which) { return load(layout.data() + feature * layout.stride(0) + which); };
  Tile first = field(Field::start) + (id - field(Field::first_id)) * field(Field::pitch);
  Tile touched = expand_dims(first, 1) + arange(lines) * step;
  load_volatile(table.data() + clamp(touched, 0, table.rows() - 1), table.rows() > 0,
                MemoryOrder::relaxed);
  if (row_state)
    load_volatile(row_state->data() + id, is_live, MemoryOrder::relaxed);
}

void update(const DenseList<>& tables, const DenseList<>& cache, const DenseList<f32>& state,
            const DenseList<>& bags, const Dense<i64>& sorted, const Dense<i32>& origins,
            const Dense<>& gradient, const Dense<f32>& chunk_sums, const Dense<i64>& counters,
            const Scalar<i64>& shift, const Scalar<f32>& given_rate, const Scalar<f32>& given_eps,
            const Scalar<f32>& forget1, const Scalar<f32>& forget2, const Scalar<f32>& decay,
            const Scalar<f32>& max_gradient, const Scalar<f32>& max_norm, const Scalar<i64>& seed,
            Const<TableOptimizer> optimizer, Const<DecayMode> decay_mode, Const<bool> clips,
            Const<bool> limits_norm, Const<bool> stochastic, Const<bool> one_strip,
            Const<int> multiple, Const<int> BP, Const<int> BD, Const<bool> warms) {
  const Contributions terms{
      {sorted, shift}, bags, origins, gradient, clips ? Tile(max_gradient) : Tile(), multiple, BD};
  const Rounding rounding(stochastic, seed, counters);
  auto setting = [&](int which, const Tile& given) {
    return bitcast<f32>(cast<i32>(load(counters, {which}, {}, cast<i64>(bitcast<i32>(given)))));
  };
  Tile rate = setting(Counter::rate, given_rate), eps = setting(Counter::eps, given_eps);

  // The last state holds the squares.
  const bool is_adam = state.size() == 2;
  const StateKind squares_kind = state_kind(optimizer, is_adam);
  auto unbiasing = [&](const Tile& forget) {
    return is_adam ? -1 / expm1(cast<f32>(load(counters, {int{Counter::updates}})) * log1p(-forget))
                   : Tile();
  };
  Tile unbias1 = unbiasing(forget1), unbias2 = unbiasing(forget2);
  auto advance = [](const View& moments, const Index& at, const Tile& term, const Tile& forget) {
    Tile old = load(moments, at, term.shape());
    Tile next = forget.defined() ? old + forget * (term - old) : old + term;
    store(moments, at, next);
    return next;
  };
  auto divisor = [&](const View& moments, const Index& at, const Tile& squares) {
    Tile v = advance(moments, at, squares, is_adam ? Tile(forget2) : Tile());
    return sqrt(is_adam ? v * unbias2 : v) + eps;
  };

  auto update_row = [&](const Tile& id, const Span& run, bool is_hot) {
    const Feature feature = terms.feature_at(run.begin);
    const StoredRow stored(tables, cache, feature, id, rounding, BD);
    Tile row = id - feature.first_id;
    auto summed = [&](const Tile& column) {
      Tile g = is_hot ? terms.total(run, column, chunk_sums) : terms.total(run, column);
      return decay_mode == DecayMode::l2 ? fma(decay, stored.read(column), g) : g;
    };
    // A row of one tile keeps its sum. A wider one sums again when it is needed again.
    Tile whole = one_strip ? summed(scalar<i64>(0)) : Tile();
    auto for_each_columns = [&](const std::function<void(const Tile&, const Tile&)>& visit) {
      if (one_strip)
        return visit(scalar<i64>(0), whole);
      for (Tile column : range(0, feature.width, BD))
        visit(column, summed(column));
    };

    Tile step = is_adam ? rate * unbias1 : rate;
    if (squares_kind == StateKind::per_row) {
      CompensatedSum squares(one_strip ? sum(whole * whole) : scalar<f32>(0));
      if (!one_strip)
        for_each_columns([&](const Tile&, const Tile& g) { squares.add(sum(g * g)); });
      step /= divisor(state.back(), {id}, squares.total / cast<f32>(feature.width));
    }
    for_each_columns([&](const Tile& column, const Tile& g) {
      Tile direction = is_adam ? advance(feature.rows_in(state[0]), {row, column}, g, forget1) : g;
      if (squares_kind == StateKind::per_weight)
        direction /= divisor(feature.rows_in(state.back()), {row, column}, g * g);
      Tile w = stored.read(column);
      if (decay_mode == DecayMode::decoupled)
        w = fma(-rate * decay, w, w);
      stored.write(column, w - step * direction);
    });
    if (limits_norm)
      stored.limit_norm(max_norm);
  };
  if (warms)
    warm_rows(terms, tables[0], squares_kind == StateKind::per_row ? &state.back() : nullptr, BP);
  terms.items.for_each_run(BP, [&](const Tile& id, const Span& run) {
    if_(
        run.end - run.begin <= chunk_items, [&] { update_row(id, run, false); },
        [&] { update_row(id, run, true); });
  });
}

const jit::Definition definitions[] = {
    {"embedding_sum_chunks", sum_chunks},
    {"embedding_update", update},
};

} // namespace
} // namespace serra::ops::embedding
