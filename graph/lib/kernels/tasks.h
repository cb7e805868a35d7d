// What a graph's ops ask of generated kernels, once their tensors have places in memory.
#pragma once

#include "graph/lib/core/formula.h"
#include "graph/lib/kernels/writer.h"
#include "serra/jit/autotune.h"

namespace serra::graph {

/// Each output is a result of the formula. The inputs broadcast to the outputs' shape.
struct MapTask {
  Formula formula;
  std::vector<Array> inputs, outputs;
};

/// `out = epilogue(a · b, extras...)` for a [..., M, K] and b [..., K, N], all broadcasting.
struct GemmTask {
  Array a, b, out;
  std::vector<Array> extras;
  Formula epilogue;
  bool allow_tf32;
};

/// Work on each line of `x` along one axis. A reduction's output has size 1 there.
struct LineTask {
  enum class Kind : std::uint8_t { sum, mean, max, min, softmax, layer_norm };

  Kind kind;
  Array x, out;
  int axis;
  std::optional<Array> gamma = {}, beta = {};
  double eps = 0;
  Formula epilogue = {};
};

struct GroupNormTask {
  Array x, out;
  std::optional<Array> gamma, beta;
  i64 groups;
  double eps;
  Formula epilogue;
};

/// Copies between `pieces` and the windows of `whole` that start at `starts` along one axis.
struct PiecesTask {
  enum class Direction : std::uint8_t { concat, split };

  Direction direction;
  Array whole;
  std::vector<Array> pieces;
  Sizes starts;
  int axis;
  Formula epilogue = {};
};

/// Whether each row is among the first `max_length` of some segment.
struct MaskTask {
  Array offsets, out;
  i64 max_length;
};

/// One way to do a task.
struct Candidate {
  /// Tells it from the others.
  TileConfig config;
  std::string name;
  std::vector<Launch> launches;
  i64 workspace_bytes = 0;
};

/// A task that there are several ways to do.
struct Tunable {
  /// Tells apart all tasks that might be tuned differently at one key.
  std::string identity;
  /// What its keys and conditions are over.
  std::vector<std::pair<std::string, Size>> terms;
  std::vector<Array> inputs;
  Array output;
  /// The ways that suit one value of each dimension, with the default first. Each is right for all
  /// values. Their temporaries go in the given storage.
  std::function<std::vector<Candidate>(KernelWriter&, const Ranges& at, int workspace)> candidates;
};

Launch generate(KernelWriter& writer, MapTask task);
Launch generate(KernelWriter& writer, const LineTask& task);
Launch generate(KernelWriter& writer, const PiecesTask& task);
Launch generate(KernelWriter& writer, const MaskTask& task);
Tunable tunable(const GemmTask& task);
Tunable tunable(const GroupNormTask& task);

} // namespace serra::graph
