// The plans that look rows up, update them, and move them through the cache.

#include "ops/lib/embedding/plans.h"

#include "ops/lib/core/sort.h"

namespace serra::ops::embedding {
namespace {

/// A batch's indices, in the order of their rows or their cache sets.
struct Grouping {
  /// By set, or else by row, of which there are `keys`. It advances `counter`.
  Grouping(Planner& p, const BatchArrays& batch, bool by_set, const Expr& keys,
           const Array& counter)
      : programs(ceil_div(batch.size(), per_program)), shift(bit_width(batch.size())) {
    // No key is all ones, so the items that are -1 sort after every other.
    const Expr size = batch.size(), key_bits = bit_width(keys);
    p.require(shift + key_bits <= 63,
              "{} indices are too many for tables of {} rows: their product must be below 2^61",
              {size, keys});
    // Whole vectors, so that the number of indices never causes a compile.
    origins = p.scratch(DType::i32, {Origin::count, (size / 4 + 1) * 4});
    const Array both = sorting_space(p, size);
    p.fill(both.select(0, 0), -1);
    p.launch("embedding_list_items", batch.grid(),
             {batch.bags(), list({batch.per_sample_weights}), both.select(0, 0), origins, counter,
              shift, by_set ? keys : 0, batch.pooling, by_set, batch.bags_per_program(),
              select(is_cpu(), 8, 32), is_cpu(), list({batch.summary})},
             one_warp);
    items = sort_items(p, both, shift, key_bits);
  }

