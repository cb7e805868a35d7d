#include "jit/lib/export/target.h"

#include "support/fail.h"
#include "support/gpus.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace serra::jit {
namespace {

constexpr auto targets = [] {
  std::array<ExportTarget, cpus.size() + gpus.size()> all;
  ExportTarget* next = all.data();
  for (const Cpu& cpu : cpus)
    *next++ = {cpu.name, &cpu};
  for (const Gpu& gpu : gpus)
    *next++ = {gpu.name, nullptr, gpu.capability, gpu.shared_kibibytes * std::int64_t{1024}};
  return all;
}();

/// The best that this host runs, or else the least of its architecture.
const ExportTarget& host_target() {
  const ExportTarget* best = nullptr;
  for (const ExportTarget& target : std::span(targets).first(cpus.size()))
    if (target.cpu->architecture == Cpu::host_architecture &&
        (!best || target.runs_on(Device::cpu())))
      best = &target;
  return *best;
}

} // namespace

std::span<const ExportTarget> ExportTarget::all() {
  return targets;
}

const ExportTarget& ExportTarget::named(std::string_view name) {
  if (name == "cpu")
    return host_target();
  std::vector<std::string_view> names{"cpu"};
  for (const ExportTarget& target : targets) {
    if (target.name == name || (target.is_gpu() && name == fmt::format("sm_{}", target.capability)))
      return target;
    names.push_back(target.name);
  }
  fail("there is no target '{}'; there are {}", name, fmt::join(names, ", "));
}

bool ExportTarget::runs_on(Device device) const {
  if (!is_gpu())
    return device.is_cpu() && cpu->architecture == Cpu::host_architecture &&
           cpu->level <= Cpu::host_level();
  return gpu_like(capability).is_specific() ? suits(device)
                                            : capability <= device.compute_capability();
}

bool ExportTarget::binary_runs_on(Device device) const {
  const int has = device.compute_capability();
  return capability == has || (runs_on(device) && capability / 10 == has / 10 &&
                               !gpu_like(capability).is_tegra && !gpu_like(has).is_tegra);
}

std::tuple<bool, bool, int> ExportTarget::merit_on(Device device) const {
  // Code that was compiled for more shared memory than the device has may not fit.
  return {suits(device) || std::cmp_less_equal(shared_limit, device.shared_memory_limit()),
          binary_runs_on(device), level() + capability};
}

bool ExportTarget::suits(Device device) const {
  return is_gpu() ? capability == device.compute_capability()
                  : this == &host_target() && runs_on(device);
}

std::string ExportTarget::cpu_features() const {
  std::vector<std::string_view> features;
  for (const Cpu& each : cpus)
    if (cpu && each.architecture == cpu->architecture && each.level <= cpu->level)
      features.push_back(each.added_features);
  return fmt::format("{}", fmt::join(features, ","));
}

Device ExportTarget::stand_in() const {
  if (!is_gpu())
    return Device::cpu();
  for (int index = 0; index < Device::count(DeviceKind::cuda); ++index)
    if (suits(Device::cuda(index)))
      return Device::cuda(index);
  // Launches differ only where the PTX does.
  return Device::sim(gpu_like(capability).ptx_target());
}

std::string describe_as_target(Device device) {
  if (device.is_cpu())
    return fmt::format("cpu ({}{})", host_target().runs_on(device) ? "" : "older than ",
                       host_target().name);
  return fmt::format("{} ({})", to_string(device), gpu_name(device.compute_capability()));
}

} // namespace serra::jit
