#include "ops/lib/embedding/storage.h"

#include "serra/dsl/math.h"
#include "serra/runtime/unified.h"

#include <cmath>
#include <numeric>

namespace serra {
namespace ops::embedding {
namespace {

/// With these, no sum or product of sizes overflows.
constexpr i64 max_width = i64{1} << 20, max_elements = i64{1} << 48;

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fail("{}: {}", call_name, fmt::format(format, std::forward<Arguments>(arguments)...));
}

void check_tables(const std::vector<TableShape>& shapes, const EmbeddingOptions& options) {
  if (shapes.empty())
    refuse("there must be at least one table");
  i64 elements = 0;
  for (std::size_t table = 0; table < shapes.size(); ++table) {
    const auto [rows, width] = shapes[table];
    if (rows < 1 || width < 1 || width > max_width)
      refuse("table {} needs at least 1 row and a width of 1 to {}, got [{}, {}]", table, max_width,
             rows, width);
    if (rows > (max_elements - elements) / width)
      refuse("with table {}, of [{}, {}], the tables pass 2^48 elements", table, rows, width);
    elements += rows * width;
  }
  for (const int table : options.feature_tables) {
    if (table < 0 || table >= std::ssize(shapes))
      refuse("a feature uses table {}, but there are {} tables", table, shapes.size());
    const i64 first = shapes[options.feature_tables[0]].width;
    if (options.pooling == Pooling::none && shapes[table].width != first)
      refuse("with no pooling all widths must be equal, got {} and {}", first, shapes[table].width);
  }
}

void check_location(Device device, const EmbeddingOptions& options) {
  const TableLocation location = options.location;
  const bool cached = location == TableLocation::managed_caching;
  if (location == TableLocation::host && !device.is_cpu())
    refuse("the location host is for the cpu; on {}, use managed", to_string(device));
  if (options.host_mapped && !cached && location != TableLocation::managed)
    refuse("host-mapped memory needs a managed location, not {}", to_string(location));
  if (options.cache_precision && !cached)
    refuse("a cache precision needs the location managed_caching, not {}", to_string(location));
  if (!cached)
    return;
  for (const auto precision :
       {options.precision, options.cache_precision.value_or(options.precision)})
    if (is_quantized(precision))
      refuse("managed_caching holds only float rows, not {}", to_string(precision));
  if (!(options.cache_load_factor > 0) || options.cache_load_factor > 1)
    refuse("the cache's load factor must be above 0 and at most 1, got {}",
           options.cache_load_factor);
}

const Routine& zero_plan =
    define_routine("embedding.zero", {"out"}, [](Planner& p) { set_to_zero(p, p["out"]); });

i64 round_up(i64 number, i64 multiple) {
  return ceil_div(number, multiple) * multiple;
}

} // namespace

void check_rates(double learning_rate, double eps) {
  if (!std::isfinite(static_cast<f32>(learning_rate)) || learning_rate < 0)
    refuse("the learning rate must be finite and not negative, got {}", learning_rate);
  if (!std::isfinite(static_cast<f32>(eps)) || !(static_cast<f32>(eps) > 0))
    refuse("eps must be finite and positive, got {}", eps);
}

void check_options(const UpdateOptions& options) {
  std::ignore = to_string(options.decay_mode);
  for (const double beta : {options.beta1, options.beta2})
    if (!(beta >= 0) || beta >= 1)
      refuse("each beta must be at least 0 and less than 1, got {}", beta);
  if (!std::isfinite(static_cast<f32>(options.weight_decay)) || options.weight_decay < 0)
    refuse("the weight decay must be finite and not negative, got {}", options.weight_decay);
  for (const auto& [name, limit] :
       {std::pair("max_gradient", options.max_gradient), {"max_norm", options.max_norm}})
    if (!(static_cast<f32>(limit) > 0) ||
        (std::isfinite(limit) && std::isinf(static_cast<f32>(limit))))
      refuse("{} must be a positive f32, or infinite for no limit, got {}", name, limit);
}

void check_update(const RowUpdate& update, const Tensor& state) {
  check_rates(update.learning_rate, update.eps);
  check_options(update.update);
  if (update.step < 0)
    refuse("the number of the step cannot be negative, got {}", update.step);
  const std::string_view name = to_string(update.optimizer);
  for (const int which : {0, 1})
    if (const bool has = state_kind(update.optimizer, which) != StateKind::none;
        has != (which ? update.second_state : state).defined())
      refuse("{} takes {} {}state", name, has ? "a" : "no", which ? "second " : "");
}

EmbeddingOptions checked(Device device, const std::vector<TableShape>& shapes,
                         EmbeddingOptions options) {
  // Naming a choice checks that it is one.
  std::ignore = std::tuple(to_string(options.pooling), to_string(options.precision),
                           to_string(options.optimizer), to_string(options.bounds),
                           to_string(options.location));
  if (options.feature_tables.empty()) {
    options.feature_tables.resize(shapes.size());
    std::iota(options.feature_tables.begin(), options.feature_tables.end(), 0);
  }
  check_tables(shapes, options);
  check_location(device, options);
  check_rates(options.learning_rate, options.eps);
  check_options(options.update);
  if (!is_operator_float(options.output))
    refuse("the output must be f32, f16 or bf16, got {}", to_string(options.output));
  if (is_quantized(options.precision) && options.optimizer != TableOptimizer::sgd)
    refuse("{} tables are for inference, so they cannot have the optimizer {}",
           to_string(options.precision), to_string(options.optimizer));
  return options;
}

i64 pitch_of(i64 width, TablePrecision precision) {
  if (!is_quantized(precision))
    return width;
  return round_up(ceil_div(width * bits_of(precision), 8), header_bytes) + header_bytes;
}

} // namespace ops::embedding

