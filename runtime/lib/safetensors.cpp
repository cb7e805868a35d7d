#include "serra/runtime/safetensors.h"

#include "runtime/lib/file.h"
#include "runtime/lib/layout.h"
#include "support/fail.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <fcntl.h>
#include <optional>
#include <set>

namespace serra {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr std::size_t length_bytes = sizeof(std::uint64_t);
constexpr const char* metadata_key = "__metadata__";

using Sizes = std::vector<std::int64_t>;

struct Entry {
  std::string name;
  std::string dtype_name;
  Sizes shape;
  std::int64_t begin;
  std::int64_t end;
};

/// Nothing if a Tensor cannot hold such a one.
std::optional<DType> dtype_of(const std::string& name, const Sizes& shape) {
  if (std::ssize(shape) > max_rank)
    return std::nullopt;
  return detail::find_dtype([&](const auto& info) { return info.safetensors_name == name; });
}

/// Refuses, before anything is built, what the parser would accept. The parser's own hook for this
/// takes time in the square of the number of tensors.
class HeaderCheck : public nlohmann::json_sax<Json> {
public:
  bool start_object(std::size_t) override { return enter(); }
  bool start_array(std::size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(std::string& name) override {
    if (depth_ == 1 && !names_.insert(name).second)
      fail("its header names {} twice", Json(name).dump());
    return true;
  }
  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    fail("its header is not JSON: {}", error.what());
  }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(std::int64_t) override { return true; }
  bool number_unsigned(std::uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }

private:
  bool enter() {
    // The deepest that the format goes is a list, in a tensor, in the header.
    if (++depth_ > 3)
      fail("its header is nested too deeply");
    return true;
  }
  bool leave() { return depth_-- > 0; }

  int depth_ = 0;
  std::set<std::string> names_;
};

Json parse_header(const std::string& text) {
  HeaderCheck check;
  Json::sax_parse(text, &check);
  return Json::parse(text);
}

Sizes read_sizes(const Json& entry, const char* field) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && value.get<std::uint64_t>() >> 63 == 0;
  };
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size))
    fail("its {} must be a list of non-negative integers", field);
  return list->get<Sizes>();
}

Entry read_entry(const std::string& name, const Json& entry) try {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string())
    fail("it has no dtype");
  const Sizes shape = read_sizes(entry, "shape"), range = read_sizes(entry, "data_offsets");
  if (range.size() != 2 || range[1] < range[0])
    fail("its data_offsets are [{}], but must be a start and an end", fmt::join(range, ", "));
  if (const auto dtype = dtype_of(*type, shape))
    if (const std::int64_t bytes = element_count(shape, *dtype) * size_of(*dtype);
        range[1] - range[0] != bytes)
      fail("{}{} takes {} bytes, but its data_offsets are {}", to_string(*dtype),
           to_string(Dims(shape)), bytes, to_string(Dims(range)));
  return {name, *type, shape, range[0], range[1]};
} catch (const ArgumentError& error) {
  fail("tensor '{}': {}", name, error.what());
}

std::map<std::string, std::string> read_metadata(const Json& metadata) {
  if (metadata.is_null())
    return {};
  if (!metadata.is_object() ||
      !std::all_of(metadata.begin(), metadata.end(), std::mem_fn(&Json::is_string)))
    fail("its metadata must map names to strings");
  return metadata;
}

/// Tensors must tile the data exactly, which also bounds what a header can make us allocate.
void check_tiling(std::vector<Entry>& entries, std::int64_t data_bytes) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  std::int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end)
      fail("tensor '{}' starts at byte {} of the data, but the one before it ends at {}",
           entry.name, entry.begin, end);
    end = entry.end;
  }
  if (end > data_bytes)
    fail("it is truncated: its tensors take {} bytes, but only {} follow the header", end,
         data_bytes);
  if (end < data_bytes)
    fail("{} stray bytes follow its last tensor", data_bytes - end);
}

