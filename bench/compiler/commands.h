// The benchmarks of the compiler and the launch path, none of which needs a GPU.
#pragma once

#include "tools/serra/commands.h"

namespace serra::cli {

struct CompilerBenchOptions {
  /// An empty list means the command's own choice.
  std::vector<std::string> architectures;
  std::vector<std::string> operators;
  std::vector<std::string> workloads;
  std::vector<std::string> directions;
  DType dtype = DType::bf16;
  /// How many of a workload's segments the simulator runs.
  int segments = 4;
  int rounds = 7;
  /// Whether estimates are set beside times on the first GPU.
  bool measure = false;
  /// The interpreter that runs Triton; empty for no peers.
  std::string python;
  bool json = false;
};

/// The time from source to machine code beside Triton's, and the time of a hit in the disk cache.
ExitStatus bench_compile(const CompilerBenchOptions& options);
/// The host's time for a warm launch.
ExitStatus bench_launch(const CompilerBenchOptions& options);
/// What GPU kernels do in the simulator and hold in their cubins, beside Triton's and FBGEMM's.
ExitStatus bench_counts(const CompilerBenchOptions& options);
/// The same for the kernels of examples/gallery.
ExitStatus bench_gallery(const CompilerBenchOptions& options);
/// The CPU's time for kernels in Triton's style, beside their view forms and plain loops.
ExitStatus bench_ports(const CompilerBenchOptions& options);
/// How long the GPU's workloads would take, by the model of time.
ExitStatus bench_estimate(const CompilerBenchOptions& options);

} // namespace serra::cli
