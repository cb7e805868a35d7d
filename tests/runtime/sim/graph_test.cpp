// Stream capture and graphs: what is recorded, and what is refused and with which code.

#include "tests/runtime/sim/harness.h"
#include "tests/support/catch.h"

#include <functional>
#include <thread>

namespace serra::test::sim {
namespace {

using Words = std::vector<uint32_t>;

struct Capturing {
  explicit Capturing(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL,
                     unsigned flags = CU_STREAM_NON_BLOCKING) {
    ok(cuStreamCreate(&stream, flags));
    ok(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    ok(cuEventCreate(&event, CU_EVENT_DEFAULT));
    ok(cuEventCreate(&earlier, CU_EVENT_DEFAULT));
    ok(cuEventRecord(earlier, other));
    ok(cuStreamBeginCapture(stream, mode));
  }

  CUresult end() { return cuStreamEndCapture(stream, &graph); }
  CUgraphExec instantiate(unsigned flags = 0) const {
    CUgraphExec executable = nullptr;
    ok(cuGraphInstantiate(&executable, graph, flags));
    return executable;
  }
  CUresult increment(CUstream on, CUdeviceptr word) const {
    return kernel.launch({1, {1, 1, 1}, 0, on}, word);
  }
  void order(CUstream first, CUstream second) const {
    ok(cuEventRecord(event, first));
    ok(cuStreamWaitEvent(second, event, 0));
  }
  static CUstreamCaptureStatus status(CUstream of) {
    CUstreamCaptureStatus result{};
    ok(cuStreamIsCapturing(of, &result));
    return result;
  }
  uint32_t count() const {
    ok(cuCtxSynchronize());
    return counter.read()[0];
  }

  Gpu gpu;
  Kernel kernel{module_with("red.global.add.u32 [%mine], 1;")};
  Array<uint32_t> counter{Words{0}};
  CUstream stream = nullptr, other = nullptr;
  CUevent event = nullptr, earlier = nullptr;
  CUgraph graph = nullptr;
};

TEST_CASE("captured work runs only when its graph is launched") {
  Capturing c;
  ok(c.increment(c.stream, c.counter.address));
  c.order(c.stream, c.other);
  CHECK(c.status(c.other) == CU_STREAM_CAPTURE_STATUS_ACTIVE);
  ok(c.increment(c.other, c.counter.address));
  c.order(c.other, c.stream);
  ok(c.end());
  CHECK(c.status(c.other) == CU_STREAM_CAPTURE_STATUS_NONE);
  CHECK(c.count() == 0);

  CUgraphExec executable = c.instantiate();
  ok(cuGraphDestroy(c.graph));
  ok(cuGraphLaunch(executable, c.stream));
  ok(cuGraphLaunch(executable, c.other));
  ok(cuGraphExecDestroy(executable));
  // The second launch follows the first, on whichever stream that was.
  ok(cuStreamSynchronize(c.other));
  CHECK(c.counter.read()[0] == 4);
}

TEST_CASE("a built graph follows its edges, and shows a missing one") {
  const Gpu gpu;
  const Kernel kernel(module_with("red.global.add.u32 [%mine], 1;"));
  Array<uint32_t> counter{Words{0}};
  CUcontext context = nullptr;
  ok(cuCtxGetCurrent(&context));
  for (const int edges : {1, 0}) {
    CUgraph graph = nullptr;
    CUgraphNode set = nullptr, add = nullptr;
    ok(cuGraphCreate(&graph, 0));
    CUDA_MEMSET_NODE_PARAMS fill{counter.address, 0, 7, 4, 1, 1};
    ok(cuGraphAddMemsetNode(&set, graph, nullptr, 0, &fill, context));
    CUdeviceptr address = counter.address;
    void* argument = &address;
    const CUDA_KERNEL_NODE_PARAMS launch{kernel.function, 1, 1, 1, 1, 1, 1, 0, &argument};
    ok(cuGraphAddKernelNode(&add, graph, &set, edges, &launch));
    // The node has copied it.
    address = 0;
    CUgraphExec executable = nullptr;
    ok(cuGraphInstantiate(&executable, graph, 0));
    // The executable does not see what the graph gains later.
    ok(cuGraphAddMemsetNode(&set, graph, &add, 1, &fill, context));
    ok(cuGraphLaunch(executable, nullptr));
    ok(cuCtxSynchronize());
    CHECK(counter.read()[0] == (edges ? 8 : 7));

    for (const std::array after : {std::array{add, add}, std::array{add, CUgraphNode()}})
      CHECK(cuGraphAddMemsetNode(&set, graph, after.data(), 2, &fill, context) ==
            CUDA_ERROR_INVALID_VALUE);
    fill.elementSize = 8;
    CHECK(cuGraphAddMemsetNode(&set, graph, nullptr, 0, &fill, context) ==
          CUDA_ERROR_INVALID_VALUE);
  }
}

TEST_CASE("a call that a capture forbids fails, and invalidates it") {
  const auto refused = [](CUresult expected, const std::function<CUresult(Capturing&)>& call) {
    Capturing c;
    CHECK(call(c) == expected);
    CHECK(c.status(c.stream) == CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    CHECK(c.increment(c.stream, c.counter.address) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK(c.end() == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK(c.graph == nullptr);
    ok(c.increment(c.stream, c.counter.address));
    CHECK(c.count() == 1);
  };
  constexpr CUresult unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  refused(unsupported, [](auto& c) { return cuStreamSynchronize(c.stream); });
  refused(unsupported, [](auto& c) { return cuStreamQuery(c.stream); });
  refused(unsupported, [](auto&) { return cuCtxSynchronize(); });
  refused(unsupported, [](auto& c) { return cuMemFree(c.counter.address); });
  refused(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
          [](auto& c) { return cuStreamWaitEvent(c.stream, c.earlier, 0); });
  refused(CUDA_ERROR_CAPTURED_EVENT, [](auto& c) {
    ok(cuEventRecord(c.event, c.stream));
    return cuEventQuery(c.event);
  });
  refused(CUDA_ERROR_STREAM_CAPTURE_MERGE, [](auto& c) {
    ok(cuStreamBeginCapture(c.other, CU_STREAM_CAPTURE_MODE_RELAXED));
    ok(cuEventRecord(c.event, c.other));
    const CUresult status = cuStreamWaitEvent(c.stream, c.event, 0);
    ok(cuStreamEndCapture(c.other, &c.graph));
    return status;
  });
}

TEST_CASE("a capture begins and ends in one stream and thread, with every fork joined") {
  Capturing c;
  CHECK(cuStreamBeginCapture(c.stream, CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_ERROR_ILLEGAL_STATE);
  CHECK(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL) ==
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK(cuStreamEndCapture(c.other, &c.graph) == CUDA_ERROR_ILLEGAL_STATE);
  CUresult elsewhere = CUDA_SUCCESS;
  std::thread([&] { elsewhere = c.end(); }).join();
  CHECK(elsewhere == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  c.order(c.stream, c.other);
  ok(c.increment(c.other, c.counter.address));
  CHECK(c.end() == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_CASE("the default stream is unusable while a blocking stream captures") {
  Capturing c(CU_STREAM_CAPTURE_MODE_RELAXED, CU_STREAM_DEFAULT);
  CUstreamCaptureStatus status{};
  CHECK(cuStreamIsCapturing(nullptr, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  CHECK(c.status(c.stream) == CU_STREAM_CAPTURE_STATUS_ACTIVE);
  CHECK(c.increment(nullptr, c.counter.address) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  CHECK(c.end() == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_CASE("the capture's mode decides which threads may make unsafe calls") {
  const auto allowed = [](CUstreamCaptureMode mode, bool same_thread) {
    Capturing c(mode);
    CUresult status = CUDA_SUCCESS;
    const auto wait = [&] { status = cuStreamSynchronize(c.other); };
    same_thread ? wait() : std::thread(wait).join();
    return status == CUDA_SUCCESS;
  };
  CHECK_FALSE(allowed(CU_STREAM_CAPTURE_MODE_GLOBAL, false));
  CHECK_FALSE(allowed(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, true));
  CHECK(allowed(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, false));
  CHECK(allowed(CU_STREAM_CAPTURE_MODE_RELAXED, true));
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  ok(cuThreadExchangeStreamCaptureMode(&mode));
  CHECK(allowed(CU_STREAM_CAPTURE_MODE_GLOBAL, true));
  ok(cuThreadExchangeStreamCaptureMode(&mode));
}

TEST_CASE("a graph's memory lives from its allocation node to a free") {
  Capturing c;
  CUdeviceptr kept = 0, temporary = 0;
  ok(cuMemAllocAsync(&kept, 4, c.stream));
  ok(cuMemAllocAsync(&temporary, 4, c.stream));
  ok(cuMemsetD32Async(temporary, 6, 1, c.stream));
  ok(cuMemcpyDtoDAsync(kept, temporary, 4, c.stream));
  ok(cuMemFreeAsync(temporary, c.stream));
  CHECK(cuMemFreeAsync(c.counter.address, c.stream) == CUDA_ERROR_INVALID_VALUE);
  ok(c.end());

  CUgraphExec executable = c.instantiate();
  ok(cuGraphLaunch(executable, c.stream));
  CHECK(cuGraphLaunch(executable, c.stream) == CUDA_ERROR_INVALID_VALUE);
  ok(cuMemFreeAsync(kept, c.stream));
  ok(cuGraphLaunch(executable, c.stream));
  ok(cuMemcpyDtoDAsync(c.counter.address, kept, 4, c.stream));
  CHECK(c.count() == 6);
  const Ending late = forked([&] {
    ok(c.increment(c.stream, temporary));
    return cuCtxSynchronize();
  });
  CHECK(late.status == CUDA_ERROR_ILLEGAL_ADDRESS);
}

} // namespace
} // namespace serra::test::sim
