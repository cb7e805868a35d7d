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
std::array<Tile, 2> words_of(const Tile& wide) {
  return {cast<i32>(wide), cast<i32>(wide >> 32)};
}

Tile whole_number(Trace& trace, const Operand& operand) {
  if (!is_integer(dtype_of_operand(trace, operand)))
    trace.fail("a seed and a counter must be integers, but one is {}",
               describe(to_value(trace, operand)));
  return cast<i64>(operand);
}

} // namespace

std::array<Tile, 4> philox(const Operand& seed, const std::array<Tile, 4>& counter) {
  At at(seed);
  std::array<Tile, 2> key = words_of(whole_number(*at, seed));
  std::array<Tile, 4> words;
  for (auto [word, given] : llvm::zip(words, counter))
    word = cast<i32>(whole_number(*at, given));
  for (int round = 0; round < rounds; ++round) {
    auto first = words_of((cast<i64>(words[0]) & 0xffffffffLL) * multipliers[0]);
    auto second = words_of((cast<i64>(words[2]) & 0xffffffffLL) * multipliers[1]);
    words = {second[1] ^ words[1] ^ key[0], second[0], first[1] ^ words[3] ^ key[1], first[0]};
    for (int i : {0, 1})
      key[i] = key[i] + static_cast<i32>(key_steps[i]);
  }
  return words;
}

std::array<Tile, 4> random_words(const Operand& seed, const Operand& counter) {
  At at(counter);
  auto [low, high] = words_of(whole_number(*at, counter));
  return philox(seed, {low, high, scalar<i32>(0), scalar<i32>(0)});
}

Tile uniform_from_word(const Operand& word) {
  At at(word);
  return cast<f32>((as_tile(word) >> 8) & 0xffffff) * 0x1p-24;
}

std::array<Tile, 2> normal_from_uniform(const Operand& first, const Operand& second) {
  At at(first);
  // Box and Muller's transform. Taking the first number from 1 keeps its logarithm finite.
  const Tile radius = sqrt(-2 * log(1 - as_tile(first)));
  const Tile angle = 2 * std::numbers::pi * as_tile(second);
  return {radius * cos(angle), radius * sin(angle)};
}

Tile random_uniform(const Operand& seed, const Operand& counter) {
  At at(counter);
  return uniform_from_word(random_words(seed, counter)[0]);
}

Tile random_normal(const Operand& seed, const Operand& counter) {
  At at(counter);
  const std::array<Tile, 4> words = random_words(seed, counter);
  const Tile first = uniform_from_word(words[0]);
  return normal_from_uniform(first, uniform_from_word(words[1]))[0];
}

} // namespace serra
