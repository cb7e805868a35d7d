// State kept for each device.
#pragma once

#include "serra/runtime/device.h"

#include <array>

namespace serra {

/// How many GPUs of one kind a process can address.
inline constexpr int max_devices = 64;

template <class T>
class PerDevice {
public:
  T& operator[](Device device) {
    return values_[device.is_cpu()                     ? 0
                   : device.kind() == DeviceKind::cuda ? 1 + device.index()
                                                       : 1 + max_devices + device.index()];
  }

private:
  std::array<T, 1 + 2 * max_devices> values_{};
};

} // namespace serra
