// Filling tensors with host values, and reading them back.

#include "runtime/cuda/queue.h"
#include "runtime/lib/layout.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace serra {
namespace {

/// A boolean in memory, where any byte is valid.
enum class Byte : std::uint8_t {};

/// Calls `visit` with a null pointer to the type that stores `dtype`.
void with_element_type(DType dtype, auto visit) {
  switch (dtype) {
  case DType::boolean:
    return visit(static_cast<Byte*>(nullptr));
  case DType::i8:
    return visit(static_cast<i8*>(nullptr));
  case DType::i16:
    return visit(static_cast<i16*>(nullptr));
  case DType::i32:
    return visit(static_cast<i32*>(nullptr));
  case DType::i64:
    return visit(static_cast<i64*>(nullptr));
  case DType::f16:
    return visit(static_cast<f16*>(nullptr));
  case DType::bf16:
    return visit(static_cast<bf16*>(nullptr));
  case DType::f32:
    return visit(static_cast<f32*>(nullptr));
  case DType::u8:
    return visit(static_cast<u8*>(nullptr));
  case DType::u16:
    return visit(static_cast<u16*>(nullptr));
  case DType::u32:
    return visit(static_cast<u32*>(nullptr));
  case DType::u64:
    return visit(static_cast<u64*>(nullptr));
  case DType::f64:
    return visit(static_cast<f64*>(nullptr));
  case DType::f8e4m3:
    return visit(static_cast<f8e4m3*>(nullptr));
  case DType::f8e5m2:
    return visit(static_cast<f8e5m2*>(nullptr));
  }
}

/// Picks the neighbour whose last bit is set, so that rounding again to 16 bits sees no false tie.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest))
    return nearest;
  const auto towards_zero =
      std::bit_cast<std::uint32_t>(nearest) - (std::abs(nearest) > std::abs(value));
  return std::bit_cast<float>(towards_zero | 1);
}

template <class T>
T narrow(double value, DType dtype) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value);
  } else if constexpr (std::is_class_v<T>) {
    return T(round_to_odd(value));
  } else {
    double least = 0;
    double beyond = 2;
    if constexpr (std::is_integral_v<T>) {
      least = static_cast<double>(std::numeric_limits<T>::min());
      beyond = std::ldexp(1.0, std::numeric_limits<T>::digits);
    }
    if (!(value >= least && value < beyond) || value != std::trunc(value))
      fail("{} cannot hold the value {}", to_string(dtype), value);
    return static_cast<T>(static_cast<std::conditional_t<std::is_signed_v<T>, i64, u64>>(value));
  }
}

template <class T>
double widen(T value) {
  if constexpr (std::is_same_v<T, Byte>)
    return value != Byte{};
  else if constexpr (std::is_class_v<T>)
    return static_cast<float>(value);
  else
    return static_cast<double>(value);
}

void require_count(DType dtype, const Dims& shape, std::size_t count) {
  if (const std::size_t needed = element_count(shape, dtype); needed != count)
    fail("the shape {} has {} elements, but {} values were given", to_string(shape), needed, count);
}

/// Fills a new GPU tensor without waiting for the stream, if the driver can: it has no 64-bit fill.
bool fill_on_gpu(const Stream& stream, const Tensor& tensor, std::uint64_t bits) {
  const int size = size_of(tensor.dtype());
  if (size == 8 && bits >> 32 != (bits & 0xffffffff))
    return false;
  const cuda::Current current(stream.device());
  const int unit = std::min(size, 4);
  cuda::queue_fill(current.context(), stream, cuda::device_pointer(tensor.data()), bits, unit,
                   tensor.numel() * size / unit);
  return true;
}

} // namespace

Tensor Tensor::zeros(const Stream& stream, DType dtype, const Dims& shape) {
  return full(stream, dtype, shape, 0);
}

void fill(const Stream& stream, const Tensor& tensor, double value) {
  with_element_type(tensor.dtype(), [&]<class T>(T*) {
    const T element = narrow<T>(value, tensor.dtype());
    std::uint64_t bits = 0;
    std::memcpy(&bits, &element, sizeof(T));
    if (stream.device().is_cpu())
      std::fill_n(static_cast<T*>(tensor.data()), tensor.numel(), element);
    else if (tensor.numel() != 0 && !fill_on_gpu(stream, tensor, bits))
      copy(stream, tensor, Tensor::full(Device::cpu(), tensor.dtype(), tensor.shape(), value));
  });
}

Tensor Tensor::full(const Stream& stream, DType dtype, const Dims& shape, double value) {
  Tensor tensor = empty(stream, dtype, shape);
  fill(stream, tensor, value);
  return tensor;
}

Tensor Tensor::from_host(const Stream& stream, DType dtype, const Dims& shape, const void* values,
                         std::size_t count) {
  require_count(dtype, shape, count);
  Tensor tensor = empty(stream, dtype, shape);
  copy(stream, tensor, wrap(Device::cpu(), const_cast<void*>(values), dtype, shape));
  return tensor;
}

Tensor Tensor::from_doubles(const Stream& stream, DType dtype, const Dims& shape,
                            const std::vector<double>& values) {
  require_count(dtype, shape, values.size());
  const Tensor host = empty(Device::cpu(), dtype, shape);
  with_element_type(dtype, [&]<class T>(T*) {
    std::ranges::transform(values, static_cast<T*>(host.data()),
                           [&](double value) { return narrow<T>(value, dtype); });
  });
  return host.to(stream);
}

Tensor address_table(const Stream& stream, const std::vector<Tensor>& tensors) {
  std::vector<u64> addresses;
  for (const Tensor& tensor : tensors) {
    require_memory(tensor, "a tensor of the table");
    if (tensor.device() != stream.device())
      fail("a table for {} cannot hold the address of {}", to_string(stream.device()),
           to_string(tensor));
    addresses.push_back(reinterpret_cast<std::uintptr_t>(tensor.data()));
  }
  return Tensor::from_vector(stream, addresses);
}

void Tensor::to_host(DType dtype, void* values) const {
  require_memory(*this, "the tensor to read");
  if (dtype != dtype_)
    fail("cannot read {} as {}; to_doubles converts", to_string(*this), to_string(dtype));
  device_.synchronize();
  copy(device_, wrap(Device::cpu(), values, dtype, shape_), *this);
}

std::vector<double> Tensor::to_doubles() const {
  require_memory(*this, "the tensor to read");
  std::vector<double> values(numel_);
  with_element_type(dtype_, [&]<class T>(T*) {
    std::vector<T> elements(numel_);
    to_host(dtype_, elements.data());
    std::ranges::transform(elements, values.begin(), widen<T>);
  });
  return values;
}

} // namespace serra
