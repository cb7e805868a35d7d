// What one warp's access costs the memory system: global sectors and shared-memory bank conflicts.
#pragma once

#include "runtime/sim/machine/lanes.h"
#include "serra/sim/extensions.h"

namespace serra::sim {

// Each lane in `mask` touches `size` bytes, at an address that is a multiple of `size`.

void count_sectors(const Lanes<uint64_t>& addresses, Mask mask, uint32_t size,
                   SerraSimCounters& counters);

/// The same for a whole warp whose elements follow one another from `start`.
void count_sectors_of_run(uint64_t start, uint32_t size, SerraSimCounters& counters);

/// The hardware serves 128 bytes of requests at a time: all lanes up to 4 bytes each, half a warp
/// at 8 and a quarter at 16. Each such phase takes as many passes as its busiest bank has words.
unsigned bank_conflicts(const Lanes<uint64_t>& addresses, Mask mask, uint32_t size);

} // namespace serra::sim
