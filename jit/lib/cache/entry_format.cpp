// A file is a checksum of all that follows it, then the format's name, the key, and fields that
// each follow their length: the label's two, and the parts. Numbers are 64-bit and little-endian.

#include "jit/lib/cache/entry_format.h"

namespace serra::jit {
namespace {

constexpr std::string_view any_format = "serra cache ";
constexpr std::string_view unlabelled_format = "serra cache 1\n";
constexpr std::string_view current_format = "serra cache 2\n";

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Each of these reads something off the front of `bytes`, and tells whether it was there.
template <class T>
bool take(std::string_view& bytes, T& value) {
  if (bytes.size() < sizeof value)
    return false;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return true;
}

bool take_prefix(std::string_view& bytes, std::string_view prefix) {
  const bool found = bytes.starts_with(prefix);
  bytes.remove_prefix(found ? prefix.size() : 0);
  return found;
}

bool take_field(std::string_view& bytes, std::string& field) {
  std::uint64_t size = 0;
  if (!take(bytes, size) || size > bytes.size())
    return false;
  field = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return true;
}

bool take_heading(std::string_view& bytes, Key& key, EntryLabel& label) {
  if (take_prefix(bytes, unlabelled_format))
    return take(bytes, key);
  return take_prefix(bytes, current_format) && take(bytes, key) && take_field(bytes, label.name) &&
         take_field(bytes, label.target);
}

} // namespace

std::string encode_entry(const Key& key, const EntryLabel& label,
                         const std::vector<std::string>& parts) {
  // Holding the key stops a file that was renamed from passing as another kernel.
  std::string bytes = std::string(current_format).append(bytes_of(key));
  const auto add = [&](std::string_view field) {
    bytes.append(bytes_of(std::uint64_t{field.size()})).append(field);
  };
  add(label.name.substr(0, EntryLabel::max_field_bytes));
  add(label.target.substr(0, EntryLabel::max_field_bytes));
  for (const std::string& part : parts)
    add(part);
  return bytes.insert(0, bytes_of(Key::of(bytes)));
}

std::optional<std::vector<std::string>> decode_entry(const Key& key, std::string_view bytes) {
  // Far more than any caller stores. An empty part takes four times its size in memory.
  constexpr std::size_t max_parts = 256;
  Key checksum, held;
  EntryLabel label;
  if (!take(bytes, checksum) || checksum != Key::of(bytes) || !take_heading(bytes, held, label) ||
      held != key)
    return std::nullopt;
  std::vector<std::string> parts;
  while (!bytes.empty())
    if (parts.size() == max_parts || !take_field(bytes, parts.emplace_back()))
      return std::nullopt;
  return parts;
}

std::optional<EntryLabel> read_label(std::string_view head) {
  Key unchecked;
  if (!take(head, unchecked) || !head.starts_with(any_format))
    return std::nullopt;
  EntryLabel label;
  return take_heading(head, unchecked, label) ? label : EntryLabel();
}

} // namespace serra::jit
