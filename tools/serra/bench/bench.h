// serra bench: checks and times operators.
#pragma once

#include "tools/serra/commands.h"

namespace serra::cli {

struct BenchOptions {
  Device device;
  /// An empty list means all.
  std::vector<std::string> operators;
  std::vector<std::string> workloads;
  std::vector<DType> dtypes;
  bool small = false;
  int rounds = 7;
  /// The interpreter that runs the peers; empty for no peers.
  std::string python;
  bool json = false;
};

ExitStatus bench(const BenchOptions& options);

} // namespace serra::cli
