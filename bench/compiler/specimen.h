// An operator's main kernel on a few segments, with the tiles that the operator chose for it.
#pragma once

#include "bench/compiler/commands.h"
#include "bench/peers.h"
#include "jit/lib/recorded_launch.h"

namespace serra::cli {

class Specimen {
public:
  /// Compiles nothing.
  Specimen(Device device, const Benchmark& benchmark, const std::string& workload, DType dtype,
           int segments, Direction direction = Direction::forward);

  /// Has the peer of this family compile its kernel for the job, and gives what peer_compile.py
  /// says of it. Triton's has the same tiles, warps and stages.
  Json compile_peer(Peers& peers, std::string_view family) const;
  /// The fields that open its record.
  Json describe() const;
  std::string title() const;

  const Stream stream;
  const Job job;
  const Problem problem;
  Trial trial;
  /// The last of the operator's launches.
  jit::RecordedLaunch launch;
  /// Its last three arguments.
  std::vector<i64> tiles;
};

/// Runs the "ptx" of `kernel`, with its "shared_bytes", and waits for it.
void launch_triton(const Stream& stream, const std::string& entry, const Json& kernel, int threads,
                   jit::GridSize grid, std::vector<u64> words);

/// The simulated GPUs that were chosen.
std::vector<Device> simulated_gpus(const CompilerBenchOptions& options);

/// Those named in `chosen`, or all that are `offered`. Any other is an ArgumentError.
std::vector<std::string> choose(const std::vector<std::string>& chosen,
                                const std::vector<std::string>& offered, std::string_view what);

} // namespace serra::cli
