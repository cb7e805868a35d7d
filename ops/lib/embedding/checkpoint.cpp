// Embedding tables as safetensors: "table.N" and "state.N", "shapes" [T, 2], "features", "rates"
// (the learning rate and eps), and "random" (the seed, the number of updates, and whether it is
// used). Adam's second moments are "second_state.N", and UpdateOptions that are not the defaults
// are in the metadata.
//
// A cache of another precision than the tables' decides results, so it is saved too: "cache.rows",
// "cache.tags", "cache.stamps", "cache.dirty" and "cache.clock". "table.N" then holds its rows as a
// flush would round them, which is all that tables without that cache need.

#include "ops/lib/embedding/storage.h"
#include "runtime/lib/layout.h"
#include "serra/jit/control.h"
#include "support/parse.h"

#include <algorithm>
#include <utility>

namespace serra {

using namespace ops::embedding;

namespace {

constexpr std::string_view format_name = "serra.embedding", format_version = "1";

constexpr std::pair<const char*, double UpdateOptions::*> update_numbers[] = {
    {"beta1", &UpdateOptions::beta1},
    {"beta2", &UpdateOptions::beta2},
    {"weight_decay", &UpdateOptions::weight_decay},
    {"max_gradient", &UpdateOptions::max_gradient},
    {"max_norm", &UpdateOptions::max_norm}};

/// Reads a state, and says what is wrong with it.
struct Reader {
  explicit Reader(const TensorFile& file) : file(file) {
    if (!file.metadata.contains("format") || text("format") != format_name)
      fail("it does not hold embedding tables");
    if (text("version") != format_version)
      fail("its format version is {}, but this Serra reads {}", text("version"), format_version);
  }

  const std::string& text(const std::string& name) const {
    if (!file.metadata.contains(name))
      fail("its metadata has no '{}'", name);
    return file.metadata.at(name);
  }

  /// A size of -1 may be any.
  const Tensor& tensor(const std::string& name, DType dtype, Dims shape) const {
    if (!file.find(name))
      fail("it has no tensor '{}'", name);
    const Tensor& found = file.tensors.at(name);
    if (shape[0] == -1 && found.rank() > 0)
      shape[0] = found.size(0);
    if (!found.defined() || found.dtype() != dtype || found.shape() != shape)
      fail("its tensor '{}' must be {}{}, but is {}", name, to_string(dtype), to_string(shape),
           to_string(found));
    return found;
  }

  double number(const std::string& name) const {
    if (const auto value = parse_number<double>(text(name)))
      return *value;
    fail("its {} is '{}', which is not a number", name, text(name));
  }

  UpdateOptions update() const {
    UpdateOptions options;
    for (const auto& [name, field] : update_numbers)
      if (file.metadata.contains(name))
        options.*field = number(name);
    if (file.metadata.contains("decay_mode"))
      options.decay_mode = parse_decay_mode(text("decay_mode"));
    check_options(options);
    return options;
  }

  std::vector<TableShape> shapes() const {
    const std::vector<i64> sizes = tensor("shapes", DType::i64, {-1, 2}).to_vector<i64>();
    std::vector<TableShape> all;
    for (std::size_t at = 0; at < sizes.size(); at += 2)
      all.push_back({sizes[at], sizes[at + 1]});
    return all;
  }

