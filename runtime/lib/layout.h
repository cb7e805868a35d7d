// Checked arithmetic on shapes and strides.
#pragma once

#include "serra/runtime/tensor.h"

#include <string_view>

namespace serra {

/// The number of elements. Throws ArgumentError if a size is negative or the bytes overflow.
std::int64_t element_count(const Dims& shape, DType dtype);

/// For a shape that element_count accepts.
Dims row_major_strides(const Dims& shape);

/// Bytes from the first element to the end of the last. Throws ArgumentError if the strides do not
/// match the shape, are negative, or overflow.
std::int64_t byte_span(const Dims& shape, const Dims& strides, DType dtype);

inline std::int64_t byte_span(const Tensor& tensor) {
  return byte_span(tensor.shape(), tensor.strides(), tensor.dtype());
}

/// Throws ArgumentError, which calls the tensor `name`, if it is undefined or a placeholder.
void require_memory(const Tensor& tensor, std::string_view name);

/// A row-major copy in host memory. It waits for a GPU.
Tensor host_copy(const Stream& stream, const Tensor& tensor);

/// Sets every element of a contiguous tensor.
void fill(const Stream& stream, const Tensor& tensor, double value);

} // namespace serra