  Expr per_program = select(is_cpu(), 256, 4), programs, shift;
  Array items, origins;
};

void plan_weights_gradient(Planner& p, const BatchArrays& batch) {
  const Sizes shape = batch.declare(p);
  const Array gradient = p.input(p["gradient"].called("the gradient"), {});
  p.input(gradient, gradient.dtype, shape);
  p.require(!p.wants(0) || batch.per_sample_weights.present,
            "there are no per-sample weights to have a gradient");
  const Array out = p.gradient(0, "the per-sample weights", DType::f32, {batch.size()});
  p.when(out.present, [&] {
    set_to_zero(p, out, batch.summary);
    p.launch("embedding_weights_gradient", batch.grid(),
             {batch.tables(), batch.cache(), batch.bags(), gradient, out,
              as_real(p.number("max_gradient")), p["max_gradient"].present, batch.alignment(),
              batch.bags_per_program(), batch.tile_width(), list({batch.summary})},
             one_warp);
  });
}

void plan_update(Planner& p, const BatchArrays& batch) {
  p.when_needed(batch.most_bags() > 0 && batch.size() > 0, [&] {
    const Array counters = p["counters"].of_rank(1);
    const Grouping rows(p, batch, false, p.number("rows"), counters.slice(0, Counter::updates, 1));
    const Expr chunks = batch.size() / chunk_items, clips = p["max_gradient"].present;
    const auto real = [&](const char* name) { return as_real(p.number(name)); };
    const Array chunk_sums = p.scratch(DType::f32, {chunks + 1, batch.max_width});
    p.launch("embedding_sum_chunks", {chunks},
             {batch.bags(), rows.items, rows.origins, p["gradient"], chunk_sums, rows.shift,
              real("max_gradient"), clips, batch.alignment(), batch.tile_width()},
             one_warp);
    p.launch("embedding_update", {rows.programs},
             {batch.tables(),
              batch.cache(),
              list({p["state"], p["second_state"]}),
              batch.bags(),
              rows.items,
              rows.origins,
              p["gradient"],
              chunk_sums,
              counters,
              rows.shift,
              real("learning_rate"),
              real("eps"),
              real("forget1"),
              real("forget2"),
              real("weight_decay"),
              real("max_gradient"),
              real("max_norm"),
              p.number("seed"),
              p.number("optimizer"),
              p.number("decay_mode"),
              clips,
              p["max_norm"].present,
              p.number("stochastic"),
              batch.max_width <= batch.tile_width(),
              batch.alignment(),
              rows.per_program,
              batch.tile_width(),
              is_cpu()},
             one_warp);
  });
}

void plan_fill_cache(Planner& p, const BatchArrays& batch) {
  p.when_needed(batch.most_bags() > 0 && batch.size() > 0, [&] {
    const Grouping sets(p, batch, true, p["stamps"].size(0), p["prefetches"]);
    p.launch("embedding_fill_cache", {sets.programs},
             {batch.weights, batch.cache(), p["stamps"], batch.bags(), sets.items, sets.origins,
              p["counters"], sets.shift, p.number("seed"), p.number("stochastic"), sets.per_program,
              batch.tile_width()},
             one_warp);
  });
}

void plan_flush_cache(Planner& p, const BatchArrays& batch) {
  p.launch("embedding_flush_cache", {p["stamps"].size(0) * cache_ways},
           {batch.weights, batch.cache(), p["stamps"], p["counters"], p.number("seed"),
            p.number("stochastic"), batch.tile_width()},
           one_warp);
}

} // namespace

BatchArrays BatchArrays::of(const Planner& p) {
  return {p["weights"],
          p["layout"],
          p["indices"],
          p["offsets"],
          p["per_sample_weights"],
          p.number("pooling"),
          p.number("bits"),
          p.number("total_width"),
          p.number("max_width"),
          p.number("width_factor"),
          p["cached_rows"],
          p["tags"],
          p["homes"],
          p["starts"],
          p["variable_bags"].present,
          p.number("variable_bags"),
          p.number("all_bags"),
          p.number("elements"),
          p["summary"]};
}

const Routine& define_for_batch(const std::string& name, const std::vector<std::string>& own,
                                const std::function<void(Planner&, const BatchArrays&)>& body) {
  std::vector<std::string> names{
      "weights", "layout",      "indices",       "offsets",      "per_sample_weights", "pooling",
      "bits",    "total_width", "max_width",     "width_factor", "cached_rows",        "tags",
      "homes",   "starts",      "variable_bags", "all_bags",     "elements",           "summary"};
  names.insert(names.end(), own.begin(), own.end());
  return define_routine("embedding." + name, names,
                        [body](Planner& p) { body(p, BatchArrays::of(p)); });
}

Sizes BatchArrays::declare(Planner& p) const {
  p.add_input(weights.called("the tables' memory"));
  p.input(indices, 1, Types::integers);
  const Expr entries = p.input(offsets, 1, Types::integers).size(0);
  p.require(size() <= INT32_MAX && entries <= INT32_MAX,
            "a batch has at most 2^31 - 1 indices and offsets, got {} and {}", {size(), entries});
  p.when(per_sample_weights.present, [&] {
    for (const Pooling other : {Pooling::mean, Pooling::none})
      p.require(pooling != other,
                fmt::format("per-sample weights need sum pooling, not {}", to_string(other)));
    p.input(per_sample_weights.called("the per-sample weights"), DType::f32, {size()});
  });
  const Expr rows = select(pooling == Pooling::none, size(), most_bags());
  p.when(is_variable, [&] {
    p.require(entries == all_bags + 1,
              "the batch sizes add up to {}, so offsets must have {} entries, got {}",
              {all_bags, all_bags + 1, entries});
  });
  p.when(!is_variable, [&] {
    p.require(entries > 0 && (entries - 1) % features() == 0,
              "offsets must have {0} · B + 1 entries for {0} features, got {1}",
              {features(), entries});
    p.require(most_bags() > 0 || rows == 0, "there are {} indices, but the offsets describe no bag",
              {size()});
  });
  Sizes shape{select(is_variable, elements, rows), select(is_variable, 1, total_width)};
  shape.rank = select(is_variable, 1, 2);
  return shape;
}

Expr BatchArrays::most_bags() const {
  return select(is_variable, variable_bags, offsets.batch() / features());
}

plan::Argument BatchArrays::tables() const {
  Array words =
      weights.strided({weights.size(0) / serra::size_of(DType::f32)}, {1}).only_if(bits <= 8);
  words.dtype = DType::f32;
  return list({weights, words});
}

Expr BatchArrays::tile_width() const {
  return tile_size(select(bits == 4, ceil_div(max_width, 2), max_width), 32, 256);
}

Expr BatchArrays::alignment() const {
  Expr factor = 1;
  for (const int power : {2, 4, 8})
    factor = select(width_factor % power == 0, power, factor);
  return select(is_cpu(), 1, factor);
}

void BatchArrays::look_up(Planner& p, const Array& out, const Expr& is_packed) const {
  // A CPU runs ahead by itself, and its registers hold the sums of 128 columns at most.
  const Expr rows_in_flight = select(is_cpu(), 1, 4);
  const Expr columns = min(select(is_packed, tile_size(max_width, 32, 256), tile_width()),
                           select(is_cpu(), 128, 256));
  p.filling(out, [&] {
    p.launch("embedding_lookup", grid(),
             {tables(), cache(), bags(), list({per_sample_weights}), out, pooling, bits, is_packed,
              alignment(), bags_per_program(), rows_in_flight, columns, list({summary})},
             one_warp);
  });
}

void set_to_zero(Planner& p, const Array& vector, const Array& summary) {
  constexpr int BM = 4096;
  p.launch("embedding_zero", {ceil_div(vector.size(0), BM)}, {vector, BM, list({summary})});
}

const Routine& lookup_plan =
    define_for_batch("lookup", {"output", "is_packed"}, [](Planner& p, const BatchArrays& batch) {
      batch.look_up(p, p.output(p.number("output"), batch.declare(p)), p.number("is_packed"));
    });
const Routine& weights_gradient_plan =
    define_for_batch("weights_gradient", {"gradient", "max_gradient"}, plan_weights_gradient);
const Routine& update_plan =
    define_for_batch("update",
                     {"gradient", "state", "counters", "rows", "optimizer", "learning_rate", "eps",
                      "stochastic", "seed", "second_state", "forget1", "forget2", "weight_decay",
                      "decay_mode", "max_gradient", "max_norm"},
                     plan_update);
const Routine& clear_plan = define_for_batch("clear", {}, [](Planner& p, const BatchArrays& batch) {
  set_to_zero(p, batch.weights.of_rank(1), batch.summary);
});
const Routine& fill_cache_plan = define_for_batch(
    "fill_cache", {"stamps", "counters", "stochastic", "seed", "prefetches"}, plan_fill_cache);
const Routine& flush_cache_plan =
    define_for_batch("flush_cache", {"stamps", "counters", "stochastic", "seed"}, plan_flush_cache);

} // namespace serra::ops::embedding
