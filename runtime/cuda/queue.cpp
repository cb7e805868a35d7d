#include "runtime/cuda/queue.h"

#include "runtime/cuda/open_capture.h"

namespace serra::cuda {
namespace {

std::shared_ptr<OpenCapture> builder_of(const Stream& stream) {
  std::shared_ptr<OpenCapture> capture = OpenCapture::of(stream);
  return capture && capture->built ? capture : nullptr;
}

/// Each node follows the one before, as work on a stream does.
CUresult append(OpenCapture& builder, auto add_node, auto... parameters) {
  CUgraphNode before = builder.last_node;
  return add_node(&builder.last_node, builder.built, before ? &before : nullptr, before ? 1 : 0,
                  parameters...);
}

} // namespace

CUresult queue_launch(const Context& context, const Stream& stream,
                      const CUDA_KERNEL_NODE_PARAMS& launch) {
  if (const auto builder = builder_of(stream)) [[unlikely]]
    return append(*builder, context.api().cuGraphAddKernelNode, &launch);
  return context.api().cuLaunchKernel(
      launch.func, launch.gridDimX, launch.gridDimY, launch.gridDimZ, launch.blockDimX,
      launch.blockDimY, launch.blockDimZ, launch.sharedMemBytes,
      static_cast<CUstream>(stream.native()), launch.kernelParams, launch.extra);
}

void queue_fill(const Context& context, const Stream& stream, CUdeviceptr first, unsigned value,
                unsigned size, std::size_t count) {
  auto* queue = static_cast<CUstream>(stream.native());
  if (const auto builder = builder_of(stream)) {
    const CUDA_MEMSET_NODE_PARAMS fill{
        .dst = first, .value = value, .elementSize = size, .width = count, .height = 1};
    context.check(append(*builder, context.api().cuGraphAddMemsetNode, &fill, context.handle()),
                  "cuGraphAddMemsetNode");
  } else if (size == 1) {
    SERRA_CUDA_CALL(context, cuMemsetD8Async, first, value, count, queue);
  } else if (size == 2) {
    SERRA_CUDA_CALL(context, cuMemsetD16Async, first, value, count, queue);
  } else {
    SERRA_CUDA_CALL(context, cuMemsetD32Async, first, value, count, queue);
  }
}

CUstream queue_of(const Stream& stream) {
  if (builder_of(stream))
    fail<DeviceError>("{}: a graph that is being built takes only launches and fills",
                      to_string(stream.device()));
  return static_cast<CUstream>(stream.native());
}

} // namespace serra::cuda
