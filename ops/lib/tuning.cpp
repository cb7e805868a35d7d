#include "ops/lib/tuning.h"

#include <algorithm>

namespace serra::ops {
namespace {

/// Tensor cores and vectors need the least. Past the most, accumulators outgrow registers or L2.
constexpr i64 least_size = 16, most_gpu_size = 256, most_cpu_size = 512;
constexpr int most_warps = 8, least_stages = 2, most_stages = 4;

} // namespace

Autotuner::Variations neighbours(int free_sizes) {
  return [free_sizes](Device device, const TileConfig& first) {
    std::vector<TileConfig> found;
    const i64 most = device.is_cpu() ? most_cpu_size : most_gpu_size;
    for (const bool up : {true, false}) {
      const auto step = [&](i64 value, i64 low, i64 high) {
        return up ? (value < high ? value * 2 : value) : (value > low ? value / 2 : value);
      };
      const auto resized = [&](TileConfig config, int axis) {
        config.tiles[axis] = step(config.tiles[axis], least_size, most);
        return config;
      };
      for (int axis = 0; axis < free_sizes; ++axis)
        found.push_back(resized(first, axis));
      found.push_back(resized(resized(first, 0), 1));
      if (device.is_cpu())
        continue;
      const auto warps = static_cast<int>(step(first.warps, 1, most_warps));
      found.push_back({first.tiles, warps, first.stages});
      found.push_back({resized(first, 0).tiles, warps, first.stages});
      found.push_back({first.tiles, first.warps,
                       std::clamp(first.stages + (up ? 1 : -1), least_stages, most_stages)});
    }
    return found;
  };
}

std::string flags(std::initializer_list<std::pair<std::string_view, bool>> words) {
  std::string text;
  for (const auto& [word, applies] : words)
    if (applies)
      text.append(text.empty() ? "" : " ").append(word);
  return text;
}

} // namespace serra::ops