  const TensorFile& file;
};

std::string table_name(int number) {
  return fmt::format("table.{}", number);
}

/// The tables and their optimizer state, by name.
std::map<std::string, Tensor> views_of(const EmbeddingTables& tables) {
  std::map<std::string, Tensor> views;
  for (int number = 0; number < std::ssize(tables.shapes()); ++number) {
    views[table_name(number)] = tables.table(number);
    if (Tensor state = tables.optimizer_state(number); state.defined())
      views[fmt::format("state.{}", number)] = state;
    if (Tensor state = tables.optimizer_state(number, 1); state.defined())
      views[fmt::format("second_state.{}", number)] = state;
  }
  return views;
}

/// `source` may be on any device.
void overwrite(const Stream& stream, const Tensor& view, const Tensor& source) {
  if (source.data() != view.data())
    copy(stream, view, stream.device().is_cpu() ? source.to(stream) : source);
}

/// Views of the cache by name, or none if it changes no result.
std::map<std::string, Tensor> cache_views(const auto& impl) {
  const Tensors& cache = impl.lookup.cache;
  if (cache.empty() || cache[0].dtype() == impl.lookup.weights.dtype())
    return {};
  return {{"cache.rows", cache[0]},
          {"cache.tags", cache[1]},
          {"cache.dirty", cache[2].select(1, Home::dirty)},
          {"cache.stamps", impl.stamps},
          {"cache.clock", impl.counters[Counter::prefetches]}};
}

/// Brings the tables up to date. A cache that decides results is left as it was.
void write_back(const Stream& stream, const EmbeddingTables& tables, auto& impl) {
  if (cache_views(impl).empty())
    return tables.flush(stream);
  const auto lock = impl.use_cache(stream);
  // A flush changes these, but not the cached rows. No result depends on what it writes: those rows
  // stay dirty, and so are written again before the tables' copies are read.
  const Tensors books{impl.lookup.cache[1], impl.lookup.cache[2], impl.stamps};
  Tensors kept;
  for (const Tensor& book : books)
    kept.push_back(host_copy(stream, book));
  impl.flush_cache(stream);
  for (std::size_t at = 0; at < books.size(); ++at)
    copy(stream, books[at], kept[at]);
}

/// The homes of a saved cache's rows. Kernels write to these, so they are not taken from the file.
Tensor homes_of(const Reader& reader, const auto& impl) {
  const std::vector<i64> tags = reader.file.tensors.at("cache.tags").to_vector<i64>();
  const std::vector<i64> dirty = reader.file.tensors.at("cache.dirty").to_vector<i64>();
  std::vector<i64> homes;
  for (i64 slot = 0; slot < std::ssize(tags); ++slot) {
    const i64 id = tags[slot];
    if (id == -1) {
      homes.insert(homes.end(), Home::count, 0);
      continue;
    }
    if (id < 0 || id >= impl.ids || id % impl.stamps.size(0) != slot / cache_ways)
      fail("slot {} of its cache cannot hold row {}", slot, id);
    const Place& place = *(std::ranges::upper_bound(impl.places, id, {}, &Place::first_id) - 1);
    // A float row's pitch is its width.
    homes.insert(homes.end(),
                 {place.start + (id - place.first_id) * place.pitch, place.pitch, dirty[slot]});
  }
  return Tensor::from_vector({}, homes, {std::ssize(tags), Home::count});
}

/// The whole state, with the tables as views.
TensorFile describe(const Stream& stream, const EmbeddingTables& tables, auto& impl) {
  write_back(stream, tables, impl);
  stream.synchronize();
  const EmbeddingOptions& options = tables.options();
  const auto text = [](auto choice) { return std::string(to_string(choice)); };
  TensorFile file{views_of(tables),
                  {{"format", std::string(format_name)},
                   {"version", std::string(format_version)},
                   {"precision", text(options.precision)},
                   {"optimizer", text(options.optimizer)},
                   {"pooling", text(options.pooling)},
                   {"bounds", text(options.bounds)},
                   {"output", text(precision_of(options.output))}}};
  for (const auto& [name, field] : update_numbers)
    if (options.update.*field != UpdateOptions().*field)
      file.metadata[name] = fmt::to_string(options.update.*field);
  if (options.update.decay_mode != UpdateOptions().decay_mode)
    file.metadata["decay_mode"] = text(options.update.decay_mode);
  std::vector<i64> sizes;
  for (const auto& [rows, width] : tables.shapes())
    sizes.insert(sizes.end(), {rows, width});
  file.tensors["shapes"] = Tensor::from_vector({}, sizes, {std::ssize(tables.shapes()), 2});
  file.tensors["features"] = Tensor::from_vector({}, options.feature_tables);
  file.tensors["rates"] =
      Tensor::from_doubles({}, DType::f32, {2}, {options.learning_rate, options.eps});
  const Tensor updates = impl.counters[Counter::updates];
  file.tensors["random"] = Tensor::from_vector<i64>(
      {}, {options.seed, updates.to_vector<i64>()[0], options.stochastic_rounding});
  if (auto cache = cache_views(impl); !cache.empty()) {
    file.metadata["cache_precision"] = text(precision_of(cache.at("cache.rows").dtype()));
    file.tensors.merge(cache);
    file.metadata["cache_load_factor"] = fmt::to_string(options.cache_load_factor);
  }
  return file;
}

EmbeddingOptions saved_options(const Reader& reader) {
  const std::vector<double> rates = reader.tensor("rates", DType::f32, {2}).to_doubles();
  EmbeddingOptions options{
      .feature_tables = reader.tensor("features", DType::i32, {-1}).to_vector<int>(),
      .pooling = parse_pooling(reader.text("pooling")),
      .output = storage_of(parse_table_precision(reader.text("output"))),
      .learning_rate = rates[0],
      .eps = rates[1],
      .stochastic_rounding = reader.tensor("random", DType::i64, {3}).to_vector<i64>()[2] != 0,
      .update = reader.update()};
  if (reader.file.metadata.contains("bounds"))
    options.bounds = parse_bounds_mode(reader.text("bounds"));
  if (reader.file.metadata.contains("cache_precision")) {
    options.location = TableLocation::managed_caching;
    options.cache_precision = parse_table_precision(reader.text("cache_precision"));
    options.cache_load_factor = reader.number("cache_load_factor");
  }
  return options;
}

/// `given`, with the saved value of each option that it leaves at its default.
EmbeddingOptions merged(EmbeddingOptions given, const EmbeddingOptions& saved) {
  using Options = EmbeddingOptions;
  const Options defaults;
  const auto keep = [&](auto... fields) {
    ((given.*fields = given.*fields == defaults.*fields ? saved.*fields : given.*fields), ...);
  };
  keep(&Options::feature_tables, &Options::pooling, &Options::output, &Options::bounds,
       &Options::learning_rate, &Options::eps, &Options::stochastic_rounding);
  for (const auto& [name, field] : update_numbers)
    if (given.update.*field == defaults.update.*field)
      given.update.*field = saved.update.*field;
  if (given.update.decay_mode == defaults.update.decay_mode)
    given.update.decay_mode = saved.update.decay_mode;
  if (given.location == TableLocation::managed_caching)
    keep(&Options::cache_precision, &Options::cache_load_factor);
  return given;
}

} // namespace

TensorFile EmbeddingTables::state(const Stream& stream) const {
  TensorFile file = describe(stream, *this, *impl_);
  for (auto& [name, tensor] : file.tensors)
    tensor = host_copy(stream, tensor);
  return file;
}

void EmbeddingTables::restore(const Stream& stream, const TensorFile& state) {
  std::map<std::string, Tensor> views = views_of(*this), cache = cache_views(*impl_);
  std::vector<i64> random;
  std::vector<double> rates;
  Tensor homes;
  try {
    const Reader reader(state);
    for (const auto& [name, own] : {std::pair("precision", to_string(options().precision)),
                                    std::pair("optimizer", to_string(options().optimizer))})
      if (reader.text(name) != own)
        fail("its {} is {}, but the tables' is {}", name, reader.text(name), own);
    // A saved cache is of use only to one of the same precision and size.
    const auto rows = state.tensors.find("cache.rows");
    const bool takes_cache = !cache.empty() && rows != state.tensors.end() &&
                             rows->second.defined() &&
                             rows->second.dtype() == cache.at(rows->first).dtype() &&
                             rows->second.shape() == cache.at(rows->first).shape();
    if (takes_cache)
      views.merge(cache);
    for (const auto& [name, view] : views)
      reader.tensor(name, view.dtype(), view.shape());
    if (reader.shapes() != shapes())
      fail("its {} tables do not have the shapes of these {}", reader.shapes().size(),
           shapes().size());
    if (takes_cache)
      homes = homes_of(reader, *impl_);
    random = reader.tensor("random", DType::i64, {3}).to_vector<i64>();
    rates = reader.tensor("rates", DType::f32, {2}).to_doubles();
    check_rates(rates[0], rates[1]);
  } catch (const ArgumentError& error) {
    fail("{}: cannot restore the state: {}", call_name, error.what());
  }
  flush(stream);
  // That one is a column of the homes.
  views.erase("cache.dirty");
  for (const auto& [name, view] : views)
    overwrite(stream, view, state.tensors.at(name));
  if (homes.defined())
    copy(stream, impl_->lookup.cache[2], homes);
  copy(stream, impl_->counters[Counter::updates], Tensor::from_vector({}, std::vector{random[1]}));
  impl_->change_settings(rates[0], rates[1], random[0]);
}

void EmbeddingTables::save(const Stream& stream, const std::filesystem::path& path) const {
  // The tables hold nothing that their kernels would have written.
  if (is_precompiling())
    return flush(stream);
  save_safetensors(path, describe(stream, *this, *impl_));
}

EmbeddingTables EmbeddingTables::load(const Stream& stream, const std::filesystem::path& path,
                                      const std::optional<EmbeddingOptions>& options) {
  return load_with(stream, path, [&](EmbeddingOptions& saved) {
    if (options)
      saved = merged(*options, saved);
  });
}

EmbeddingTables EmbeddingTables::load_with(const Stream& stream, const std::filesystem::path& path,
                                           const std::function<void(EmbeddingOptions&)>& change) {
  const TensorFile file = load_safetensors(path);
  try {
    const Reader reader(file);
    EmbeddingOptions options = saved_options(reader);
    change(options);
    options.precision = parse_table_precision(reader.text("precision"));
    options.optimizer = parse_table_optimizer(reader.text("optimizer"));
    const std::vector<TableShape> shapes = reader.shapes();
    // The file must hold the tables that it claims before any memory is taken for them.
    options = checked(stream.device(), shapes, std::move(options));
    for (int number = 0; number < std::ssize(shapes); ++number)
      reader.tensor(table_name(number), storage_of(options.precision),
                    {shapes[number].rows, pitch_of(shapes[number].width, options.precision)});
    EmbeddingTables tables(stream, shapes, options);
    tables.restore(stream, file);
    tables.impl_->change_settings(options.learning_rate, options.eps, tables.options().seed);
    return tables;
  } catch (const ArgumentError& error) {
    fail("cannot load '{}': {}", path.string(), error.what());
  }
}

} // namespace serra
