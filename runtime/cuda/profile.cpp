#include "serra/runtime/profile.h"

#include "runtime/cuda/driver.h"

#include <span>

namespace serra {
namespace {

WorkCounts counts_of(const SerraSimCounters& counters) {
  return {counters.warpInstructions, counters.tensorCoreInstructions, counters.globalSectors,
          counters.minimumGlobalSectors, counters.bankConflicts};
}

} // namespace

std::vector<KernelProfile> simulator_profile() {
  std::size_t count = 0;
  const auto* kernels = cuda::Driver::of(DeviceKind::sim).api().serraSimProfile(&count);
  std::vector<KernelProfile> result;
  for (const SerraSimKernelProfile& kernel : std::span(kernels, count)) {
    result.push_back({kernel.name, kernel.launches, counts_of(kernel.total)});
    for (const auto& [file, line, counters] : std::span(kernel.lines, kernel.lineCount))
      result.back().lines.push_back({file, static_cast<int>(line), counts_of(counters)});
  }
  return result;
}

void reset_simulator_profile() {
  cuda::Driver::of(DeviceKind::sim).api().serraSimResetProfile();
}

} // namespace serra
