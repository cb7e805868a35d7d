// A short list of integers, one for each axis of a tensor: its shape or its strides.
#pragma once

#include "serra/runtime/export.h"

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace serra {

inline constexpr int max_rank = 8;

/// Holds up to max_rank values without allocating. More is an ArgumentError.
class SERRA_API Dims {
public:
  Dims() = default;
  Dims(std::span<const std::int64_t> values);
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span<const std::int64_t>(values.begin(), values.size())) {}
  Dims(const std::vector<std::int64_t>& values) : Dims(std::span<const std::int64_t>(values)) {}

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  const std::int64_t* begin() const { return values_; }
  const std::int64_t* end() const { return values_ + size_; }

  void push_back(std::int64_t value);

  friend bool operator==(const Dims&, const Dims&) = default;

private:
  int size_ = 0;
  std::int64_t values_[max_rank] = {};
};

/// "[2, 3]".
SERRA_API std::string to_string(const Dims& dims);

} // namespace serra
