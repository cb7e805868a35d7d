// An entry's file is a checksum of all that follows it, then the format's name, the key, and each
// part after its length. Numbers are 64-bit and little-endian.

#include "jit/lib/cache/disk_cache.h"

#include "runtime/lib/file.h"

#include <fmt/core.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <unistd.h>

namespace serra::jit {
namespace {

namespace fs = std::filesystem;

/// The number changes with the layout of the file.
constexpr std::string_view format_name = "serra cache 1\n";

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Reads a value off the front of `bytes`, if they are long enough.
template <class T>
bool take(std::string_view& bytes, T& value) {
  if (bytes.size() < sizeof value)
    return false;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return true;
}

/// Holding the key stops a file that was renamed from passing as another kernel.
std::string heading(const Key& key) {
  return std::string(format_name).append(bytes_of(key));
}

std::string encode(const Key& key, const DiskCache::Entry& entry) {
  std::string bytes = heading(key);
  for (const std::string& part : entry)
    bytes.append(bytes_of(std::uint64_t{part.size()})).append(part);
  return bytes.insert(0, bytes_of(Key::of(bytes)));
}

std::optional<DiskCache::Entry> decode(const Key& key, std::string_view bytes) {
  const std::string expected = heading(key);
  Key checksum;
  if (!take(bytes, checksum) || checksum != Key::of(bytes) || !bytes.starts_with(expected))
    return std::nullopt;
  bytes.remove_prefix(expected.size());
  DiskCache::Entry entry;
  for (std::uint64_t size = 0; !bytes.empty(); bytes.remove_prefix(size)) {
    if (!take(bytes, size) || size > bytes.size())
      return std::nullopt;
    entry.emplace_back(bytes.substr(0, size));
  }
  return entry;
}

void warn_once(const fs::path& directory, std::string_view reason) {
  static constinit std::atomic_flag warned;
  if (warned.test_and_set())
    return;
  const std::string text = fmt::format(
      "serra: compiled kernels are not being saved in '{}': {}. Set SERRA_CACHE_DIR to move the "
      "cache.\n",
      directory.string(), reason);
  std::fputs(text.c_str(), stderr);
}

/// Entries are opened through `folder`, so what was checked here is what gets used.
bool is_trusted(const File& folder, const fs::path& directory) {
  const struct stat status = folder.status();
  const bool trusted = (status.st_uid == geteuid() || status.st_uid == 0) &&
                       (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  if (!trusted)
    warn_once(directory, "other users can write there");
  return trusted;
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
  const File folder(AT_FDCWD, directory_, O_PATH | O_DIRECTORY);
  if (!is_trusted(folder, directory_))
    return std::nullopt;
  const File file(folder.descriptor(), key.hex() + extension_, O_RDONLY | O_NONBLOCK);
  const struct stat status = file.status();
  if (!S_ISREG(status.st_mode) || static_cast<std::size_t>(status.st_size) > max_entry_bytes)
    return std::nullopt;
  std::string bytes(status.st_size, '\0');
  file.read(bytes.data(), bytes.size(), 0);
  return decode(key, bytes);
} catch (const std::system_error&) {
  return std::nullopt;
}

bool DiskCache::store(const Key& key, const Entry& entry) const try {
  const std::string bytes = encode(key, entry);
  if (bytes.size() > max_entry_bytes)
    return false;
  make_directories(directory_);
  const File folder(AT_FDCWD, directory_, O_PATH | O_DIRECTORY);
  if (!is_trusted(folder, directory_))
    return false;
  // No flush: an entry torn by a loss of power fails its checksum. Who may read is up to the
  // folder, so that root can fill a cache for others.
  replace_file(folder.descriptor(), key.hex() + extension_, std::array{std::string_view(bytes)},
               0644, Flush::no);
  return true;
} catch (const std::system_error& error) {
  warn_once(directory_, error.code().message());
  return false;
}

} // namespace serra::jit
