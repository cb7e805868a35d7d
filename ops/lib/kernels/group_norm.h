// The program of group normalisation, which the operator and compiled graphs both launch.
#pragma once

#include "jit/lib/library_kernel.h"

namespace serra::ops {

/// A program owns a strip of `groups` whole groups in one chunk of one sample's pixels, and walks
/// it in tiles of `rows` pixels by `columns` channels.
struct GroupNormTiles {
  int rows, columns, groups;
};

/// With one chunk to a sample a single launch does `both`. With more, a launch that measures each
/// chunk is followed by one that applies their joint statistics.
enum class GroupNormPhase : std::uint8_t { measure = 1, apply = 2, both = 3 };

inline constexpr int max_group_norm_chunks = 64;
/// A chunk's count, mean and sum of squared deviations.
inline constexpr int group_norm_moments = 3;

struct GroupNormProgram {
  View x, out; ///< [N, H, W, C].
  std::optional<View> gamma, beta;
  Pointer partials; ///< f32 [N, moments, groups, chunks]; unused by `both`.
  Tile phase, eps;
  i64 channels, groups;
  GroupNormTiles tiles;
  std::function<Tile(const Tile& normalised)> finish;
};

/// Over (ceil(groups / tiles.groups), chunks, N).
void trace_group_norm(const GroupNormProgram& in);

/// (x, out, {gamma} or {}, {beta} or {}, partials, phase, eps, channels, groups, swish, tiles...).
inline constinit const jit::LibraryKernel group_norm_kernel("group_norm");

// The launch plan, which uses none of the DSL.

GroupNormTiles group_norm_tiles(Device device, i64 channels, i64 groups);
/// Enough chunks to occupy the device, given how many (sample, strip) pairs there are.
int group_norm_chunks(Device device, i64 strips, i64 pixels, const GroupNormTiles& tiles);

} // namespace serra::ops
