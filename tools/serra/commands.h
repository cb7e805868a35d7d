// The subcommands of `serra`. Each returns its exit status, and throws ArgumentError on bad input.
#pragma once

#include "serra/graph/compile.h"
#include "tools/serra/case.h"

namespace CLI { // NOLINT(readability-identifier-naming): the library's own name.
class App;
}

namespace serra::cli {

enum ExitStatus : int { success = 0, mismatch = 1, bad_input = 2, failure = 3 };

struct ModelOptions {
  /// Whether any says how to compile a model.
  bool compiles() const {
    return as_written || strategy || quantize != graph::Quantization::none || !padding_mask.empty();
  }
  graph::CompileOptions compiling() const {
    return {.optimize = !as_written,
            .strategy = strategy.value_or(graph::Strategy::max),
            .quantize = quantize,
            .padding_mask = padding_mask};
  }

  std::filesystem::path inputs, weights;
  bool as_written = false;
  std::optional<graph::Strategy> strategy;
  /// Each as NAME=MIN:MAX.
  std::vector<std::string> dimensions;
  graph::Quantization quantize = graph::Quantization::none;
  std::string padding_mask;
};

struct RunOptions {
  /// Its path is that of a model if it ends in .mlir or .onnx.
  CaseOptions input;
  ModelOptions model;
  Device device;
  std::filesystem::path output;
  std::filesystem::path dump;
  bool check = false;
  int repeat = 0;
  bool json = false;
};

ExitStatus run(const RunOptions& options);

struct ProfileOptions {
  CaseOptions input;
  Device device;
  bool json = false;
};

ExitStatus profile(const ProfileOptions& options);

struct ExportOptions {
  /// Cases, and models if they end in .mlir or .onnx.
  std::vector<std::filesystem::path> paths;
  /// All but its path applies to each case.
  CaseOptions cases;
  ModelOptions models;
  std::vector<std::string> targets;
  std::filesystem::path output;
  bool list = false;
};

ExitStatus run_export(const ExportOptions& options);

// These declare their own options, and run once the command line has been parsed.
void add_bench_commands(CLI::App& app);
void add_index_commands(CLI::App& app);
void add_cache_command(CLI::App& app);

} // namespace serra::cli
