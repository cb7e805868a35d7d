// Philox is from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".

#include "serra/dsl/random.h"

#include "dsl/lib/convert.h"
#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

#include <numbers>

namespace serra {
namespace {

using namespace detail;

constexpr int rounds = 10;
constexpr std::array<i64, 2> multipliers = {0xD2511F53, 0xCD9E8D57};
constexpr std::array<std::uint32_t, 2> key_steps = {0x9E3779B9, 0xBB67AE85};

/// The low and high words of an i64.
std::array<Tile, 2> split(const Tile& wide) {
  return {cast<i32>(wide), cast<i32>(wide >> 32)};
}

Tile to_unit_interval(const Tile& word) {
  return cast<f32>((word >> 8) & 0xffffff) * 0x1p-24;
}

} // namespace

std::array<Tile, 4> random_words(const Operand& seed, const Operand& counter) {
  At at(counter);
  for (const Operand* operand : {&seed, &counter})
    if (!is_integer(dtype_of_operand(*at, *operand)))
      at->fail("a seed and a counter must be integers, but one is {}",
               describe(to_value(*at, *operand)));
  std::array<Tile, 2> key = split(cast<i64>(seed));
  auto [low, high] = split(cast<i64>(counter));
  std::array<Tile, 4> words = {low, high, scalar<i32>(0), scalar<i32>(0)};
  for (int round = 0; round < rounds; ++round) {
    auto first = split((cast<i64>(words[0]) & 0xffffffffLL) * multipliers[0]);
    auto second = split((cast<i64>(words[2]) & 0xffffffffLL) * multipliers[1]);
    words = {second[1] ^ words[1] ^ key[0], second[0], first[1] ^ words[3] ^ key[1], first[0]};
    for (int i : {0, 1})
      key[i] = key[i] + static_cast<i32>(key_steps[i]);
  }
  return words;
}

Tile random_uniform(const Operand& seed, const Operand& counter) {
  At at(counter);
  return to_unit_interval(random_words(seed, counter)[0]);
}

Tile random_normal(const Operand& seed, const Operand& counter) {
  At at(counter);
  // Box and Muller's transform. Taking the first number from 1 keeps its logarithm finite.
  std::array<Tile, 4> words = random_words(seed, counter);
  Tile radius = sqrt(-2 * log(1 - to_unit_interval(words[0])));
  return radius * cos(2 * std::numbers::pi * to_unit_interval(words[1]));
}

} // namespace serra
