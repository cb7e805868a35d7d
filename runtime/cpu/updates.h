// What spares a CPU kernel's relaxed atomics their locked instructions. Generated code depends on
// these layouts.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace serra::cpu {

/// One thread's sums for the first elements of a tensor that a kernel only adds to. Threads that
/// fill one histogram would otherwise fight over its cache lines.
struct alignas(64) Tally {
  static constexpr std::size_t elements = 4096;
  enum class Type : std::int32_t { i32, i64, f32, f64 };

  /// Adds the sums to the tensor, and leaves them 0.
  void flush();

  /// Null until a kernel has used it.
  void* tensor;
  Type type;
  alignas(64) std::array<std::byte, elements * 8> sums;
};
using Tallies = std::array<Tally, 4>;

/// A kernel that changes it from `open` to `held` is the only one running in the process, and may
/// update a tile with plain instructions before it changes it back.
enum class Exclusive : std::int32_t { open, held, shared };

/// Called as each launch starts. Gives null for good once a second thread has launched.
std::atomic<Exclusive>* exclusive_access();

} // namespace serra::cpu
