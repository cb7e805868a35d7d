// Splits PTX text into tokens.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace serra::sim::ptx {

struct Token {
  /// A `dotted` token is a directive or a modifier. Its text omits the dot, as a string's omits
  /// the quotes.
  enum class Kind { name, dotted, number, string, punctuation, end };
  Kind kind;
  std::string_view text;
  unsigned line;
};

/// The tokens point into `text`, and the last is always `end`.
std::vector<Token> tokenize(std::string_view text);

/// The bytes that a string token stands for. Compilers write those outside ASCII in octal.
std::string unescape(std::string_view text);

} // namespace serra::sim::ptx
