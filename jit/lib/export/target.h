// The kinds of device that an export can hold code for.
#pragma once

#include "serra/runtime/device.h"
#include "support/cpus.h"

#include <span>
#include <tuple>

namespace serra::jit {

struct ExportTarget {
  /// The later of two CPU targets of one architecture is the faster.
  static std::span<const ExportTarget> all();
  /// By its name, or "cpu" for the best that this host runs. Throws ArgumentError.
  static const ExportTarget& named(std::string_view name);

  bool is_gpu() const { return capability != 0; }
  int level() const { return cpu ? cpu->level : 0; }
  /// A CPU runs its own level and those below. A GPU runs its own architecture, and earlier ones
  /// whose code has no instructions that are theirs alone.
  bool runs_on(Device device) const;
  /// Whether its cubins run there. Elsewhere the driver compiles its PTX.
  bool binary_runs_on(Device device) const;
  /// Of the targets that run on a device, the greatest is the one to use.
  std::tuple<bool, bool, int> merit_on(Device device) const;
  /// Whether the JIT could do no better there.
  bool suits(Device device) const;
  /// As LLVM names them; empty for a GPU.
  std::string cpu_features() const;
  /// A device on which operators plan as they would on this target: a real one if there is any,
  /// since tuning records are of real ones.
  Device stand_in() const;

  std::string_view name;
  /// Null for a GPU.
  const Cpu* cpu = nullptr;
  int capability = 0;
  std::int64_t shared_limit = 0;
};

/// "cpu (x86-64-v3)" or "cuda:0 (sm_86)".
std::string describe_as_target(Device device);

} // namespace serra::jit
