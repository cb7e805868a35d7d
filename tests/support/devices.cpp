#include "tests/support/devices.h"

#include "runtime/cpu/write_stream.h"
#include "serra/jit/control.h"
#include "serra/runtime/error.h"

#include <cstdio>
#include <cstdlib>

namespace serra::test {
namespace {

constexpr int skip_status = 77;

/// So that the tests' larger outputs take the path of those that outgrow a CPU's cache.
[[maybe_unused]] const bool streams_early = (cpu::set_least_streamed_bytes(2048), true);

bool has_faulted(Device device) try {
  device.synchronize();
  return false;
} catch (const DeviceError&) {
  return true;
}

} // namespace

void run_on(Device device, void (*body)(Device, const Stream&)) {
  if (device.kind() == DeviceKind::cuda && !device.available()) {
    std::puts("skipped: this machine has no CUDA GPU");
    std::exit(skip_status);
  }
  static bool faulted = false;
  if (faulted && !fault_is_expected())
    return run_case_in_new_process();
  try {
    set_verify_passes(true);
    body(device, Stream::create(device));
    if (!fault_is_expected())
      device.synchronize();
  } catch (...) {
    faulted = has_faulted(device);
    throw;
  }
}

} // namespace serra::test
