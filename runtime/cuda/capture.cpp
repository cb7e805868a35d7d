#include "serra/runtime/capture.h"

#include "runtime/cuda/error_word.h"
#include "runtime/cuda/open_capture.h"
#include "runtime/cuda/queue.h"
#include "runtime/lib/graph_builder.h"

namespace serra {

struct CapturedWork::Impl {
  explicit Impl(const cuda::Context& context) : context(context), epoch(context.epoch()) {}
  ~Impl() {
    context.release(epoch, [&](const cuda::Driver::Api& api) {
      if (finished) {
        api.cuEventSynchronize(finished);
        api.cuEventDestroy(finished);
      }
      if (executable)
        api.cuGraphExecDestroy(executable);
      if (graph)
        api.cuGraphDestroy(graph);
    });
  }

  /// The last step, once `graph` has all the work of `stream`.
  void instantiate(const Stream& stream) {
    words = cuda::words_of(stream);
    SERRA_CUDA_CALL(context, cuGraphInstantiate, &executable, graph,
                    CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    if (capture->has_memory()) {
      capture->side().synchronize();
      SERRA_CUDA_CALL(context, cuEventCreate, &finished, CU_EVENT_DISABLE_TIMING);
    }
  }

  const cuda::Context& context;
  std::uint64_t epoch;
  /// Owns the graph's memory.
  std::shared_ptr<cuda::OpenCapture> capture;
  cuda::ErrorWords words;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  /// Follows the last replay, if there is memory that must wait for it.
  CUevent finished = nullptr;
  /// The driver does not guard a graph against two threads.
  std::mutex launching;
};

CapturedWork CapturedWork::capture(const Stream& stream, const std::function<void()>& work) {
  if (!stream.native())
    fail("only a GPU's stream can be captured, and not its default one; use Stream::create");
  if (stream.is_capturing())
    fail("the stream is being captured already");
  const cuda::Current current(stream.device());
  auto* queue = static_cast<CUstream>(stream.native());
  auto impl = std::make_shared<Impl>(current.context());

  impl->capture = cuda::OpenCapture::open(stream, nullptr);
  const auto end = [&] {
    const CUresult status = current.api().cuStreamEndCapture(queue, &impl->graph);
    impl->capture->close();
    return status;
  };
  try {
    // The other modes forbid allocating on the side, and restrict threads that have no part in it.
    SERRA_CUDA_CALL(current, cuStreamBeginCapture, queue, CU_STREAM_CAPTURE_MODE_RELAXED);
    work();
  } catch (...) {
    end();
    throw;
  }
  current.check(end(), "capturing a stream");
  impl->instantiate(stream);
  return CapturedWork(std::move(impl));
}

CapturedWork GraphBuilder::build(const std::function<void(const Stream&)>& work) const {
  const cuda::Current current(stream_.device());
  auto impl = std::make_shared<CapturedWork::Impl>(current.context());
  SERRA_CUDA_CALL(current, cuGraphCreate, &impl->graph, 0);
  impl->capture = cuda::OpenCapture::open(stream_, impl->graph);
  try {
    work(stream_);
  } catch (...) {
    impl->capture->close();
    throw;
  }
  impl->capture->close();
  impl->instantiate(stream_);
  return CapturedWork(std::move(impl));
}

Device CapturedWork::device() const {
  return impl_->context.device();
}

void CapturedWork::launch(const Stream& stream) const {
  if (stream.device() != device())
    fail("the work was captured on {}, but the stream belongs to {}", to_string(device()),
         to_string(stream.device()));
  if (impl_->epoch != impl_->context.epoch())
    fail<DeviceError>("{} has been reset since the work was captured", to_string(device()));
  const cuda::Current current(impl_->context);
  CUstream queue = cuda::queue_of(stream);
  const std::lock_guard lock(impl_->launching);
  SERRA_CUDA_CALL(current, cuGraphLaunch, impl_->executable, queue);
  cuda::follow(stream, impl_->words);
  if (impl_->finished)
    SERRA_CUDA_CALL(current, cuEventRecord, impl_->finished, queue);
}

} // namespace serra
