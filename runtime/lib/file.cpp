#include "runtime/lib/file.h"

#include <fmt/format.h>

#include <cerrno>
#include <dlfcn.h>
#include <fcntl.h>
#include <random>
#include <system_error>
#include <unistd.h>

namespace serra {
namespace {

/// Makes a system call, again if a signal interrupts it, and throws if it fails.
auto system_call(auto call) {
  for (;;) {
    if (const auto result = call(); result >= 0)
      return result;
    if (errno != EINTR)
      throw std::system_error(errno, std::generic_category());
  }
}

} // namespace

File::File(int directory, const std::filesystem::path& path, int flags, mode_t mode)
    : descriptor_(
          system_call([&] { return openat(directory, path.c_str(), flags | O_CLOEXEC, mode); })) {}

File::~File() {
  close(descriptor_);
}

struct stat File::status() const {
  struct stat result{};
  system_call([&] { return fstat(descriptor_, &result); });
  return result;
}

void File::read(void* data, std::size_t bytes, std::uint64_t offset) const {
  for (std::size_t done = 0; done < bytes;) {
    const auto count = system_call([&] {
      return pread(descriptor_, static_cast<char*>(data) + done, bytes - done, offset + done);
    });
    if (count == 0)
      throw std::system_error(std::make_error_code(std::errc::no_message_available));
    done += count;
  }
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty())
    bytes.remove_prefix(
        system_call([&] { return ::write(descriptor_, bytes.data(), bytes.size()); }));
}

void replace_file(int directory, const std::filesystem::path& path,
                  std::span<const std::string_view> parts, mode_t mode, Flush flush) {
  // Process ids are not unique among containers that share a folder.
  std::random_device random;
  const auto temporary =
      path.parent_path() / fmt::format(".serra-{:08x}{:08x}", random(), random());
  const File file(directory, temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  try {
    for (const std::string_view part : parts)
      file.write(part);
    if (flush == Flush::yes)
      system_call([&] { return fsync(file.descriptor()); });
    system_call([&] { return renameat(directory, temporary.c_str(), directory, path.c_str()); });
  } catch (...) {
    unlinkat(directory, temporary.c_str(), 0);
    throw;
  }
}

void save_file(const std::filesystem::path& path, std::span<const std::string_view> parts) {
  // Renaming over a link or a device, such as /dev/null, would destroy it.
  const auto target = std::filesystem::weakly_canonical(path);
  const auto existing = std::filesystem::status(target);
  if (exists(existing) && !is_regular_file(existing))
    fail("it is not a regular file");
  const mode_t mode = exists(existing) ? static_cast<mode_t>(existing.permissions()) : 0666;
  replace_file(AT_FDCWD, target, parts, mode, Flush::yes);
}

std::filesystem::path library_directory() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&library_directory), &info);
  return std::filesystem::path(info.dli_fname).parent_path();
}

} // namespace serra
