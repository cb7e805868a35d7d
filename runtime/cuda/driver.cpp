#include "runtime/cuda/driver.h"

#include "runtime/lib/file.h"

#include <atomic>
#include <cstdlib>
#include <optional>
#include <pthread.h>
#include <unistd.h>

namespace serra::cuda {
namespace {

/// The first that takes PTX 8.0, which has sm_90a.
constexpr int least_version = 12000;

std::atomic<bool> stopped = false;

void stop() {
  stopped = true;
}

} // namespace

struct Driver::Outcome {
  explicit Outcome(DeviceKind kind) {
    try {
      driver = Driver(kind, has_gpu);
    } catch (const DeviceError& error) {
      reason = error.what();
    }
  }

  std::optional<Driver> driver;
  std::string reason;
  bool has_gpu = false;
};

Driver::Driver(DeviceKind kind, bool& has_gpu) {
  const bool simulated = kind == DeviceKind::sim;
  // A container may be given the device and not the driver's library.
  has_gpu = access("/dev/nvidiactl", F_OK) == 0;
  const SharedLibrary library(simulated ? library_directory() / "libserra-simcuda.so"
                                        : "libcuda.so.1");
  SERRA_FIRST_FUNCTIONS(SERRA_RESOLVE_FUNCTION)
  const CUresult status = api_.cuInit(0);
  has_gpu = status != CUDA_ERROR_NO_DEVICE && status != CUDA_ERROR_STUB_LIBRARY;
  check(status, "cuInit");
  SERRA_CUDA_CALL(*this, cuDriverGetVersion, &version_);
  if (version_ < least_version)
    fail<DeviceError>("it is for CUDA {}.{}, and Serra needs {}.0 or later", version_ / 1000,
                      version_ % 1000 / 10, least_version / 1000);

  SERRA_DRIVER_FUNCTIONS(SERRA_RESOLVE_FUNCTION)
  if (simulated) {
    SERRA_SIMULATOR_FUNCTIONS(SERRA_RESOLVE_FUNCTION)
  }
  SERRA_CUDA_CALL(*this, cuDeviceGetCount, &device_count_);
  // Registered after the driver's own exit handlers, so that it runs before them.
  std::atexit(stop);
  pthread_atfork(nullptr, nullptr, stop);
}

const Driver::Outcome& Driver::load(DeviceKind kind) {
  if (kind == DeviceKind::sim) {
    static const Outcome& simulated = *new Outcome(kind);
    return simulated;
  }
  static const Outcome& real = *new Outcome(kind);
  return real;
}

const Driver& Driver::of(DeviceKind kind) {
  const Outcome& outcome = load(kind);
  if (!outcome.driver)
    fail<DeviceError>("the {} is not available: {}",
                      kind == DeviceKind::sim ? "simulator" : "CUDA driver", outcome.reason);
  return *outcome.driver;
}

std::string_view Driver::obstacle() {
  const Outcome& outcome = load(DeviceKind::cuda);
  return outcome.has_gpu ? outcome.reason : std::string_view();
}

const Driver& Driver::of(Device device) {
  const Driver& driver = of(device.kind());
  if (device.index() >= driver.device_count())
    fail<DeviceError>("there is no device {}: the driver has {}", to_string(device),
                      driver.device_count());
  return driver;
}

CUdevice Driver::handle(Device device) const {
  CUdevice result = 0;
  SERRA_CUDA_CALL(*this, cuDeviceGet, &result, device.index());
  return result;
}

int Driver::attribute(Device device, CUdevice_attribute attribute) const {
  int result = 0;
  SERRA_CUDA_CALL(*this, cuDeviceGetAttribute, &result, attribute, handle(device));
  return result;
}

bool Driver::running() {
  return !stopped;
}

void Driver::raise(CUresult status, std::string_view what) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  const bool known = api_.cuGetErrorName(status, &name) == CUDA_SUCCESS &&
                     api_.cuGetErrorString(status, &meaning) == CUDA_SUCCESS;
  std::string message =
      known ? fmt::format("{} failed with {} ({})", what, name, meaning)
            : fmt::format("{} failed with status {}", what, static_cast<int>(status));
  if (status == CUDA_ERROR_OUT_OF_MEMORY)
    throw OutOfMemory(message);
  if (is_fault(status))
    message += ", and the process must be restarted to use a GPU again";
  if (const char* fault = api_.serraSimLastFault ? api_.serraSimLastFault() : nullptr;
      fault && *fault)
    message += fmt::format(": {}", fault);
  throw DeviceError(message);
}

bool is_fault(CUresult status) {
  switch (status) {
  case CUDA_ERROR_ILLEGAL_ADDRESS:
  case CUDA_ERROR_LAUNCH_TIMEOUT:
  case CUDA_ERROR_ASSERT:
  case CUDA_ERROR_HARDWARE_STACK_ERROR:
  case CUDA_ERROR_ILLEGAL_INSTRUCTION:
  case CUDA_ERROR_MISALIGNED_ADDRESS:
  case CUDA_ERROR_INVALID_ADDRESS_SPACE:
  case CUDA_ERROR_INVALID_PC:
  case CUDA_ERROR_LAUNCH_FAILED:
    return true;
  default:
    return false;
  }
}

} // namespace serra::cuda
