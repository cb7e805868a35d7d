// Checks a launch against the limits of its device and kernel, and queues it.

#include "runtime/sim/driver/state.h"

#include <cstring>

using namespace serra::sim;

namespace {

std::string text(Dim3 size) {
  return fmt::format("({}, {}, {})", size[0], size[1], size[2]);
}

void check_range(std::string_view what, Dim3 size, Dim3 limit) {
  for (size_t axis = 0; axis < 3; ++axis)
    if (size[axis] == 0 || size[axis] > limit[axis])
      fail(CUDA_ERROR_INVALID_VALUE, "the {} is {}, but must be from (1, 1, 1) to {}", what,
           text(size), text(limit));
}

void check_shape(const Function& function, const Launch& launch) {
  const Program& program = *function.program;
  check_range("grid", launch.grid, max_grid);
  check_range("block", launch.threads, max_block);
  const unsigned threads = launch.threads[0] * launch.threads[1] * launch.threads[2];
  const unsigned most = std::min(max_block_threads, program.max_threads.value_or(UINT32_MAX));
  if (threads > most)
    fail(CUDA_ERROR_INVALID_VALUE, "the block has {} threads, but {} allows {}", threads,
         program.name, most);
  if (program.required_threads && program.required_threads != launch.threads)
    fail(CUDA_ERROR_INVALID_VALUE, "the block is {}, but {} requires {}", text(launch.threads),
         program.name, text(*program.required_threads));
  if (std::cmp_greater(launch.dynamic_shared_bytes, function.max_dynamic_shared_bytes))
    fail(CUDA_ERROR_INVALID_VALUE,
         "the launch has {} bytes of dynamic shared memory, but {} has opted in to only {}",
         launch.dynamic_shared_bytes, program.name, function.max_dynamic_shared_bytes);
}

std::span<const std::byte> packed_parameters(void** extra) {
  const void* buffer = nullptr;
  const size_t* size = nullptr;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
      buffer = extra[1];
    else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
      size = static_cast<const size_t*>(extra[1]);
    else
      require(false, "an extra option is unknown");
  }
  return {&deref(static_cast<const std::byte*>(buffer)), deref(size)};
}

std::vector<std::byte> copy_parameters(const Program& program, void** pointers, void** extra) {
  require(!pointers || !extra, "the parameters are given both one by one and packed");
  std::vector<std::byte> bytes(program.parameter_bytes);
  if (bytes.empty())
    return bytes;
  if (extra) {
    const auto packed = packed_parameters(extra);
    if (packed.size() < bytes.size())
      fail(CUDA_ERROR_INVALID_VALUE, "{} has {} bytes of parameters, but {} are given",
           program.name, bytes.size(), packed.size());
    std::memcpy(bytes.data(), packed.data(), bytes.size());
    return bytes;
  }
  for (const auto [offset, size] : program.parameters) {
    std::memcpy(&bytes[offset], &deref(static_cast<const std::byte*>(deref(pointers))), size);
    ++pointers;
  }
  return bytes;
}

std::function<void()> checked_launch(State& s, const Function& function, Dim3 grid, Dim3 block,
                                     unsigned shared_bytes, void** parameters, void** extra) {
  Launch launch{function.program,
                grid,
                block,
                shared_bytes,
                copy_parameters(*function.program, parameters, extra),
                function.context->device,
                s.schedule};
  check_shape(function, launch);
  return [&s, launch = std::move(launch)] {
    const Outcome outcome = run(launch, s.memory);
    s.profile.add(*launch.program, outcome.counters);
    s.last_launch = outcome.totals;
  };
}

} // namespace

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void** parameters, void** extra) {
  return guarded([&](State& s) {
    Stream& stream = s.stream(stream_handle);
    const Function& function = *s.functions.at(handle);
    if (function.context != &stream.context() || function.context != &s.current())
      fail(CUDA_ERROR_INVALID_HANDLE, "{} was loaded in another context", function.program->name);
    stream.submit({checked_launch(s, function, {grid_x, grid_y, grid_z},
                                  {block_x, block_y, block_z}, shared_bytes, parameters, extra)});
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return guarded([&](State& s) {
    const CUDA_KERNEL_NODE_PARAMS& p = deref(parameters);
    CUgraphNode& added = deref(node);
    added = add_node(graph, dependencies, count,
                     checked_launch(s, *s.functions.at(p.func, CUDA_ERROR_INVALID_VALUE),
                                    {p.gridDimX, p.gridDimY, p.gridDimZ},
                                    {p.blockDimX, p.blockDimY, p.blockDimZ}, p.sharedMemBytes,
                                    p.kernelParams, p.extra));
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** extra) {
  const CUresult status = guarded([&](State&) {
    for (const CUlaunchAttribute& attribute :
         std::span(deref(config).attrs, deref(config).numAttrs))
      if (attribute.id != CU_LAUNCH_ATTRIBUTE_IGNORE &&
          attribute.id != CU_LAUNCH_ATTRIBUTE_PRIORITY)
        fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator does not have launch attribute {}",
             static_cast<int>(attribute.id));
  });
  if (status != CUDA_SUCCESS)
    return status;
  return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                        config->blockDimX, config->blockDimY, config->blockDimZ,
                        config->sharedMemBytes, config->hStream, parameters, extra);
}
