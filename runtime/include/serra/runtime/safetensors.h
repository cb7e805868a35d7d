// Reads and writes named tensors in the safetensors format.
#pragma once

#include "serra/runtime/tensor.h"

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace serra {

/// A tensor that a file may hold and a Tensor cannot, for its dtype or its number of axes.
struct OpaqueTensor {
  /// As the format names it, such as "C64".
  std::string dtype;
  std::vector<std::int64_t> shape;
  /// Its bytes, as i8.
  Tensor data;
};

struct SERRA_API TensorFile {
  /// Null if the file has none of this name. An opaque one is an ArgumentError that says why.
  const Tensor* find(const std::string& name) const;

  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;
  /// These are in nobody's way until they are asked for, and are saved as they were read.
  std::map<std::string, OpaqueTensor> opaque = {};
};

/// Reads every tensor into CPU memory. A file that is missing, truncated or of another format, or
/// whose header passes 100 MB, is an ArgumentError that names it and the cause.
SERRA_API TensorFile load_safetensors(const std::filesystem::path& path);

/// Writes tensors of any device and strides. `path` is replaced whole or, on an error, not at all.
SERRA_API void save_safetensors(const std::filesystem::path& path, const TensorFile& file);

} // namespace serra
