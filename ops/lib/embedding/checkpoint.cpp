// Embedding tables as safetensors: "table.N" and "state.N", "shapes" [T, 2], and "random", which is
// the seed and the number of updates.

#include "ops/lib/embedding/storage.h"

namespace serra {

using namespace ops::embedding;

namespace {

constexpr std::string_view format_name = "serra.embedding", format_version = "1";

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
    if (!file.tensors.contains(name))
      fail("it has no tensor '{}'", name);
    const Tensor& found = file.tensors.at(name);
    if (shape[0] == -1 && found.rank() > 0)
      shape[0] = found.size(0);
    if (!found.defined() || found.dtype() != dtype || found.shape() != shape)
      fail("its tensor '{}' must be {}{}, but is {}", name, to_string(dtype), to_string(shape),
           to_string(found));
    return found;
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
  }
  return views;
}

} // namespace

TensorFile EmbeddingTables::state(const Stream& stream) const {
  flush(stream);
  stream.synchronize();
  TensorFile file{views_of(*this),
                  {{"format", std::string(format_name)},
                   {"version", std::string(format_version)},
                   {"precision", std::string(to_string(options().precision))},
                   {"optimizer", std::string(to_string(options().optimizer))}}};
  std::vector<i64> sizes;
  for (const auto& [rows, width] : shapes())
    sizes.insert(sizes.end(), {rows, width});
  const i64 updates = impl_->counter(Counter::updates).to_vector<i64>()[0];
  file.tensors["shapes"] = Tensor::from_vector({}, sizes, {std::ssize(shapes()), 2});
  file.tensors["random"] = Tensor::from_vector({}, std::vector{options().seed, updates});
  return file;
}

void EmbeddingTables::restore(const Stream& stream, const TensorFile& state) {
  const std::map<std::string, Tensor> views = views_of(*this);
  std::vector<i64> random;
  try {
    const Reader reader(state);
    for (const auto& [name, own] : {std::pair("precision", to_string(options().precision)),
                                    std::pair("optimizer", to_string(options().optimizer))})
      if (reader.text(name) != own)
        fail("its {} is {}, but the tables' is {}", name, reader.text(name), own);
    for (const auto& [name, view] : views)
      reader.tensor(name, view.dtype(), view.shape());
    if (reader.shapes() != shapes())
      fail("its {} tables do not have the shapes of these {}", reader.shapes().size(),
           shapes().size());
    random = reader.tensor("random", DType::i64, {2}).to_vector<i64>();
  } catch (const ArgumentError& error) {
    fail("{}: cannot restore the state: {}", call_name, error.what());
  }
  flush(stream);
  for (const auto& [name, view] : views)
    if (const Tensor source = state.tensors.at(name); source.data() != view.data())
      copy(stream, view, stream.device().is_cpu() ? source.to(stream) : source);
  copy(stream, impl_->counter(Counter::updates), Tensor::from_vector({}, std::vector{random[1]}));
  impl_->options.seed = random[0];
}

void EmbeddingTables::save(const Stream& stream, const std::filesystem::path& path) const {
  save_safetensors(path, state(stream));
}

EmbeddingTables EmbeddingTables::load(const Stream& stream, const std::filesystem::path& path,
                                      EmbeddingOptions options) {
  const TensorFile file = load_safetensors(path);
  try {
    const Reader reader(file);
    options.precision = parse_table_precision(reader.text("precision"));
    options.optimizer = parse_table_optimizer(reader.text("optimizer"));
    const std::vector<TableShape> shapes = reader.shapes();
    // The file must hold the tables that it claims before any memory is taken for them.
    options = checked(stream.device(), shapes, std::move(options));
    for (int number = 0; number < std::ssize(shapes); ++number)
      reader.tensor(table_name(number), storage_of(options.precision),
                    {shapes[number].rows, pitch_of(shapes[number].width, options.precision)});
    EmbeddingTables tables(stream, shapes, std::move(options));
    tables.restore(stream, file);
    return tables;
  } catch (const ArgumentError& error) {
    fail("cannot load '{}': {}", path.string(), error.what());
  }
}

} // namespace serra
