// The bytes of one file of the disk cache.
#pragma once

#include "jit/lib/cache/hash.h"

#include <optional>
#include <vector>

namespace serra::jit {

/// Says what an entry is for, to people. Each field is cut to `max_field_bytes`.
struct EntryLabel {
  static constexpr std::size_t max_field_bytes = 256;

  std::string name;
  std::string target;
};

/// How much of a file's start `read_label` needs.
inline constexpr std::size_t entry_head_bytes = 1024;

std::string encode_entry(const Key& key, const EntryLabel& label,
                         const std::vector<std::string>& parts);

/// Nothing if the bytes are damaged, another key's, or of an unknown format.
std::optional<std::vector<std::string>> decode_entry(const Key& key, std::string_view bytes);

/// Nothing if no version of Serra wrote this. The label is empty if its format has none, is unknown
/// or is cut short.
std::optional<EntryLabel> read_label(std::string_view head);

} // namespace serra::jit
