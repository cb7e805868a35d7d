#include "runtime/sim/machine/program.h"

#include <fmt/core.h>

namespace serra::sim {

const std::string& Program::file_name(unsigned number) const {
  static const std::string none;
  const auto file = files.find(number);
  return file == files.end() ? none : file->second;
}

std::string Program::describe(uint32_t pc) const {
  const OpDetails& op = details[pc];
  if (op.location.line == 0)
    return fmt::format("`{}` at PTX line {}", op.form, op.location.ptx_line);
  const std::string& file = file_name(op.location.file);
  return fmt::format("`{}` at {}:{} (PTX line {})", op.form, file.empty() ? "<unknown file>" : file,
                     op.location.line, op.location.ptx_line);
}

} // namespace serra::sim
