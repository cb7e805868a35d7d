// Splits a launch's arguments into what picks a variant and what is passed to it.
#pragma once

#include "jit/lib/code.h"
#include "serra/jit/kernel.h"

#include <memory_resource>

namespace serra::jit {

/// All that a variant knows of a tensor. It says nothing of how many rows there are.
struct TensorClass {
  DType dtype;
  std::uint8_t rank;
  bool aligned;                 ///< Whether its address is a multiple of 16 bytes.
  bool width_aligned;           ///< The same of its last size, if it has two axes or more.
  std::uint8_t unit_strides;    ///< A bit for each axis.
  std::uint8_t aligned_strides; ///< The same, for multiples of 16 bytes.

  /// As a word of a key.
  std::uint64_t packed() const {
    return static_cast<std::uint64_t>(dtype) | rank << 4 | aligned << 8 | width_aligned << 9 |
           unit_strides << 10 | aligned_strides << 18;
  }

  static TensorClass unpacked(std::uint64_t word);

  static constexpr int alignment = 16;
  static TensorClass of(const Tensor& tensor);
  /// Of its address alone.
  static TensorClass of_pointer(const Tensor& tensor);
  /// Offsets are read one at a time, so a slice of them shares the variant of the whole.
  static TensorClass of_offsets(const Tensor& tensor);
  /// A `Stride` is classed as an axis is, so that a variant which assumes less can serve it.
  static TensorClass of_stride(i64 stride) {
    return {DType::i64, 1, false, false, stride == 1, stride % alignment == 0};
  }
};

/// What few launches have, and the usual variant of a kernel takes to be absent.
struct Hazards {
  /// A tensor that is written shares memory with another.
  bool overlap = false;
  /// A tensor is too large for the 32 bits in which offsets into it are computed.
  bool overflow = false;

  explicit operator bool() const { return overlap || overflow; }

  /// As bits of a key's first word.
  std::uint64_t packed() const { return overlap << 17 | overflow << 18; }
  static Hazards unpacked(std::uint64_t word) {
    return {(word >> 17 & 1) != 0, (word >> 18 & 1) != 0};
  }
};

/// A kernel's declaration.
struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
  SourceLocation where;
};

/// Made on every launch, so it allocates nothing for kernels of ordinary size. Exports store its
/// keys, and code that takes its slots, so the layouts of both are part of their format.
class Binding {
  static constexpr std::size_t usual_key = 64, usual_slots = 128;
  std::array<std::uint64_t, 2 * usual_key + usual_slots> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), sizeof room_};

public:
  using Words = std::pmr::vector<std::uint64_t>;

  /// Throws ArgumentError unless the arguments suit the signature. With a device, the tensors must
  /// have memory there, and the CPU's offsets are checked unless a plan has done that.
  Binding(const Signature& signature, const LaunchOptions& options,
          std::span<const LaunchArgument> arguments, std::optional<Device> device,
          bool planned = false);

  /// Equal for launches that can share a trace. It is the options, and then the dtype and bits of
  /// each constant, the class of each tensor, and before those of a list its length.
  Words key{&memory_};
  /// The compiled kernel's parameters, each in the low bits of a word. A view is its address, its
  /// sizes and its strides.
  Words slots{&memory_};
  /// In the order of the kernel's pointers.
  std::pmr::vector<const Tensor*> tensors{&memory_};

  /// Looks for hazards, given what the usual variant does with each tensor, and adds them to the
  /// key. Gives whether there are any.
  bool add_hazards(std::span<const Access> accesses);
  Hazards hazards() const { return Hazards::unpacked(key.front()); }
};

} // namespace serra::jit
