// Turns a parsed kernel into a program that the machine can run.
#pragma once

#include "runtime/sim/machine/program.h"

namespace serra::sim {

/// The address of every `.global` and `.const` variable in a module.
using Globals = std::map<const ptx::Variable*, uint64_t>;

/// Throws Error at the first instruction, modifier or operand that is wrong or not supported.
Program assemble(const ptx::Module& module, const ptx::Function& kernel, const Globals& globals);

} // namespace serra::sim
