// The checks that operators make of their arguments, and the outputs that they allocate.
#pragma once

#include "runtime/lib/fail.h"
#include "serra/runtime/jagged.h"

#include <string_view>

namespace serra::ops {

struct Named {
  std::string_view name;
  const Tensor& tensor;
};

/// One call of an operator. Each check throws an ArgumentError that names it and the argument.
class Call {
public:
  Call(std::string_view name, const Stream& stream) : name_(name), stream_(stream) {}

  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<Arguments...> format,
                           Arguments&&... arguments) const {
    fail("{}: {}", name_, fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  /// Each is of rank 2 and on the stream's device, and all have one floating dtype.
  void check_matrices(std::initializer_list<Named> matrices) const;
  void check_same_shape(const Named& a, const Named& b) const;
  void check_bound(i64 max_length) const;
  /// Their values are checked too if they are in host memory. On a GPU that would mean waiting.
  void check_offsets(const Tensor& offsets, i64 rows) const;
  void check_output(const Tensor& out, DType dtype, const Dims& shape,
                    std::initializer_list<Named> inputs) const;

  /// Uninitialised; a placeholder while precompiling.
  Tensor new_output(DType dtype, const Dims& shape) const;

private:
  void check_present(const Named& argument) const;

  std::string_view name_;
  const Stream& stream_;
};

/// Whether allowing TF32 can matter. Where it cannot, both settings should share one kernel.
inline bool has_tf32(Device device, DType dtype) {
  return !device.is_cpu() && dtype == DType::f32;
}

/// The smallest power of two from `least` to `most` that covers `size`, or else `most`.
int tile_size(i64 size, int least, int most);

} // namespace serra::ops
