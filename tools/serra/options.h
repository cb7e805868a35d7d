// The options that several subcommands share.
#pragma once

#include "tools/serra/commands.h"

#include <CLI/CLI.hpp>

namespace serra::cli {

inline const std::map<std::string, DType> float_types{
    {"f32", DType::f32}, {"f16", DType::f16}, {"bf16", DType::bf16}};

inline const auto at_least_one = CLI::Range(1, 1'000'000);

/// Has `run` called once all is parsed, if the command line names `command` and none of its
/// subcommands. Any status but success leaves `parse` as a CLI::RuntimeError. A process parses one
/// command line, so commands keep their options in statics.
void set_action(CLI::App& command, std::function<ExitStatus()> run);

/// An option whose text is one of the keys of `values`, which must outlive the command.
template <class T>
CLI::Option* add_named(CLI::App& command, const char* name, auto& chosen,
                       const std::map<std::string, T>& values, const char* help) {
  const auto take = [&](const std::string& key) { chosen = values.at(key); };
  return command.add_option_function<std::string>(name, take, help)->check(CLI::IsMember(values));
}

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
