#include "runtime/sim/ptx/lexer.h"

#include "runtime/sim/error.h"

#include <algorithm>

namespace serra::sim::ptx {
namespace {

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$';
}

class Lexer {
public:
  explicit Lexer(std::string_view text) : text_(text) {}

  Token next() {
    skip_blanks();
    const size_t start = at_;
    if (start == text_.size())
      return {Token::Kind::end, "the end of the text", line_};
    const char first = text_[at_++];
    if (first == '"')
      return string();
    if (is_digit(first)) {
      number(start);
      return since(start, Token::Kind::number);
    }
    if (first == '.' && is_word(peek())) {
      word();
      while (peek() == ':' && peek(1) == ':') {
        at_ += 2;
        word();
      }
      return since(start + 1, Token::Kind::dotted);
    }
    if (is_word(first) || first == '%') {
      word();
      return since(start, Token::Kind::name);
    }
    return since(start, Token::Kind::punctuation);
  }

private:
  char peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : 0; }

  Token since(size_t start, Token::Kind kind) const {
    return {kind, text_.substr(start, at_ - start), line_};
  }

  void word() {
    while (is_word(peek()))
      ++at_;
  }

  void number(size_t start) {
    while (is_word(peek()) || peek() == '.')
      ++at_;
    const std::string_view digits = text_.substr(start, at_ - start);
    const bool open_exponent = digits.find_first_not_of("0123456789.") == digits.size() - 1 &&
                               (digits.back() == 'e' || digits.back() == 'E');
    if (open_exponent && (peek() == '+' || peek() == '-')) {
      ++at_;
      word();
    }
  }

  Token string() {
    const size_t start = at_;
    while (peek() != '"') {
      if (peek() == 0 || peek() == '\n')
        reject_line(line_, "unterminated string");
      at_ += peek() == '\\' ? 2 : 1;
    }
    const Token token = since(start, Token::Kind::string);
    ++at_;
    return token;
  }

  void skip_blanks() {
    for (;;) {
      if (peek() == '/' && peek(1) == '/') {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (peek() == '/' && peek(1) == '*') {
        const size_t end = text_.find("*/", at_ + 2);
        if (end == std::string_view::npos)
          reject_line(line_, "unterminated comment");
        line_ += std::count(text_.begin() + at_, text_.begin() + end, '\n');
        at_ = end + 2;
      } else if (peek() == ' ' || (peek() >= '\t' && peek() <= '\r')) {
        line_ += text_[at_++] == '\n';
      } else {
        return;
      }
    }
  }

  std::string_view text_;
  size_t at_ = 0;
  unsigned line_ = 1;
};

} // namespace

std::vector<Token> tokenize(std::string_view text) {
  Lexer lexer(text);
  std::vector<Token> tokens;
  do
    tokens.push_back(lexer.next());
  while (tokens.back().kind != Token::Kind::end);
  return tokens;
}

std::string unescape(std::string_view text) {
  std::string bytes;
  for (size_t at = 0; at < text.size();) {
    const bool escaped = text[at] == '\\' && at + 1 < text.size();
    at += escaped;
    unsigned code = 0;
    size_t digits = 0;
    for (; escaped && digits < 3 && at < text.size() && is_digit(text[at]); ++digits)
      code = 8 * code + (text[at++] - '0');
    bytes += digits ? static_cast<char>(code) : text[at++];
  }
  return bytes;
}

} // namespace serra::sim::ptx
