#include "tests/fuzz/parsers/target.h"

#include "tests/support/process.h"

#include <fmt/core.h>

#include <algorithm>
#include <sys/mman.h>

namespace serra::fuzz {

namespace fs = std::filesystem;

fs::path file_holding(std::string_view bytes) {
  static const fs::path path = fmt::format("/proc/self/fd/{}", memfd_create("input", 0));
  test::write_file(path, bytes);
  return path;
}

std::vector<std::string> fixtures(std::string_view folder, std::string_view extension) {
  std::vector<std::string> found;
  for (const fs::path& path : fs::recursive_directory_iterator(SERRA_TESTS / fs::path(folder)))
    if (path.extension() == extension)
      found.push_back(test::read_file(path));
  std::ranges::sort(found);
  return found;
}

void expect(bool holds, const char* promise) {
  if (holds)
    return;
  fmt::print(stderr, "expected that {}\n", promise);
  std::abort();
}

} // namespace serra::fuzz
