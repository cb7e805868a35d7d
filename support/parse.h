// Reads a number from text, whatever the locale.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace serra {

/// Nothing unless the whole of `text` is a decimal number that a T can hold.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

} // namespace serra
