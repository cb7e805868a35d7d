// Hands a stream's work to the driver, or to the graph that a GraphBuilder is making of it.
#pragma once

#include "runtime/cuda/context.h"
#include "serra/runtime/stream.h"

namespace serra::cuda {

CUresult queue_launch(const Context& context, const Stream& stream,
                      const CUDA_KERNEL_NODE_PARAMS& launch);

/// Sets `count` elements of `size` bytes, which is 1, 2 or 4.
void queue_fill(const Context& context, const Stream& stream, CUdeviceptr first, unsigned value,
                unsigned size, std::size_t count);

/// The driver's stream, for any other work. Throws if a graph is being built from the stream, as
/// the work would run once and be missing from every replay.
CUstream queue_of(const Stream& stream);

} // namespace serra::cuda
