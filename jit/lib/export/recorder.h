// Receives what a thread readies while it is exporting.
#pragma once

#include "jit/lib/binding.h"
#include "serra/jit/autotune.h"

namespace serra::jit {

class Recorder {
public:
  virtual void add_variant(const Kernel& kernel, Device device, const Binding& binding,
                           const LaunchOptions& options,
                           std::span<const LaunchArgument> arguments) = 0;
  /// An autotuner chose this over its default. `subject` is its name and its key.
  virtual void add_choice(const std::string& subject, const TileConfig& choice) = 0;

protected:
  ~Recorder() = default;
};

} // namespace serra::jit