using namespace ops::embedding;

EmbeddingTables::Impl::Impl(const Stream& stream, std::vector<TableShape> table_shapes,
                            EmbeddingOptions given)
    : shapes(std::move(table_shapes)), options(checked(stream.device(), shapes, std::move(given))),
      counters(stream, options),
      bounds(stream.device(), options.bounds,
             options.tbe_id.empty() ? std::string(call_name) : options.tbe_id),
      cache_stream(stream) {
  i64 elements = 0;
  lookup = {.pooling = options.pooling,
            .bits = bits_of(options.precision),
            .output = options.output,
            .common_factor = 0};
  for (const auto& [rows, width] : shapes) {
    places.push_back({elements, pitch_of(width, options.precision), ids});
    elements += round_up(rows * places.back().pitch, table_alignment);
    ids += rows;
    lookup.max_width = std::max(lookup.max_width, width);
    lookup.common_factor = std::gcd(lookup.common_factor, width);
  }
  std::vector<i64> layout;
  for (const int table : options.feature_tables) {
    const auto [rows, width] = shapes[table];
    const auto [start, pitch, first_id] = places[table];
    const i64 column = options.pooling == Pooling::none ? 0 : lookup.total_width;
    layout.insert(layout.end(), {start, rows, width, pitch, column, first_id});
    lookup.total_width = column + width;
    lookup.widths.push_back(width);
  }

  const auto on_device = [&](DType dtype, const Dims& shape, double value = 0) {
    Tensor tensor = Tensor::full(stream, dtype, shape, value);
    (stream.device().is_cpu() ? host_bytes : device_bytes) += tensor.numel() * size_of(dtype);
    return tensor;
  };
  const auto at_location = [&](DType dtype) {
    if (options.location == TableLocation::device || stream.device().is_cpu())
      return on_device(dtype, {elements});
    const auto kind = options.host_mapped ? UnifiedKind::host_mapped : UnifiedKind::managed;
    const i64 bytes = elements * size_of(dtype);
    Tensor tensor = Tensor::view(unified_buffer(stream.device(), bytes, kind), dtype, {elements});
    zero_plan.run({call_name, stream, {tensor}});
    host_bytes += bytes;
    return tensor;
  };
  lookup.layout = Tensor::from_vector(stream, layout, {std::ssize(lookup.widths), Field::count});
  lookup.weights = at_location(storage_of(options.precision));
  (stream.device().is_cpu() ? host_bytes : device_bytes) += counters.bytes();
  for (const int which : {0, 1})
    if (const StateKind kind = state_kind(options.optimizer, which); kind != StateKind::none)
      states.at(which) =
          kind == StateKind::per_row ? on_device(DType::f32, {ids}) : at_location(DType::f32);
  if (options.location == TableLocation::managed_caching) {
    const double wanted = std::ceil(options.cache_load_factor * static_cast<double>(ids));
    const i64 sets = ceil_div(static_cast<i64>(wanted), cache_ways);
    const DType dtype = storage_of(options.cache_precision.value_or(options.precision));
    lookup.cache = {on_device(dtype, {sets * cache_ways, lookup.max_width}),
                    on_device(DType::i64, {sets, cache_ways}, -1),
                    on_device(DType::i64, {sets * cache_ways, Home::count})};
    stamps = on_device(DType::i64, {sets, cache_ways});
  }
  // The tables are ready for any stream.
  stream.synchronize();
}

const Place& EmbeddingTables::Impl::place(int table) const {
  if (table < 0 || table >= std::ssize(places))
    refuse("there is no table {}; there are {}", table, places.size());
  return places[table];
}

Tensor EmbeddingTables::Impl::rows_in(const Tensor& flat, int table) const {
  const auto [start, pitch, first_id] = place(table);
  return flat.slice(0, start, start + shapes[table].rows * pitch).reshape({-1, pitch});
}

void EmbeddingTables::Impl::change_settings(double learning_rate, double eps, i64 seed) {
  check_rates(learning_rate, eps);
  counters.publish(learning_rate, eps, seed);
  options.learning_rate = learning_rate;
  options.eps = eps;
  options.seed = seed;
}

void EmbeddingTables::Impl::check_stream(const Stream& stream) const {
  if (stream.device() != counters.device())
    refuse("the tables are on {}, but the stream is on {}", to_string(counters.device()),
           to_string(stream.device()));
}

std::unique_lock<std::mutex> EmbeddingTables::Impl::use_cache(const Stream& stream) {
  check_stream(stream);
  if (!is_cached())
    return {};
  std::unique_lock lock(cache_mutex);
  // A capture cannot wait for work outside it, and its replays are the caller's to order.
  if (stream != cache_stream && stream.is_capturing() == cache_stream.is_capturing())
    stream.wait(cache_stream.record());
  cache_stream = stream;
  return lock;
}

void EmbeddingTables::Impl::fill_cache(Batch& batch) {
  batch.run(fill_cache_plan,
            {stamps, counters.for_launch(batch.stream), options.stochastic_rounding, options.seed,
             counters[Counter::prefetches]});
}

void EmbeddingTables::Impl::flush_cache(const Stream& stream) {
  const Bags none;
  Batch(call_name, stream, lookup, none)
      .run(flush_cache_plan,
           {stamps, counters.for_launch(stream), options.stochastic_rounding, options.seed});
}

std::shared_ptr<StatsReporter> EmbeddingTables::Impl::listener(i64 step) const {
  std::shared_ptr<StatsReporter> found = options.reporter ? options.reporter : reporter();
  return found && found->should_report(step) ? found : nullptr;
}

} // namespace serra
