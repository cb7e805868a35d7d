// Keeps compiled kernels between processes, one file for each key.
#pragma once

#include "jit/lib/cache/entry_format.h"

#include <filesystem>
#include <optional>
#include <vector>

namespace serra::jit {

/// Why the default folder is empty, if it is.
inline constexpr const char* no_home = "HOME is not set to an absolute path";

/// Any number of threads and processes may share a folder, with no locks: entries appear whole or
/// not at all, and any entry of a key is as good as another. The cache only ever saves time, so no
/// state of the disk makes it throw. As entries are executable code, a folder or a file is used
/// only if nobody but this user and root can write to it; the first refusal of a folder in a
/// process is reported on stderr.
class SERRA_TEST_API DiskCache {
public:
  /// Byte strings, whose number and meaning are up to the caller.
  using Entry = std::vector<std::string>;

  static constexpr std::size_t max_entry_bytes = 256 << 20;

  /// SERRA_CACHE_DIR, or else serra under XDG_CACHE_HOME or ~/.cache. Empty if there is no home.
  static std::filesystem::path default_directory();

  /// Touches no file; the first store makes the folder.
  explicit DiskCache(std::filesystem::path directory = default_directory(),
                     std::string extension = ".kernel")
      : directory_(std::move(directory)), extension_(std::move(extension)) {}

  /// Nothing if the entry is absent, damaged or of another format.
  std::optional<Entry> load(const Key& key) const;
  /// Whether the entry was written. Others may be evicted for it, as eviction.h describes.
  bool store(const Key& key, const Entry& entry, const EntryLabel& label = {}) const;

private:
  std::filesystem::path directory_;
  std::string extension_;
};

} // namespace serra::jit
