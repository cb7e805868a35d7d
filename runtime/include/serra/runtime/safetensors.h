// Reads and writes named tensors in the safetensors format.
#pragma once

#include "serra/runtime/tensor.h"

#include <filesystem>
#include <map>
#include <string>

namespace serra {

struct TensorFile {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads every tensor into CPU memory. A file that is missing, truncated or of another format, or
/// whose header passes 100 MB, is an ArgumentError that names it and the cause.
SERRA_API TensorFile load_safetensors(const std::filesystem::path& path);

/// Writes tensors of any device and strides. `path` is replaced whole or, on an error, not at all.
SERRA_API void save_safetensors(const std::filesystem::path& path, const TensorFile& file);

} // namespace serra
