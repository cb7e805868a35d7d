// The 128-bit keys that name compiled kernels.
#pragma once

#include "runtime/lib/test_api.h"

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>

namespace serra::jit {

struct SERRA_TEST_API Key {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  /// The XXH3-128 of `bytes`.
  static Key of(std::string_view bytes);
  /// 32 lower-case hexadecimal digits.
  std::string hex() const;

  friend auto operator<=>(const Key&, const Key&) = default;
};

/// Makes one key of a sequence of fields. Text carries its length, so ("ab", "c") and ("a", "bc")
/// differ.
class Hasher {
public:
  template <class T>
    requires std::integral<T> || std::is_enum_v<T>
  Hasher& add(T value) {
    const auto wide = static_cast<std::uint64_t>(value);
    fields_.append(reinterpret_cast<const char*>(&wide), sizeof wide);
    return *this;
  }
  Hasher& add(std::string_view text) {
    add(text.size()).fields_.append(text);
    return *this;
  }
  Hasher& add(const Key& key) { return add(key.high).add(key.low); }

  Key finish() const { return Key::of(fields_); }

private:
  std::string fields_;
};

} // namespace serra::jit

template <>
struct std::hash<serra::jit::Key> {
  std::size_t operator()(const serra::jit::Key& key) const noexcept { return key.low; }
};
