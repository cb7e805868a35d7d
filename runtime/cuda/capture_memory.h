// The memory of a capture that is under way.
//
// The driver would turn an allocation into a node of the graph, valid only while that runs, and
// refuses to capture the free of any other memory. So these happen outside the capture instead.
#pragma once

#include "serra/runtime/stream.h"

#include <mutex>
#include <vector>

namespace serra::cuda {

class CaptureMemory {
public:
  /// Null unless CapturedWork is capturing the stream. Costs one load while nothing is captured.
  static std::shared_ptr<CaptureMemory> of(const Stream& stream);
  static std::shared_ptr<CaptureMemory> open(const Stream& stream);
  void close();

  explicit CaptureMemory(const Stream& stream)
      : captured_(stream), side_(Stream::create(stream.device())) {}

  /// Where to allocate meanwhile.
  const Stream& side() const { return side_; }
  /// Holds on to something that the graph may use.
  void keep(std::shared_ptr<const void> owner);
  bool empty() const { return kept_.empty(); }

private:
  Stream captured_;
  Stream side_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const void>> kept_;
};

} // namespace serra::cuda
