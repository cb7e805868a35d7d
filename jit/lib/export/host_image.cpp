#include "jit/lib/export/host_image.h"

#include "support/fail.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <system_error>

namespace serra::jit {

void map_image(const HostImage& image, Code& code) {
  const auto check = [](bool succeeded) {
    if (!succeeded)
      fail<DeviceError>("cannot load a CPU kernel: {}", std::generic_category().message(errno));
  };
  const std::size_t size = image.bytes.size();
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(start != MAP_FAILED);
  code.host_memory = std::shared_ptr<void>(start, [size](void* data) { munmap(data, size); });

  image.bytes.copy(static_cast<char*>(start), size);
  for (auto* address = static_cast<void**>(start); const std::string& name : image.imports)
    if (*address = dlsym(RTLD_DEFAULT, name.c_str()); !*address++)
      fail<DeviceError>("cannot load a CPU kernel: this system's libraries have no {}", name);
  __builtin___clear_cache(static_cast<char*>(start), static_cast<char*>(start) + size);
  check(mprotect(start, size, PROT_READ | PROT_EXEC) == 0);
  code.host_entry = reinterpret_cast<cpu::Entry>(static_cast<char*>(start) + image.entry);
}

} // namespace serra::jit
