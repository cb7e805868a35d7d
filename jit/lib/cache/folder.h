// The cache's folder: who may be trusted with it, and which of its files are Serra's.
#pragma once

#include "jit/lib/cache/entry_format.h"
#include "runtime/lib/file.h"

#include <chrono>

namespace serra::jit {

/// Files are reached through one descriptor, so the folder that was checked is the one that is
/// used. Failures are std::system_error.
class CacheFolder {
public:
  /// A regular file with a name of the kind that Serra gives.
  struct Item {
    std::string name;
    std::int64_t bytes = 0;
    std::chrono::system_clock::time_point last_used;
    /// Its writer has not yet renamed it, and may have been killed.
    bool temporary = false;
  };

  explicit CacheFolder(const std::filesystem::path& directory);

  /// Whether nobody but this user and root can write to it.
  bool is_trusted() const;

  /// Nothing if it is too large, no regular file, or not to be trusted. Marks it as used.
  std::optional<std::string> read(const std::string& name, std::size_t max_bytes) const;
  /// False if another process cleared the folder meanwhile.
  bool write(const std::string& name, std::string_view bytes) const;

  /// The most recently used first.
  std::vector<Item> items() const;
  /// Nothing if its contents are not Serra's, whatever its name, or if it has gone.
  std::optional<EntryLabel> label(const Item& item) const;
  /// Whether it was Serra's, and this call removed it.
  bool remove(const Item& item) const;

private:
  File folder_;
};

} // namespace serra::jit
