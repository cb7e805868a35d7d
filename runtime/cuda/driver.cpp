#include "runtime/cuda/driver.h"

#include "runtime/lib/file.h"

#include <atomic>
#include <cstdlib>
#include <pthread.h>
#include <variant>

namespace serra::cuda {
namespace {

std::atomic<bool> stopped = false;

void stop() {
  stopped = true;
}

} // namespace

Driver::Driver(DeviceKind kind) {
  const bool simulated = kind == DeviceKind::sim;
  const SharedLibrary library(simulated ? library_directory() / "libserra-simcuda.so"
                                        : "libcuda.so.1");
  SERRA_DRIVER_FUNCTIONS(SERRA_RESOLVE_FUNCTION)
  if (simulated) {
    SERRA_SIMULATOR_FUNCTIONS(SERRA_RESOLVE_FUNCTION)
  }

  SERRA_CUDA_CALL(*this, cuInit, 0);
  SERRA_CUDA_CALL(*this, cuDeviceGetCount, &device_count_);
  // Registered after the driver's own exit handlers, so that it runs before them.
  std::atexit(stop);
  pthread_atfork(nullptr, nullptr, stop);
}

const Driver& Driver::of(DeviceKind kind) {
  using Outcome = std::variant<Driver, std::string>;
  const auto load = [kind] {
    try {
      return new Outcome(Driver(kind));
    } catch (const DeviceError& error) {
      return new Outcome(error.what());
    }
  };
  const auto real = [&] {
    static const Outcome* outcome = load();
    return outcome;
  };
  const auto simulated = [&] {
    static const Outcome* outcome = load();
    return outcome;
  };
  const Outcome* outcome = kind == DeviceKind::sim ? simulated() : real();
  if (const auto* reason = std::get_if<std::string>(outcome))
    fail<DeviceError>("the {} is not available: {}",
                      kind == DeviceKind::sim ? "simulator" : "CUDA driver", *reason);
  return std::get<Driver>(*outcome);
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
  if (const char* fault = api_.serraSimLastFault ? api_.serraSimLastFault() : nullptr;
      fault && *fault)
    message += fmt::format(": {}", fault);
  throw DeviceError(message);
}

} // namespace serra::cuda