TensorFile read_file(const std::filesystem::path& path) {
  // Opening a pipe would otherwise wait for a writer.
  const File file(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
  const struct stat status = file.status();
  if (!S_ISREG(status.st_mode))
    fail("it is not a regular file");
  const std::uint64_t file_bytes = status.st_size;
  if (file_bytes <= length_bytes)
    fail("it is truncated or not a safetensors file: it has only {} bytes", file_bytes);

  std::uint64_t header_bytes = 0;
  char first = 0;
  file.read(&header_bytes, length_bytes, 0);
  file.read(&first, 1, length_bytes);
  if (first != '{')
    fail("it is not a safetensors file");
  if (header_bytes > max_header_bytes)
    fail("its header of {} bytes passes the limit of {}", header_bytes, max_header_bytes);
  const std::uint64_t data_start = length_bytes + header_bytes;
  if (data_start > file_bytes)
    fail("it is truncated: its header ends at byte {}, but it has only {}", data_start, file_bytes);
  std::string text(header_bytes, '\0');
  file.read(text.data(), text.size(), length_bytes);

  TensorFile result;
  std::vector<Entry> entries;
  const Json header = parse_header(text);
  for (const auto& [name, value] : header.items()) {
    if (name == metadata_key)
      result.metadata = read_metadata(value);
    else
      entries.push_back(read_entry(name, value));
  }
  check_tiling(entries, static_cast<std::int64_t>(file_bytes - data_start));
  for (const Entry& entry : entries) {
    const std::int64_t bytes = entry.end - entry.begin;
    const auto dtype = dtype_of(entry.dtype_name, entry.shape);
    const Tensor tensor = dtype ? Tensor::empty(Device::cpu(), *dtype, entry.shape)
                                : Tensor::empty(Device::cpu(), DType::i8, {bytes});
    file.read(tensor.data(), bytes, data_start + entry.begin);
    if (dtype)
      result.tensors.emplace(entry.name, tensor);
    else
      result.opaque.emplace(entry.name, OpaqueTensor{entry.dtype_name, entry.shape, tensor});
  }
  return result;
}

std::size_t bytes_of(const Tensor& tensor) {
  return tensor.numel() * size_of(tensor.dtype());
}

/// What the elements' size is a multiple of, of 8, 4, 2 and 1.
int alignment_of(const OpaqueTensor& tensor) {
  std::size_t bytes = bytes_of(tensor.data);
  for (const std::int64_t size : tensor.shape)
    bytes /= std::max<std::int64_t>(size, 1);
  return 1 << std::countr_zero(bytes | 8);
}

void write_file(const std::filesystem::path& path, const TensorFile& file) {
  std::vector<std::pair<std::string, OpaqueTensor>> tensors;
  const auto add = [&](const std::string& name, OpaqueTensor tensor) {
    if (name == metadata_key)
      fail("a tensor cannot be called {}", metadata_key);
    require_memory(tensor.data, fmt::format("tensor '{}'", name));
    tensor.data = tensor.data.to(Device::cpu());
    if (!tensor.data.is_contiguous())
      tensor.data = host_copy(Device::cpu(), tensor.data);
    tensors.emplace_back(name, std::move(tensor));
  };
  for (const auto& [name, tensor] : file.tensors) {
    require_memory(tensor, fmt::format("tensor '{}'", name));
    add(name, {std::string(detail::info_of(tensor.dtype()).safetensors_name),
               Sizes(tensor.shape().begin(), tensor.shape().end()), tensor});
  }
  for (const auto& [name, tensor] : file.opaque) {
    if (file.tensors.contains(name))
      fail("two tensors are called '{}', of which one is opaque", name);
    add(name, tensor);
  }
  // The widest go first, so that every tensor is aligned for readers that map the file.
  std::ranges::sort(tensors, {}, [](const auto& named) {
    return std::pair(-alignment_of(named.second), std::string_view(named.first));
  });

  Json header = Json::object();
  if (!file.metadata.empty())
    header[metadata_key] = file.metadata;
  std::vector<std::string_view> parts(2);
  std::size_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t bytes = bytes_of(tensor.data);
    header[name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {end, end + bytes}}};
    parts.emplace_back(static_cast<const char*>(tensor.data.data()), bytes);
    end += bytes;
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error& error) {
    fail("names and metadata must be UTF-8: {}", error.what());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > max_header_bytes)
    fail("its header of {} bytes passes the limit of {}", text.size(), max_header_bytes);
  const auto length = std::bit_cast<std::array<char, length_bytes>>(std::uint64_t{text.size()});
  parts[0] = {length.data(), length.size()};
  parts[1] = text;
  save_file(path, parts);
}

} // namespace

const Tensor* TensorFile::find(const std::string& name) const {
  if (const auto found = tensors.find(name); found != tensors.end())
    return &found->second;
  const auto found = opaque.find(name);
  if (found == opaque.end())
    return nullptr;
  if (const std::size_t rank = found->second.shape.size(); rank > max_rank)
    fail("the tensor '{}' has {} axes, and Serra takes at most {}", name, rank, max_rank);
  std::vector<std::string_view> names;
  names.reserve(detail::dtypes.size());
  for (const detail::DTypeInfo& info : detail::dtypes)
    names.push_back(info.safetensors_name);
  fail("the tensor '{}' is {}, which Serra cannot use; convert it to one of {}", name,
       found->second.dtype, fmt::join(names, ", "));
}

TensorFile load_safetensors(const std::filesystem::path& path) {
  return naming_file("read", path, [&] { return read_file(path); });
}

void save_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  naming_file("write", path, [&] { write_file(path, file); });
}

} // namespace serra
