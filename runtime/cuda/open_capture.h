// A capture that is under way, and its memory.
//
// The driver would turn an allocation into a node of the graph, valid only while that runs, and
// refuses to capture the free of any other memory. So these happen outside the capture instead.
#pragma once

#include "runtime/cuda/driver.h"
#include "serra/runtime/stream.h"

#include <mutex>
#include <vector>

namespace serra::cuda {

class OpenCapture {
public:
  /// Null unless a CapturedWork is being made from the stream. Costs one load while none is.
  static std::shared_ptr<OpenCapture> of(const Stream& stream);
  static std::shared_ptr<OpenCapture> open(const Stream& stream, CUgraph built);
  void close();

  OpenCapture(const Stream& stream, CUgraph built)
      : built(built), captured_(stream), side_(Stream::create(stream.device())) {}

  /// Where to allocate meanwhile.
  const Stream& side() const { return side_; }
  /// Holds on to something that the graph may use.
  void keep(std::shared_ptr<const void> owner);
  bool has_memory() const { return !kept_.empty(); }

  /// The graph to which Serra adds the nodes itself, or null if the driver captures them.
  CUgraph built;
  CUgraphNode last_node = nullptr;

private:
  Stream captured_;
  Stream side_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const void>> kept_;
};

} // namespace serra::cuda
