// The options that several subcommands share.
#pragma once

#include "serra/runtime/device.h"
#include "serra/runtime/dtype.h"

#include <CLI/CLI.hpp>

namespace serra::cli {

inline const std::map<std::string, DType> float_types{
    {"f32", DType::f32}, {"f16", DType::f16}, {"bf16", DType::bf16}};

inline const auto at_least_one = CLI::Range(1, 1'000'000);

/// Ends the trace that `--trace` began, if it did. Only a whole one takes the place of its file.
void finish_trace(bool keep);

struct DeviceOptions {
  void add_arch(CLI::App& command);
  void add_all(CLI::App& command);
  /// Applies the options, and checks that the device is there.
  Device open() const;

  std::string name;
  std::string arch;
  int threads = 0;
  std::string tuning;
  std::string trace;
};

} // namespace serra::cli
