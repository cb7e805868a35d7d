// Queues the steps of a plan, for given memory and given values of the dimensions.
#pragma once

#include "graph/lib/plan/plan.h"

#include <deque>

namespace serra::graph {

/// `base` gives a tensor at the start of an array's storage.
void invoke(const OperatorCall& call, const Stream& stream, const Ranges& run,
            const std::function<Tensor(const Array&)>& base);

/// `arguments` has the pointers, and room for the dimensions.
void invoke(const Launch& launch, const Stream& stream, const Ranges& run,
            std::vector<LaunchArgument>& arguments);

/// All that can be is worked out once, so that a run only fills in its dimensions and launches.
class Executor {
public:
  /// The plan must outlive it.
  Executor(const Plan& plan, Buffer arena);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  void queue(const Stream& stream);

  /// The caller sets these before each run. The tensors are row-major, and aligned to 16 bytes.
  Ranges run;
  std::vector<Tensor> inputs, outputs;

private:
  const Tensor& external(const Storage& storage) const;
  Tensor locate(int storage, DType dtype, i64 byte_offset) const;
  void queue(const Stream& stream, const Step& step, std::size_t& next);

  const Plan& plan_;
  Buffer arena_;
  std::deque<Tensor> addresses_;
  /// For every launch of every choice, in order.
  std::vector<std::vector<LaunchArgument>> arguments_;
};

} // namespace serra::graph
