// Lists and clears the disk cache of compiled kernels and tuning records.
#pragma once

#include "serra/runtime/export.h"

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace serra {

/// SERRA_CACHE_DIR, or else serra under XDG_CACHE_HOME or ~/.cache. Empty if there is no home.
SERRA_API std::filesystem::path cache_directory();

/// In bytes: SERRA_CACHE_LIMIT, or else 1 GiB. Throws ArgumentError if that is not a size.
SERRA_API std::int64_t cache_limit();

struct CacheEntry {
  enum class Kind : std::uint8_t { kernel, tuning };

  std::string file; ///< Its name in the folder.
  Kind kind = Kind::kernel;
  /// The first 256 bytes of the kernel's name, or of the tuner's with its key. Like `target`, it is
  /// empty if the file's format does not say.
  std::string name;
  std::string target; ///< Such as "cpu" or "sm_90a"; of a tuning record, the device.
  std::int64_t bytes = 0;
  std::chrono::system_clock::time_point last_used;
};

/// The most recently used first. Throws ArgumentError if the folder cannot be read, or if others
/// can write to it.
SERRA_API std::vector<CacheEntry> cache_entries();

struct ClearedCache {
  std::int64_t files = 0;
  std::int64_t bytes = 0;
};

/// Removes every entry and unfinished write, and no other file. Other processes may be using the
/// cache meanwhile. Throws as `cache_entries` does, and if a file cannot be removed.
SERRA_API ClearedCache clear_cache();

} // namespace serra
