#include "jit/lib/cache/disk_cache.h"

#include "jit/lib/cache/eviction.h"
#include "serra/runtime/error.h"

#include <fmt/core.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace serra::jit {
namespace {

namespace fs = std::filesystem;

void warn_once(std::atomic_flag& warned, std::string_view text) {
  if (!warned.test_and_set())
    std::fputs(fmt::format("serra: {}\n", text).c_str(), stderr);
}

void warn_of_folder(const fs::path& directory, std::string_view reason) {
  static constinit std::atomic_flag warned;
  warn_once(warned, fmt::format("compiled kernels are not being saved in '{}': {}. Set "
                                "SERRA_CACHE_DIR to move the cache.",
                                directory.string(), reason));
}

bool is_usable(const CacheFolder& folder, const fs::path& directory) {
  const bool trusted = folder.is_trusted();
  if (!trusted)
    warn_of_folder(directory, "other users can write there");
  return trusted;
}

std::int64_t limit_or_default() try {
  return configured_cache_limit();
} catch (const ArgumentError& error) {
  static constinit std::atomic_flag warned;
  warn_once(warned, fmt::format("{}. Using {}G.", error.what(), default_cache_limit >> 30));
  return default_cache_limit;
}

/// Folders that this makes are private from the start. Opening the result reports any failure.
void make_directories(const fs::path& directory) {
  fs::path prefix;
  for (const fs::path& name : directory)
    mkdir((prefix /= name).c_str(), S_IRWXU);
}

} // namespace

fs::path DiskCache::default_directory() {
  const auto variable = [](const char* name) {
    const char* value = secure_getenv(name);
    return fs::path(value ? value : "");
  };
  if (fs::path chosen = variable("SERRA_CACHE_DIR"); !chosen.empty())
    return chosen;
  // The XDG specification has relative paths ignored.
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute())
    return caches / "serra";
  if (const fs::path home = variable("HOME"); home.is_absolute())
    return home / ".cache" / "serra";
  return {};
}

std::optional<DiskCache::Entry> DiskCache::load(const Key& key) const try {
  const CacheFolder folder(directory_);
  if (!is_usable(folder, directory_))
    return std::nullopt;
  const auto bytes = folder.read(key.hex() + extension_, max_entry_bytes);
  return bytes ? decode_entry(key, *bytes) : std::nullopt;
} catch (const std::system_error&) {
  return std::nullopt;
}

bool DiskCache::store(const Key& key, const Entry& entry, const EntryLabel& label) const try {
  const std::string bytes = encode_entry(key, label, entry);
  const std::int64_t limit = limit_or_default();
  if (bytes.size() > max_entry_bytes || !fits(std::ssize(bytes), limit))
    return false;
  make_directories(directory_);
  const CacheFolder folder(directory_);
  if (!is_usable(folder, directory_) || !folder.write(key.hex() + extension_, bytes))
    return false;
  if (is_due_to_trim(key, std::ssize(bytes), limit))
    trim(folder, limit);
  return true;
} catch (const std::system_error& error) {
  warn_of_folder(directory_, directory_.empty() ? no_home : error.code().message());
  return false;
}

} // namespace serra::jit
