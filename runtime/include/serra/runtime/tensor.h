// Strided arrays in a device's memory, as host code holds them.
#pragma once

#include "serra/runtime/dims.h"
#include "serra/runtime/dtype.h"
#include "serra/runtime/memory.h"

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace serra {

/// A device, an element type, a shape and strides over shared memory. Copies and views refer to
/// the same elements, and `const` protects only the handle. Strides count elements and are never
/// negative. Axes count from 0. Misuse throws ArgumentError.
class SERRA_API Tensor {
public:
  /// An undefined tensor, which stands for an absent one.
  Tensor() = default;

  /// New row-major tensors, ready for work queued on `stream`. `empty` is uninitialised.
  static Tensor empty(const Stream& stream, DType dtype, const Dims& shape);
  static Tensor zeros(const Stream& stream, DType dtype, const Dims& shape);
  static Tensor full(const Stream& stream, DType dtype, const Dims& shape, double value);

  /// A copy of host values in row-major order; without a shape, of rank 1.
  template <class T>
  static Tensor from_vector(const Stream& stream, const std::vector<T>& values, const Dims& shape);
  template <class T>
  static Tensor from_vector(const Stream& stream, const std::vector<T>& values) {
    return from_vector(stream, values, {static_cast<std::int64_t>(values.size())});
  }
  /// The same, rounding to nearest for a floating `dtype`. Other types must hold each value.
  static Tensor from_doubles(const Stream& stream, DType dtype, const Dims& shape,
                             const std::vector<double>& values);

  /// A view of a caller's own memory, row-major unless strides are given. `owner`, if given, is
  /// released with the last view.
  static Tensor wrap(Device device, void* data, DType dtype, const Dims& shape,
                     const Dims& strides = {}, std::shared_ptr<void> owner = {});
  /// A row-major view of part of a buffer.
  static Tensor view(const Buffer& buffer, DType dtype, const Dims& shape,
                     std::size_t byte_offset = 0);
  /// A row-major tensor with no memory, for precompiling and for inferring shapes. Its device need
  /// not exist, and its views are placeholders too.
  static Tensor placeholder(Device device, DType dtype, const Dims& shape);

  bool defined() const { return state_ != State::undefined; }
  bool is_placeholder() const { return state_ == State::placeholder; }
  Device device() const { return device_; }
  DType dtype() const { return dtype_; }
  /// The first element, in the device's address space. May be null if there are no elements.
  void* data() const { return data_; }
  /// All the memory that it is a view of.
  const Buffer& buffer() const { return buffer_; }
  int rank() const { return shape_.size(); }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  std::int64_t size(int axis) const { return shape_[checked(axis)]; }
  std::int64_t stride(int axis) const { return strides_[checked(axis)]; }
  /// The number of elements.
  std::int64_t numel() const { return numel_; }
  /// Whether the elements lie in row-major order with no gaps.
  bool is_contiguous() const;

  /// Positions begin, begin + step, ... before `end` of one axis.
  Tensor slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1) const;
  /// One position of an axis, which is dropped.
  Tensor select(int axis, std::int64_t index) const;
  Tensor transpose(int first, int second) const;
  /// The same elements in another shape, of which one size may be -1. Never copies: it is an error
  /// if no strides can describe the result.
  Tensor reshape(const Dims& shape) const;
  /// Inserts an axis of size 1.
  Tensor unsqueeze(int axis) const;
  /// Broadcasts to `shape`, aligning the last axes.
  Tensor expand(const Dims& shape) const;
  /// Any view that stays inside the underlying memory, starting `offset` elements from data().
  Tensor as_strided(const Dims& shape, const Dims& strides, std::int64_t offset = 0) const;

  /// This tensor if it is on the stream's device, and otherwise a row-major copy there, made after
  /// waiting for all work on this tensor's device.
  Tensor to(const Stream& stream) const;
  /// The elements in row-major order, read after waiting for all work on the device.
  template <class T>
  std::vector<T> to_vector() const;
  /// The same for any dtype. An i64 beyond 2^53 is rounded.
  std::vector<double> to_doubles() const;

private:
  enum class State : std::uint8_t { undefined, placeholder, memory };

  int checked(int axis) const {
    if (axis < 0 || axis >= rank()) [[unlikely]]
      throw_bad_axis(axis);
    return axis;
  }
  [[noreturn]] void throw_bad_axis(int axis) const;
  static Tensor from_host(const Stream& stream, DType dtype, const Dims& shape, const void* values,
                          std::size_t count);
  void to_host(DType dtype, void* values) const;

  void* data_ = nullptr;
  Device device_;
  DType dtype_ = DType::f32;
  State state_ = State::undefined;
  std::int64_t numel_ = 0;
  Dims shape_;
  Dims strides_;
  Buffer buffer_;
};

/// "f32[2, 3] on cpu".
SERRA_API std::string to_string(const Tensor& tensor);

/// Copies between tensors of one shape and dtype, with any strides, in the order of `stream`, which
/// belongs to the GPU if either tensor is on one. Only a contiguous copy within a GPU is
/// asynchronous; any other has finished on return.
SERRA_API void copy(const Stream& stream, const Tensor& destination, const Tensor& source);

/// Whether two tensors share a byte. Interleaved views, such as the left and right halves of a
/// matrix, do not. Errs towards true for strides too irregular to settle quickly.
SERRA_API bool overlaps(const Tensor& a, const Tensor& b);
/// Whether two positions of a tensor may be one element, as after `expand`.
SERRA_API bool overlaps_itself(const Tensor& tensor);

template <class T>
Tensor Tensor::from_vector(const Stream& stream, const std::vector<T>& values, const Dims& shape) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<char> bytes(values.begin(), values.end());
    return from_host(stream, DType::boolean, shape, bytes.data(), bytes.size());
  } else {
    return from_host(stream, dtype_of<T>, shape, values.data(), values.size());
  }
}

template <class T>
std::vector<T> Tensor::to_vector() const {
  std::vector<std::conditional_t<std::is_same_v<T, bool>, char, T>> values(numel_);
  to_host(dtype_of<T>, values.data());
  if constexpr (std::is_same_v<T, bool>)
    return {values.begin(), values.end()};
  else
    return values;
}

/// The address of each tensor, as a u64 vector that a kernel reads with `pointer_at`. It does not
/// keep the tensors alive.
SERRA_API Tensor address_table(const Stream& stream, const std::vector<Tensor>& tensors);

} // namespace serra
