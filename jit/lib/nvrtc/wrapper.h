// Dresses a PTX kernel as CUDA C++, the only language that NVRTC takes.
//
// The body becomes one `asm volatile` in a function of the kernel's name and parameters. That asm
// has no operands, because the body's registers shadow the ones NVRTC would substitute. It names
// its parameters and shared memory by symbol instead, which NVRTC spells as LLVM does.
#pragma once

#include "jit/lib/nvrtc/ptx_module.h"

namespace serra::jit {

struct Wrapper {
  explicit Wrapper(const PtxModule& module);

  /// Puts the original file names back into the PTX that NVRTC made of `source`.
  std::string restore_file_names(std::string_view ptx) const;

  std::string source;

private:
  /// The original operand of each .file, in NVRTC's order.
  std::vector<std::string> files_;
};

} // namespace serra::jit
