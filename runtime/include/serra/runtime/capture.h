// Records a GPU stream's work as a CUDA graph, which replays it at the cost of one launch.
#pragma once

#include "serra/runtime/stream.h"

#include <functional>

namespace serra {

/// A replay repeats the captured kernels and copies with the same addresses, shapes and scalars,
/// and sees what the tensors hold by then. Copies share the graph.
class SERRA_API CapturedWork {
public:
  /// Calls `work`, and records what it queues on `stream` without running any of it. Other streams
  /// join in by waiting for an event of this one, which must then wait for them. `stream` is a
  /// GPU's, and not its default stream.
  ///
  /// `work` may compile and allocate, but not wait for the stream or read from it. The kernels and
  /// the other tensors that it uses must outlive the graph. Memory of `stream` that it allocates or
  /// drops stays valid for as long as the graph does.
  ///
  /// If `work` throws, the capture ends and the stream is usable again.
  static CapturedWork capture(const Stream& stream, const std::function<void()>& work);

  Device device() const;
  /// Queues a replay on any stream of the device. Replays of one graph never overlap.
  void launch(const Stream& stream) const;

private:
  friend class GraphBuilder;
  struct Impl;
  explicit CapturedWork(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<Impl> impl_;
};

} // namespace serra
