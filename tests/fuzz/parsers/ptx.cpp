// The simulator's lexer, parser and assembler. Nothing is run.

#include "runtime/sim/error.h"
#include "runtime/sim/isa/assemble.h"
#include "tests/fuzz/parsers/target.h"

#include <sstream>

namespace serra::fuzz {

bool accepts(std::string_view bytes) try {
  const sim::ptx::Module module = sim::ptx::parse(bytes);
  sim::Globals globals;
  for (const sim::ptx::Variable& variable : module.variables)
    globals.emplace(&variable, 1 << 20);
  for (const sim::ptx::Function& kernel : module.functions)
    if (kernel.entry && kernel.body)
      expect(!sim::assemble(module, kernel, globals).ops.empty(), "a kernel ends with an exit");
  return true;
} catch (const sim::Error&) {
  return false;
}

/// The calibration kernels; and as small inputs are far quicker, each of their instructions alone.
std::vector<std::string> seeds() {
  std::vector<std::string> all = fixtures("runtime/sim/calibration", ".ptx");
  std::map<std::string, std::string> by_form;
  for (const std::string& file : all) {
    std::istringstream lines(file);
    for (std::string line, form; std::getline(lines, line);) {
      if (!(std::istringstream(line) >> form) || !std::islower(form[0]) || by_form.contains(form))
        continue;
      const std::string kernel =
          ".version 8.7 .target sm_90a .address_size 64 .entry k() { .reg .pred %p<999>; "
          ".reg .b16 %rs<999>; .reg .b32 %r<9999>, %f<999>; .reg .b64 %rd<999>, %fd<999>;\n" +
          line + "\n}";
      if (accepts(kernel))
        by_form[form] = kernel;
    }
  }
  for (const auto& [form, kernel] : by_form)
    all.push_back(kernel);
  all.emplace_back(".version 8.0 .target sm_80 .address_size 64 .file 1 \"a\\101\" .func f() {}\n"
                   ".global .align 8 .u64 t[2] = {1, generic(t)+8}; .extern .shared .b8 s[];\n"
                   ".func (.param .b32 r) g(.param .b32 x) { call f; call f; ret; }\n"
                   ".entry k(.param .u64 p) .reqntid 32, 1 { .loc 1 2 3 .reg .b32 i;\n"
                   "{ .param .b32 a; call (a), g, (a); } mov.u32 i, s;\n"
                   "T: .branchtargets L, L; brx.idx i, T; L: /* end */ exit; }");
  return all;
}

} // namespace serra::fuzz
