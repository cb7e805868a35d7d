// Whether code with a producer warpgroup may run on a GPU.
#pragma once

#include "jit/lib/settings.h"
#include "runtime/cuda/driver.h"

namespace serra::jit {

/// The first CUDA whose assemblers take PTX 8.6, which tensor maps are written in.
inline constexpr int tensor_maps_cuda = 12070;

/// Where there is a compiler: whether it makes such code under these settings.
inline constinit bool (*compiler_specializes)(const Settings&) = nullptr;

inline bool runs_specialized(Device device, const Settings& settings) {
  return settings.warp_specialization && cuda::Driver::of(device).version() >= tensor_maps_cuda;
}

/// Whether a kernel that qualifies will have a producer, be it compiled here or exported.
inline bool specializes(Device device, const Settings& settings) {
  return runs_specialized(device, settings) &&
         (!compiler_specializes || compiler_specializes(settings));
}

} // namespace serra::jit
