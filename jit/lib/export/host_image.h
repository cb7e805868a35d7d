// A CPU kernel as one run of bytes that works at any address.
#pragma once

#include "jit/lib/code.h"

namespace serra::jit {

struct HostImage {
  /// Code and constants, after a word for the address of each import.
  std::string bytes;
  std::size_t entry = 0;
  /// The functions of the C library that it calls, such as memcpy.
  std::vector<std::string> imports;

  bool operator==(const HostImage&) const = default;
};

/// Makes it executable in this process, and sets `code`'s host entry and memory.
void map_image(const HostImage& image, Code& code);

} // namespace serra::jit
