#include "graph/lib/run/replay.h"

#include <algorithm>

namespace serra::graph {

void Replayer::queue(Executor& executor, const Plan& plan, const Stream& stream) {
  if (plan.device.is_cpu() || plan.steps.empty() || stream.is_capturing())
    return executor.queue(stream);

  key_.clear();
  for (int position = 0; position < std::ssize(plan.dimensions); ++position)
    key_.push_back(executor.run[position].high);
  for (const auto* tensors : {&executor.inputs, &executor.outputs})
    for (const Tensor& tensor : *tensors)
      key_.push_back(reinterpret_cast<std::intptr_t>(tensor.data()));

  auto* found = std::ranges::find(recent_, key_, &Recent::key);
  const bool recurs = found != recent_.end();
  found = recurs ? found : &recent_.back();
  std::rotate(recent_.begin(), found, found + 1);
  Recent& latest = recent_.front();
  if (!recurs) {
    latest.key = key_;
    latest.work.reset();
    return executor.queue(stream);
  }
  if (!latest.work) {
    if (!builder_)
      builder_.emplace(plan.device);
    latest.work = builder_->build([&](const Stream& recorded) { executor.queue(recorded); });
  }
  latest.work->launch(stream);
  ++replays_;
}

} // namespace serra::graph
