#include "tests/support/devices.h"

#include "serra/jit/control.h"
#include "serra/runtime/error.h"

#include <cstdio>
#include <cstdlib>

namespace serra::test {
namespace {

constexpr int skip_status = 77;

void recover(Device device) {
  try {
    device.synchronize();
  } catch (const DeviceError&) {
    device.reset();
  }
}

} // namespace

void run_on(Device device, void (*body)(Device, const Stream&)) {
  if (device.kind() == DeviceKind::cuda && !device.available()) {
    std::puts("skipped: this machine has no CUDA GPU");
    std::exit(skip_status);
  }
  try {
    set_verify_passes(true);
    body(device, Stream::create(device));
    device.synchronize();
  } catch (...) {
    recover(device);
    throw;
  }
}

} // namespace serra::test
