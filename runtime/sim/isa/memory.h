// The qualifiers that memory instructions share.
#pragma once

#include "runtime/sim/isa/decoder.h"

namespace serra::sim {

/// Takes the memory order and scope, and says whether they make the access a strong one. Warps
/// take turns on one host thread, so every order is already sequentially consistent.
bool take_ordering(Decoder& d);

/// Takes the hints that only affect caches, and says whether a cache policy ends the operands.
bool take_cache_hints(Decoder& d);

// The forms of `cp` and of `fence` that other files decode.
void bulk_copy(Decoder& d);
void bulk_reduce(Decoder& d);
void arrive_after_copies(Decoder& d);
void tensor_map_fence(Decoder& d);

/// What `cp.reduce.async.bulk` does to global memory, if the ISA has the operation for the type.
std::optional<Reduction> bulk_reduction(Type type, std::string_view operation);

/// The mbarrier of each lane. Faults unless it is an aligned place in shared memory.
Lanes<uint64_t> locate_mbarriers(Warp& warp, Mask mask, const Address& address);

} // namespace serra::sim
