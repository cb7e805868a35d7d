// Makes CUDA graphs of Serra's own launches, node by node.
//
// While the driver captures a stream, a wait for the device fails in every thread of the process,
// whichever library makes it, and ruins the capture. So a graph that the user did not ask for must
// not come from a capture.
#pragma once

#include "runtime/lib/test_api.h"
#include "serra/runtime/capture.h"

namespace serra {

/// For one thread at a time.
class SERRA_TEST_API GraphBuilder {
public:
  explicit GraphBuilder(Device gpu) : stream_(Stream::create(gpu)) {}

  /// As CapturedWork::capture, on a stream that `work` is given. That takes launches, fills and
  /// allocations; a copy, an event or a wait is a DeviceError.
  CapturedWork build(const std::function<void(const Stream&)>& work) const;

private:
  Stream stream_;
};

} // namespace serra
