#include "ops/lib/call.h"

#include "serra/jit/control.h"

#include <algorithm>
#include <bit>

namespace serra::ops {

void Call::check_present(const Named& argument) const {
  const Tensor& tensor = argument.tensor;
  if (!tensor.defined())
    refuse("{} is undefined", argument.name);
  if (is_precompiling())
    return;
  if (tensor.is_placeholder())
    refuse("{} is a placeholder, which has no memory", argument.name);
  if (tensor.device() != stream_.device())
    refuse("{} is {}, but the stream is on {}", argument.name, to_string(tensor),
           to_string(stream_.device()));
}

void Call::check_matrices(std::initializer_list<Named> matrices) const {
  const Named& first = *matrices.begin();
  for (const Named& matrix : matrices) {
    check_present(matrix);
    if (matrix.tensor.rank() != 2 || !is_floating(matrix.tensor.dtype()))
      refuse("{} must be f32, f16 or bf16 of rank 2, got {}", matrix.name,
             to_string(matrix.tensor));
    if (matrix.tensor.dtype() != first.tensor.dtype())
      refuse("{} and {} must have one dtype, got {} and {}", first.name, matrix.name,
             to_string(first.tensor), to_string(matrix.tensor));
  }
}

void Call::check_same_shape(const Named& a, const Named& b) const {
  if (a.tensor.shape() != b.tensor.shape())
    refuse("{} and {} must have one shape, got {} and {}", a.name, b.name,
           to_string(a.tensor.shape()), to_string(b.tensor.shape()));
}

void Call::check_bound(i64 max_length) const {
  if (max_length < 1)
    refuse("the length bound must be at least 1, got {}", max_length);
}

void Call::check_offsets(const Tensor& offsets, i64 rows) const {
  check_present({"offsets", offsets});
  bool readable = stream_.device().is_cpu() && !is_precompiling();
  try {
    validate_offsets(stream_,
                     readable
                         ? offsets
                         : Tensor::placeholder(stream_.device(), offsets.dtype(), offsets.shape()),
                     rows);
  } catch (const ArgumentError& error) {
    refuse("{}", error.what());
  }
}

void Call::check_output(const Tensor& out, DType dtype, const Dims& shape,
                        std::initializer_list<Named> inputs) const {
  check_present({"the output", out});
  if (out.dtype() != dtype || out.shape() != shape)
    refuse("the output must be {}{}, got {}", to_string(dtype), to_string(shape), to_string(out));
  if (is_precompiling())
    return;
  if (overlaps_itself(out))
    refuse("the output overlaps itself: its strides are {}", to_string(out.strides()));
  for (const Named& input : inputs)
    if (overlaps(out, input.tensor))
      refuse("the output overlaps {}", input.name);
}

Tensor Call::new_output(DType dtype, const Dims& shape) const {
  return is_precompiling() ? Tensor::placeholder(stream_.device(), dtype, shape)
                           : Tensor::empty(stream_, dtype, shape);
}

int tile_size(i64 size, int least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<i64>(size, least, most))));
}

} // namespace serra::ops
