// What each GPU architecture has. Passes, operators and exports ask this table, and never compare a
// compute capability with a number of their own.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace serra {

struct Gpu {
  /// Code for a name that ends in `a` has instructions that no other architecture runs.
  constexpr bool is_specific() const { return name.ends_with('a'); }
  /// The architecture that its PTX is written for.
  constexpr std::string_view ptx_target() const;

  std::string_view name;
  /// 86 for sm_86.
  int capability;
  /// The most shared memory that one program may ask for. A multiprocessor has 1 KiB more.
  int shared_kibibytes;
  /// Whether four warps multiply together, with wgmma. Otherwise each uses mma.sync.
  bool has_warpgroups = false;
  /// NVIDIA promises that a cubin serves later minor versions, but not to or from Tegra.
  bool is_tegra = false;
  /// Whether its PTX may convert and multiply 8-bit floats.
  bool has_fp8 = false;

  /// The nominal rates of the A100 and of the H100 SXM, for estimates of time.
  struct Rates {
    int multiprocessors;
    double gigahertz, gigabytes_per_second;
    /// Of 16-bit numbers, by one of a multiprocessor's four tensor cores in a cycle.
    int multiply_adds;
  } rates = {};
};

inline constexpr auto gpus = std::to_array<Gpu>({
    {.name = "sm_80", .capability = 80, .shared_kibibytes = 163, .rates = {108, 1.41, 1555, 256}},
    {.name = "sm_86", .capability = 86, .shared_kibibytes = 99},
    {.name = "sm_87", .capability = 87, .shared_kibibytes = 163, .is_tegra = true},
    {.name = "sm_89", .capability = 89, .shared_kibibytes = 99},
    {.name = "sm_90a",
     .capability = 90,
     .shared_kibibytes = 227,
     .has_warpgroups = true,
     .has_fp8 = true,
     .rates = {132, 1.83, 3350, 512}},
    {.name = "sm_100", .capability = 100, .shared_kibibytes = 227},
    {.name = "sm_103", .capability = 103, .shared_kibibytes = 227},
    {.name = "sm_110", .capability = 110, .shared_kibibytes = 227, .is_tegra = true},
    {.name = "sm_120", .capability = 120, .shared_kibibytes = 99},
    {.name = "sm_121", .capability = 121, .shared_kibibytes = 99},
});

/// Kernels need the asynchronous copies and tensor-core shapes that came with it.
inline constexpr const Gpu& oldest_gpu = gpus.front();

constexpr std::string_view Gpu::ptx_target() const {
  return is_specific() ? name : oldest_gpu.name;
}

/// One that the table lacks is given the code of the oldest, which every later GPU runs.
constexpr const Gpu& gpu_like(int capability) {
  for (const Gpu& gpu : gpus)
    if (gpu.capability == capability)
      return gpu;
  return oldest_gpu;
}

/// Such as "sm_86" or "sm_90a", whether or not the table has it.
inline std::string gpu_name(int capability) {
  return "sm_" + std::to_string(capability) + (gpu_like(capability).is_specific() ? "a" : "");
}

} // namespace serra
