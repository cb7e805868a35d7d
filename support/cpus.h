// The kinds of CPU that Serra compiles for. Passes, exports and the simulator ask these tables.
// Elsewhere, only intrinsics and relocations belong to one instruction set.
#pragma once

#include <array>
#include <string_view>

namespace serra {

/// A set of vector instructions.
struct VectorUnit {
  /// As LLVM names it.
  std::string_view feature;
  std::string_view architecture;
  /// How many f32 one register holds.
  unsigned lanes;
  unsigned registers;
  /// Whether any load or store can leave lanes out at no cost.
  bool has_free_masks = false;
  /// Whether those of 32 or 64 bits can at all.
  bool has_masks = false;
  /// Whether a store fetches its cache line unless it is marked as streaming.
  bool needs_streaming = true;
};

/// The widest of each architecture come first, and its last is one that all its processors have.
inline constexpr auto vector_units = std::to_array<VectorUnit>({
    {"avx512bw", "x86_64", 16, 32, true, true},
    {"avx512f", "x86_64", 16, 32, false, true},
    {"avx", "x86_64", 8, 16, false, true},
    {"sse2", "x86_64", 4, 16},
    {"neon", "aarch64", 4, 32, false, false, false},
});

/// A target of exports.
struct Cpu {
#if defined(__x86_64__)
  static constexpr std::string_view host_architecture = "x86_64";
  static int host_level() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("x86-64-v4")   ? 4
           : __builtin_cpu_supports("x86-64-v3") ? 3
           : __builtin_cpu_supports("x86-64-v2") ? 2
                                                 : 1;
  }
  /// Whether C++ functions with the attribute SERRA_WIDE_VECTORS may be called.
  static bool host_has_wide_vectors() { return host_level() >= 3; }
#define SERRA_WIDE_VECTORS gnu::target("avx2,fma,bmi,bmi2,popcnt")
#elif defined(__aarch64__)
  static constexpr std::string_view host_architecture = "aarch64";
  static int host_level() { return 1; }
  static bool host_has_wide_vectors() { return false; }
#define SERRA_WIDE_VECTORS
#else
#error "Serra runs on x86-64 and on aarch64"
#endif

  std::string_view name;
  std::string_view architecture;
  /// A processor runs the code of its own level and of lower ones.
  int level;
  /// Beyond those of the lower levels, as LLVM names them.
  std::string_view added_features;
};

inline constexpr auto cpus = std::to_array<Cpu>({
    {"x86-64-v2", "x86_64", 2, "+cx16,+popcnt,+sse2,+sse3,+sse4.1,+sse4.2,+ssse3"},
    {"x86-64-v3", "x86_64", 3, "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe"},
    {"x86-64-v4", "x86_64", 4, "+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"},
    {"aarch64", "aarch64", 1, "+fp-armv8,+neon"},
});

} // namespace serra
