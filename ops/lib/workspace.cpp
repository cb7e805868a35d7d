#include "ops/lib/workspace.h"

#include "runtime/lib/layout.h"

#include <utility>

namespace serra::ops {
namespace {

constexpr i64 alignment = 256;
thread_local constinit Workspace* current = nullptr;

} // namespace

Workspace::Workspace(Buffer buffer, i64 offset, i64 bytes)
    : buffer_(std::move(buffer)), offset_(offset), bytes_(bytes),
      outer_(std::exchange(current, this)) {}

Workspace::~Workspace() {
  current = outer_;
}

Tensor Workspace::take(DType dtype, const Dims& shape) {
  if (!current)
    return {};
  const i64 bytes = element_count(shape, dtype) * size_of(dtype);
  const i64 start = current->requested_;
  current->requested_ += (bytes + alignment - 1) / alignment * alignment;
  if (bytes == 0 || current->requested_ > current->bytes_)
    return {};
  return Tensor::view(current->buffer_, dtype, shape, current->offset_ + start);
}

} // namespace serra::ops
