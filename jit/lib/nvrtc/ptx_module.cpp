#include "jit/lib/nvrtc/ptx_module.h"

#include "support/fail.h"
#include "support/parse.h"

#include <algorithm>

namespace serra::jit {
namespace {

using Text = std::string_view;

constexpr Text separators = " \t\r\n,";

Text take(Text& text, std::size_t size) {
  const Text taken = text.substr(0, size);
  text.remove_prefix(taken.size());
  return taken;
}

void skip_separators(Text& text) {
  take(text, text.find_first_not_of(separators));
}

[[noreturn]] void unsupported(Text what, Text where) {
  fail<InternalError>("cannot wrap PTX with {}: '{}'", what, where.substr(0, 80));
}

/// Takes up to `mark`, and drops that.
Text take_until(Text& text, char mark) {
  const std::size_t end = text.find(mark);
  if (end == Text::npos)
    unsupported(fmt::format("a missing '{}'", mark), text);
  return take(text, end + 1).substr(0, end);
}

/// The length of the string literal that `text` starts with, quotes included.
std::size_t literal_size(Text text) {
  for (std::size_t at = 1; at < text.size() && text[at] != '\n'; at += text[at] == '\\' ? 2 : 1)
    if (text[at] == '"')
      return at + 1;
  unsupported("an unterminated string", text);
}

std::string without_comments(Text text) {
  std::string result;
  while (result += take(text, text.find_first_of("\"/")), !text.empty()) {
    if (text.starts_with("//")) {
      take(text, text.find('\n'));
    } else if (text.starts_with("/*")) {
      take(text, std::min(text.find("*/", 2), text.size()) + 2);
      result += ' ';
    } else {
      result += take(text, text.front() == '"' ? literal_size(text) : 1);
    }
  }
  return result;
}

/// Takes the rest of a block whose opening brace has been taken, and drops the closing one.
Text take_block(Text& text) {
  int depth = 1;
  for (std::size_t at = 0; (at = text.find_first_of("{}\"", at)) != Text::npos; ++at) {
    if (text[at] == '"')
      at += literal_size(text.substr(at)) - 1;
    else if ((depth += text[at] == '{' ? 1 : -1) == 0)
      return take(text, at + 1).substr(0, at);
  }
  unsupported("an unclosed block", text);
}

/// The last word of a declaration, after which `each` has seen the others.
Text name_in(Text declaration, auto each) {
  for (;;) {
    const Text word = take_word(declaration);
    if (declaration.find_first_not_of(separators) == Text::npos)
      return word;
    each(word, declaration);
  }
}

void read_parameters(Text list, PtxModule& module) {
  while (skip_separators(list), !list.empty()) {
    Text declaration = take(list, list.find(','));
    take_word(declaration); // .param
    const Text type = take_word(declaration);
    // What a pointer promises about its target only helps the optimiser.
    const Text name = name_in(declaration, [](Text, Text) {});
    module.parameters.push_back({std::string(type), std::string(name)});
  }
}

void read_tuning(Text directives, PtxModule& module) {
  for (Text word; !(word = take_word(directives)).empty();) {
    int product = take_number(directives);
    while (skip_separators(directives), !directives.empty() && directives.front() != '.')
      if (__builtin_mul_overflow(product, take_number(directives), &product))
        unsupported("too large a number in this directive", word);
    if (word == ".reqntid" || word == ".maxntid")
      module.threads = product;
    else if (word == ".minnctapersm")
      module.min_blocks = product;
    else if (word == ".maxnreg")
      module.max_registers = product;
    else
      unsupported("this directive", word);
  }
}

void read_entry(Text& text, PtxModule& module) {
  if (!module.entry.empty())
    unsupported("a second kernel", text);
  Text name = take_until(text, '(');
  module.entry = take_word(name);
  read_parameters(take_until(text, ')'), module);
  read_tuning(take_until(text, '{'), module);
  module.body = take_block(text);
}

void read_extern(Text declaration, PtxModule& module) {
  if (Text rest = declaration; take_word(rest) == ".func") {
    module.declarations += fmt::format(".extern{};\n", declaration);
    return;
  }
  if (Text rest = declaration; take_word(rest) != ".shared" || module.shared)
    unsupported("this external variable", declaration);
  auto& shared = module.shared.emplace();
  Text name = name_in(declaration, [&](Text word, Text rest) {
    if (word == ".align")
      shared.alignment = take_number(rest);
  });
  shared.name = take_until(name, '[');
}

} // namespace

Text take_word(Text& text) {
  skip_separators(text);
  return take(text, text.find_first_of(separators));
}

int take_number(Text& text) {
  const Text word = take_word(text);
  if (const auto value = parse_number<int>(word))
    return *value;
  unsupported("this in place of a number", word);
}

Text take_line(Text& text) {
  const Text line = take(text, text.find('\n'));
  take(text, 1);
  return line;
}

PtxModule PtxModule::parse(Text ptx) {
  // NVRTC would take it for the end of the source.
  if (const std::size_t zero = ptx.find('\0'); zero != Text::npos)
    unsupported("a zero byte before", ptx.substr(zero + 1));
  const std::string plain = without_comments(ptx);
  Text text = plain;
  PtxModule module;
  for (Text word; !(word = take_word(text)).empty();) {
    if (word == ".visible" || word == ".weak")
      continue;
    if (word == ".version" || word == ".target" || word == ".address_size") {
      take_line(text);
    } else if (word == ".file") {
      const int number = take_number(text);
      skip_separators(text);
      if (!text.starts_with('"'))
        unsupported("a .file that has no name", text);
      module.files[number] = take(text, literal_size(text));
      take_line(text);
    } else if (word == ".section") {
      // Debugging data other than lines is dropped.
      take_until(text, '{');
      take_block(text);
    } else if (word == ".entry") {
      read_entry(text, module);
    } else if (word == ".extern") {
      read_extern(take_until(text, ';'), module);
    } else if (word == ".global" || word == ".const" || word == ".shared" || word == ".pragma") {
      module.declarations += fmt::format("{}{};\n", word, take_until(text, ';'));
    } else {
      unsupported(word == ".func" ? "a function that was not inlined" : "this outside its kernel",
                  Text(word.begin(), text.end()));
    }
  }
  if (module.entry.empty())
    unsupported("no kernel", ptx);
  return module;
}

} // namespace serra::jit
