#include "tools/serra/embedding/index_files.h"

#include "runtime/lib/fail.h"
#include "serra/runtime/safetensors.h"

#include <nlohmann/json.hpp>

#include <array>
#include <cstring>
#include <fstream>
#include <iostream>

namespace serra::cli {
namespace {

namespace fs = std::filesystem;
constexpr int format_version = 1;

std::ifstream open(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path))
    fail("{}", std::strerror(file ? EISDIR : errno));
  return file;
}

/// Null for a safetensors file, which has a reader of its own.
std::optional<std::vector<Integers>> load_torch_file(const fs::path& path) try {
  if (std::error_code ignored; fs::exists(path, ignored) && !fs::is_regular_file(path))
    fail("it is not a regular file");
  std::ifstream file = open(path);
  const auto first = [&](std::uintmax_t count) {
    std::string bytes(std::min(count, fs::file_size(path)), '\0');
    if (!file.seekg(0).read(bytes.data(), std::ssize(bytes)))
      fail("it could not be read to its end");
    return bytes;
  };
  const std::string start = first(9);
  if (start.starts_with("PK\3\4")) {
    require_memory(static_cast<double>(fs::file_size(path)), "it");
    return parse_torch_file(first(UINTMAX_MAX));
  }
  if (start.size() == 9 && start[8] == '{')
    return std::nullopt;
  if (start.starts_with('\x80'))
    fail("it is a bare pickle, as PyTorch wrote before version 1.6; save it again with torch.save");
  fail("it is {}", start.empty() ? "empty" : "neither a PyTorch .pt file nor a safetensors file");
} catch (const ArgumentError& error) {
  fail("cannot read '{}': {}", path.string(), error.what());
}

Integers integers_of(const Tensor& tensor, const fs::path& path) {
  if (tensor.dtype() == DType::i64)
    return {tensor.to_vector<i64>()};
  if (tensor.dtype() != DType::i32)
    fail("cannot read '{}': it holds {}, but indices must be int32 or int64", path.string(),
         to_string(tensor.dtype()));
  const std::vector<i32> narrow = tensor.to_vector<i32>();
  return {{narrow.begin(), narrow.end()}, DType::i32};
}

Description describe(const nlohmann::json& json) {
  if (!json.is_object())
    fail("it is not a JSON object");
  const auto field = [&](const char* name, const char* kind, auto is_right) -> auto& {
    if (!json.contains(name) || !is_right(json[name]))
      fail("its '{}' must be {}", name, kind);
    return json[name];
  };
  const auto is_number = [](const nlohmann::json& value) { return value.is_number(); };
  const auto is_count = [](const nlohmann::json& value) {
    return value.is_number_unsigned() && value.get<i64>() > 0;
  };
  if (json.contains("version") && json["version"] != format_version)
    fail("its format version is {}, but this Serra reads {}", json["version"].dump(),
         format_version);
  Description description;
  IndexModel& model = description.model;
  field("heavy_hitters", "a list of numbers", [&](const nlohmann::json& list) {
    return list.is_array() && std::all_of(list.begin(), list.end(), is_number);
  }).get_to(model.hitters);
  model.q = field("zipf_q", "a number", is_number);
  model.s = field("zipf_s", "a number", is_number);
  // FBGEMM's JSON has neither.
  if (json.contains("max_index"))
    model.max_index = field("max_index", "a positive integer", is_count);
  if (json.contains("num_indices"))
    description.count = field("num_indices", "a positive integer", is_count);
  if (json.contains("seed"))
    description.seed = field("seed", "an integer that is 0 or more", [](const auto& value) {
                         return value.is_number_unsigned();
                       }).get<std::uint64_t>();
  // Hitters that cover every row leave a tail that nothing is drawn from.
  if (model.max_index == std::ssize(model.hitters) && model.tail_mass() == 0)
    ++model.max_index;
  return description;
}

} // namespace

std::vector<Integers> load_integers(const fs::path& path) {
  if (auto tensors = load_torch_file(path))
    return std::move(*tensors);
  const std::map<std::string, Tensor> named = load_safetensors(path).tensors;
  if (named.size() == 1)
    return {integers_of(named.begin()->second, path)};
  if (!named.contains("indices"))
    fail("cannot read '{}': it has {} tensors, and none is called 'indices'", path.string(),
         named.size());
  std::vector<Integers> tensors;
  for (const char* name : {"indices", "offsets"})
    if (named.contains(name))
      tensors.push_back(integers_of(named.at(name), path));
  return tensors;
}

void save_indices(const fs::path& path, std::vector<i64> indices) {
  if (std::error_code ignored; fs::exists(path, ignored) && !fs::is_regular_file(path))
    fail("cannot write '{}': it is not a regular file", path.string());
  if (path.extension() != ".safetensors")
    return save_torch_file(path, indices);
  const Tensor tensor = Tensor::wrap({}, indices.data(), DType::i64, {std::ssize(indices)});
  save_safetensors(path, {{{"indices", tensor}}, {{"version", std::to_string(format_version)}}});
}

void print_description(const Description& description) {
  const IndexModel& model = description.model;
  nlohmann::json json{
      {"heavy_hitters", model.hitters},
      {"index_dtype", description.dtype == DType::i32 ? "torch.int32" : "torch.int64"},
      {"max_index", model.max_index},
      {"num_indices", description.count},
      {"offset_dtype", nullptr},
      {"version", format_version},
      {"zipf_q", model.q},
      {"zipf_s", model.s}};
  if (description.divergence)
    json["kl_divergence_bits"] = *description.divergence;
  if (description.seed)
    json["seed"] = *description.seed;
  fmt::print("{}\n", json.dump(2));
}

Description load_description(const fs::path& path) try {
  std::ifstream file = path == "-" ? std::ifstream() : open(path);
  const auto shallow = [](int depth, auto /*event*/, const auto& /*parsed*/) {
    if (depth > 16)
      fail("it is nested too deeply");
    return true;
  };
  return describe(nlohmann::json::parse(path == "-" ? std::cin : file, shallow));
} catch (const nlohmann::json::exception& error) {
  fail("cannot read the index model '{}': it is not JSON: {}", path.string(), error.what());
} catch (const ArgumentError& error) {
  fail("cannot read the index model '{}': {}", path.string(), error.what());
}

} // namespace serra::cli
