// What is benchmarked: an operator's inputs on a workload, its useful work, and a reference.
#pragma once

#include "serra/runtime/safetensors.h"
#include "tools/serra/bench/workload.h"

#include <span>

namespace serra::cli {

struct Problem {
  /// A case on the host, as `serra run` reads it.
  TensorFile file;
  /// FLOP, or if the benchmark is bound by memory, the bytes of each input and output once.
  double work = 0;
};

struct Benchmark {
  std::string_view name;
  bool memory_bound;
  const std::vector<std::string>& (*workloads)();
  Problem (*make)(const Workload& workload, DType dtype, bool allow_tf32);
  /// One row of the output, computed in float64.
  std::vector<double> (*reference)(const Workload& workload, const TensorFile& file,
                                   std::int64_t row);
};

std::span<const Benchmark> benchmarks();

/// The rows that are checked, since a whole reference would take far longer than the benchmark:
/// the ends of the output and of its longest segment, and a seeded sample of the rest.
std::vector<std::int64_t> rows_to_check(const Workload& workload);

} // namespace serra::cli
