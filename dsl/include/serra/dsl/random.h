// Counter-based random numbers. Each element depends only on the seed and on its own counter, both
// integers, so results do not change with the tiling or the grid.
#pragma once

#include "serra/dsl/tile.h"

#include <array>

namespace serra {

/// The four i32 words of Philox 4x32-10, with the seed as its key and the counter in its low words.
SERRA_API std::array<Tile, 4> random_words(const Operand& seed, const Operand& counter);

/// The same for a counter of four 32-bit words, lowest first.
SERRA_API std::array<Tile, 4> philox(const Operand& seed, const std::array<Tile, 4>& counter);

/// Makes an f32 that is uniform on [0, 1) of a random word, and two normal ones of two of those.
SERRA_API Tile uniform_from_word(const Operand& word);
SERRA_API std::array<Tile, 2> normal_from_uniform(const Operand& first, const Operand& second);

/// An f32 that is uniform on [0, 1), from 24 bits.
SERRA_API Tile random_uniform(const Operand& seed, const Operand& counter);

/// An f32 from the standard normal distribution.
SERRA_API Tile random_normal(const Operand& seed, const Operand& counter);

} // namespace serra
