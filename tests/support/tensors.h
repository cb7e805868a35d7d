// Tensors of any dtype to and from host doubles, and their comparison with a float64 reference.
#pragma once

#include "serra/runtime/tensor.h"
#include "tests/support/catch.h"

#include <cstdint>
#include <vector>

namespace serra::test {

using Values = std::vector<double>;

/// `values` rounded to `dtype` on the stream's device; without a shape, of rank 1.
Tensor upload(const Stream& stream, DType dtype, const Values& values);
Tensor upload(const Stream& stream, DType dtype, const Dims& shape, const Values& values);
/// The elements in row-major order, after waiting for the device.
Values download(const Tensor& tensor);

/// first, first + 1, ...
Values iota(std::int64_t count, double first = 0);
/// Seeded values, uniform on [low, high) and then rounded to `dtype`: down, if it is no float.
Values random_values(DType dtype, std::int64_t count, std::uint64_t seed, double low = -1,
                     double high = 1);
Tensor random_tensor(const Stream& stream, DType dtype, const Dims& shape, std::uint64_t seed,
                     double low = -1, double high = 1);
/// The offsets of segments with these lengths.
Tensor offsets_of(const Stream& stream, const std::vector<std::int64_t>& lengths,
                  DType dtype = DType::i64);
/// An output in which an unwritten position shows: NaN, or for other dtypes -85 or true.
Tensor poisoned(const Stream& stream, DType dtype, const Dims& shape);

/// max |actual - expected| over the largest finite |expected|. Infinite if the sizes differ, or if
/// an infinity or NaN on either side is not matched on the other.
double relative_error(const Values& actual, const Values& expected);
/// The most relative_error that an operator may have: 2e-5 in f32, 5e-3 in f16 or with TF32, 4e-2
/// in bf16, and 0 in other dtypes.
double tolerance(DType dtype, bool tf32 = false);

} // namespace serra::test

template <>
struct Catch::StringMaker<serra::Dims> {
  static std::string convert(const serra::Dims& dims) { return to_string(dims); }
};

template <>
struct Catch::StringMaker<serra::Device> {
  static std::string convert(serra::Device device) { return to_string(device); }
};

template <>
struct Catch::StringMaker<serra::DType> {
  static std::string convert(serra::DType dtype) { return std::string(to_string(dtype)); }
};
