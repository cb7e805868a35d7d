// An input is a whole file; or, so that a header can grow without its length being mended, a
// header, a zero byte and the data.

#include "serra/runtime/safetensors.h"

#include "serra/runtime/error.h"
#include "tests/fuzz/parsers/target.h"

namespace serra::fuzz {
namespace {

std::string file_of(std::string_view input) {
  if (!input.starts_with("{\""))
    return std::string(input);
  const std::uint64_t length = std::min(input.find('\0'), input.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) +
         std::string(input).erase(length, 1);
}

} // namespace

bool accepts(std::string_view bytes) try {
  std::size_t total = 0;
  for (const auto& [name, tensor] : load_safetensors(file_holding(file_of(bytes))).tensors)
    total += tensor.numel() * size_of(tensor.dtype());
  expect(total <= bytes.size(), "the tensors are no larger than their file");
  return true;
} catch (const ArgumentError&) {
  return false;
}

std::vector<std::string> seeds() {
  std::vector<std::string> all = fixtures("ops", ".safetensors");
  for (const std::string header :
       {R"({"a":{"dtype":"I16","shape":[1,4],"data_offsets":[0,8]},"__metadata__":{"k":"\u00e9"}})",
        R"({"a":{"dtype":"F32","shape":[],"data_offsets":[4,8]},"__metadata__":null,)"
        R"("b":{"dtype":"BOOL","shape":[4],"data_offsets":[0,4]},)"
        R"("c":{"dtype":"BF16","shape":[0,9223372036],"data_offsets":[8,8]}})"}) {
    all.push_back(header + '\0' + "12345678");
    all.push_back(file_of(all.back()));
  }
  return all;
}

} // namespace serra::fuzz
