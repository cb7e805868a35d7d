// Takes a one-kernel PTX module apart, as far as wrapping it needs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace serra::jit {

struct PtxModule {
  struct Parameter {
    std::string type; ///< Such as ".b32".
    std::string name;
  };
  struct DynamicShared {
    std::string name;
    int alignment = 1;
  };

  /// Throws InternalError, as the PTX is Serra's own, if it holds what cannot be wrapped.
  static PtxModule parse(std::string_view ptx);

  std::string entry;
  std::vector<Parameter> parameters;
  int threads = 0;       ///< From .reqntid or .maxntid; like the next two, 0 if not given.
  int min_blocks = 0;    ///< From .minnctapersm.
  int max_registers = 0; ///< From .maxnreg.
  std::optional<DynamicShared> shared;
  /// Variables and prototypes from outside the kernel, in a form that is valid inside it.
  std::string declarations;
  /// What lies between the kernel's braces, without comments.
  std::string body;
  /// The operand of each .file by its number, still quoted and escaped.
  std::map<int, std::string> files;
};

/// Removes the first word from `text` and returns it. Spaces and commas separate words.
std::string_view take_word(std::string_view& text);
/// The same for a word that must be a decimal number.
int take_number(std::string_view& text);
/// Removes the first line from `text`, and returns it without its newline.
std::string_view take_line(std::string_view& text);

} // namespace serra::jit
