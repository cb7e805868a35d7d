// An object file, linked into this process by ORC.
#pragma once

#include "runtime/cpu/launch.h"

#include <string>

namespace llvm::orc {
class JITDylib;
} // namespace llvm::orc

namespace serra::jit {

class HostCode {
public:
  HostCode(const std::string& object, const std::string& entry);
  HostCode(const HostCode&) = delete;
  HostCode& operator=(const HostCode&) = delete;
  ~HostCode();

  cpu::Entry entry() const { return entry_; }

private:
  llvm::orc::JITDylib* library_;
  cpu::Entry entry_;
};

} // namespace serra::jit
