// The qualifiers that memory instructions share.
#pragma once

#include "runtime/sim/isa/decoder.h"

namespace serra::sim {

/// Takes the memory order and scope, and says whether they make the access a strong one. Warps
/// take turns on one host thread, so every order is already sequentially consistent.
bool take_ordering(Decoder& d);

/// Takes the hints that only affect caches, and says whether a cache policy ends the operands.
bool take_cache_hints(Decoder& d);

} // namespace serra::sim
