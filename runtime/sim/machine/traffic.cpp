#include "runtime/sim/machine/traffic.h"

#include <algorithm>

namespace serra::sim {
namespace {

constexpr unsigned sector_bytes = 32;

} // namespace

void count_sectors_of_run(uint64_t start, uint32_t size, SerraSimCounters& counters) {
  const unsigned least = warp_size * size / sector_bytes;
  counters.globalSectors += least + (start % sector_bytes != 0);
  counters.minimumGlobalSectors += least;
}

void count_sectors(const Lanes<uint64_t>& addresses, Mask mask, uint32_t size,
                   SerraSimCounters& counters) {
  Lanes<uint64_t> sorted;
  unsigned count = 0;
  for (const unsigned lane : LanesOf(mask))
    sorted[count++] = addresses[lane];
  if (!std::is_sorted(sorted.begin(), sorted.begin() + count))
    std::sort(sorted.begin(), sorted.begin() + count);
  unsigned sectors = 1;
  unsigned distinct = 1;
  for (unsigned i = 1; i < count; ++i) {
    const uint64_t difference = sorted[i] ^ sorted[i - 1];
    sectors += difference >= sector_bytes;
    distinct += difference != 0;
  }
  counters.globalSectors += sectors;
  counters.minimumGlobalSectors += (distinct * size + sector_bytes - 1) / sector_bytes;
}

unsigned bank_conflicts(const Lanes<uint64_t>& addresses, Mask mask, uint32_t size) {
  // A wide access fills adjacent banks, which can be treated as one wide bank.
  const unsigned word_shift = std::countr_zero(std::max(size, 4U));
  const unsigned banks = 128 >> word_shift;
  unsigned conflicts = 0;
  for (unsigned first = 0; first < warp_size; first += banks) {
    const Mask phase = mask & (all_lanes >> (warp_size - banks) << first);
    uint32_t used = 0;
    for (const unsigned lane : LanesOf(phase))
      used |= 1U << (addresses[lane] >> word_shift & (banks - 1));
    if (std::popcount(used) == std::popcount(phase))
      continue;
    std::array<Lanes<uint32_t>, warp_size> words;
    Lanes<uint8_t> depth{};
    unsigned passes = 1;
    for (const unsigned lane : LanesOf(phase)) {
      const auto word = static_cast<uint32_t>(addresses[lane] >> word_shift);
      const unsigned bank = word & (banks - 1);
      const auto end = words[bank].begin() + depth[bank];
      if (depth[bank] && std::find(words[bank].begin(), end, word) != end)
        continue;
      *end = word;
      passes = std::max<unsigned>(passes, ++depth[bank]);
    }
    conflicts += passes - 1;
  }
  return conflicts;
}

} // namespace serra::sim
