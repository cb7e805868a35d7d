// A compiled graph, and the contexts that run it.
#pragma once

#include "serra/graph/size.h"
#include "serra/runtime/tensor.h"

#include <map>
#include <memory>

namespace serra::graph {

using NamedTensors = std::map<std::string, Tensor>;

struct Plan;

/// An input or an output of a model.
struct TensorSpec {
  std::string name;
  DType dtype;
  Sizes shape;
};

/// Which of an op's kernels runs for some of its sizes.
struct ExecutionItem {
  /// The op, and the user's line that made it.
  std::string op;
  /// The sizes that it was chosen at, and those that it runs for: "M == 8 && N == 64 && K == 32",
  /// and "M >= 1 && M <= 8 && N == 64 && K == 32".
  std::string key, condition;
  std::string algorithm;
  i64 workspace_bytes = 0;
  /// False if the algorithm is the default only because the autotuner has no record of the key.
  bool tuned = false;
};

/// What compiling a graph did.
struct Report {
  /// Kernels for each run, counting an operator of the registry as one.
  int launches = 0;
  /// How often each rewrite pattern that was tried applied.
  std::map<std::string, i64> rewrites;
  std::vector<ExecutionItem> items;
};

/// Its kernels and its weights, on one device. It never changes, and copies share
/// it, so any number of threads may run it at once, each with a Context.
class SERRA_API Model {
public:
  /// Made by `compile` and `load_model`.
  explicit Model(std::shared_ptr<const Plan> plan) : plan_(std::move(plan)) {}

  Device device() const;
  const std::vector<Dimension>& dimensions() const;
  std::vector<TensorSpec> inputs() const;
  std::vector<TensorSpec> outputs() const;
  /// All the device memory that a context needs, whatever the dimensions of its runs.
  std::size_t arena_bytes() const;
  const Report& report() const;

private:
  friend class Context;
  std::shared_ptr<const Plan> plan_;
};

/// Runs a model on one stream, for one thread at a time. A run compiles nothing, and on a GPU does
/// not wait.
///
/// Every input must be given, on the model's device, with dimensions that agree and are within
/// their ranges. Otherwise a run throws ArgumentError, and writes nothing. A tensor that is not
/// row-major or starts at no multiple of 16 bytes costs an allocation and a copy.
class SERRA_API Context {
public:
  /// With an arena of its own.
  Context(const Model& model, const Stream& stream);
  /// With the caller's: at least `arena_bytes`, aligned to 16, and used by nothing else during a
  /// run. It need not keep its contents between runs.
  Context(const Model& model, const Stream& stream, const Buffer& arena);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// New tensors for the outputs of a run on these inputs.
  NamedTensors allocate_outputs(const NamedTensors& inputs);
  /// Allocates nothing. The outputs may overlap nothing. On a GPU, the second run with the
  /// same shapes and addresses is recorded as a CUDA graph, which later ones replay.
  void run_into(const NamedTensors& outputs, const NamedTensors& inputs);
  NamedTensors run(const NamedTensors& inputs);

  /// Also checks the elements of jagged inputs' offsets, which on a GPU means waiting. A run checks
  /// them too, but a GPU's error then comes with the next synchronisation.
  void validate(const NamedTensors& inputs);

  /// How many runs were one launch of a CUDA graph.
  i64 replays() const;

private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

} // namespace serra::graph
