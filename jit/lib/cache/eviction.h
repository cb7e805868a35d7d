// Keeps the cache's folder within a limit, with no locks and no shared count of its size.
//
// Each store draws a lot, with odds in proportion to its size, and the winner looks through the
// folder and trims it to 7/8 of the limit. That comes about once for each 1/128 of the limit that
// is stored, however the stores are spread over processes. The chance that the last eighth fills up
// with no winner is e^-16.
#pragma once

#include "jit/lib/cache/folder.h"

namespace serra::jit {

inline constexpr std::int64_t default_cache_limit = std::int64_t{1} << 30;

/// From SERRA_CACHE_LIMIT, if that is set. Throws ArgumentError if it is not a size.
std::int64_t configured_cache_limit();

/// Whether a file of this size would outlast a `trim`.
bool fits(std::int64_t bytes, std::int64_t limit);

/// Whether the store of this key and size is one that trims.
SERRA_TEST_API bool is_due_to_trim(const Key& key, std::int64_t bytes, std::int64_t limit);

/// Removes the entries that were used longest ago, and what killed writers have left.
void trim(const CacheFolder& folder, std::int64_t limit);

} // namespace serra::jit
