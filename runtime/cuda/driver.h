// The CUDA Driver API, from NVIDIA's driver or from the simulator.
#pragma once

#include "runtime/lib/shared_library.h"
#include "runtime/lib/test_api.h"
#include "runtime/sim/include/serra/sim/extensions.h"
#include "serra/runtime/device.h"

#include <cuda.h>

// cuda.h gives these names to versions that came with drivers 12.8 and 12.2. Every driver has the
// first versions, which do all that Serra needs.
#undef cuEventElapsedTime
#undef cuMemAdvise
extern "C" {
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);
CUresult cuMemAdvise(CUdeviceptr pointer, size_t bytes, CUmem_advise advice, CUdevice device);
}

// clang-format off
/// Any driver has these, so that one that is too old can be told from a machine with no GPU.
#define SERRA_FIRST_FUNCTIONS(X)                                                                   \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)
#define SERRA_DRIVER_FUNCTIONS(X)                                                                  \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute)                    \
  X(cuDeviceTotalMem)                                                                              \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxReset)              \
  X(cuCtxGetCurrent) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSynchronize)                    \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent)                 \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize)        \
  X(cuEventElapsedTime)                                                                            \
  X(cuMemPoolCreate) X(cuMemPoolSetAttribute) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync)         \
  X(cuMemFree) X(cuMemAllocManaged) X(cuMemAdvise) X(cuMemHostAlloc) X(cuMemFreeHost)              \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync)                                   \
  X(cuMemsetD8Async) X(cuMemsetD16Async) X(cuMemsetD32Async)                                       \
  X(cuModuleLoadDataEx) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute)             \
  X(cuStreamIsCapturing) X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiate)       \
  X(cuGraphCreate) X(cuGraphAddKernelNode) X(cuGraphAddMemsetNode)                                 \
  X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy)                                         \
  X(cuLaunchKernel)
#define SERRA_SIMULATOR_FUNCTIONS(X)                                                               \
  X(serraSimLastFault) X(serraSimProfile) X(serraSimResetProfile) X(serraSimLastLaunch)
// clang-format on

/// Calls a Driver API function through a Driver or a Context, and throws if it fails.
#define SERRA_CUDA_CALL(owner, function, ...)                                                      \
  (owner).check((owner).api().function(__VA_ARGS__), #function)

namespace serra::cuda {

class SERRA_TEST_API Driver {
public:
  struct Api {
    SERRA_FIRST_FUNCTIONS(SERRA_DECLARE_FUNCTION)
    SERRA_DRIVER_FUNCTIONS(SERRA_DECLARE_FUNCTION)
    // Null in a real driver.
    SERRA_SIMULATOR_FUNCTIONS(SERRA_DECLARE_FUNCTION)
  };

  /// Loads and initialises the driver on first use. Throws DeviceError if it cannot.
  static const Driver& of(DeviceKind kind);
  /// The driver, after checking that it has this device.
  static const Driver& of(Device device);
  /// Why NVIDIA's driver cannot be used. Empty if it can, or if the machine shows no GPU.
  static std::string_view obstacle();

  const Api& api() const { return api_; }
  /// Such as 12070 for CUDA 12.7.
  int version() const { return version_; }
  int device_count() const { return device_count_; }
  CUdevice handle(Device device) const;
  int attribute(Device device, CUdevice_attribute attribute) const;
  /// False at exit and in a forked child, when the driver must not be asked to free anything.
  static bool running();

  void check(CUresult status, const char* call) const {
    if (status != CUDA_SUCCESS) [[unlikely]]
      raise(status, call);
  }
  /// Throws OutOfMemory or DeviceError, saying that `what` failed and why.
  [[noreturn]] void raise(CUresult status, std::string_view what) const;

private:
  struct Outcome;
  static const Outcome& load(DeviceKind kind);
  /// Says in `has_gpu`, even if it throws, whether there is a sign of one.
  Driver(DeviceKind kind, bool& has_gpu);

  Api api_{};
  int version_ = 0;
  int device_count_ = 0;
};

/// Whether this is a kernel's fault, after which CUDA works again only in a new process.
bool is_fault(CUresult status);

inline CUdeviceptr device_pointer(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

} // namespace serra::cuda
