#include "serra/runtime/device.h"

#include "runtime/cuda/error_word.h"
#include "runtime/cuda/pool_allocator.h"
#include "runtime/lib/per_device.h"
#include "support/gpus.h"
#include "support/parse.h"

#include <cstdio>
#include <fstream>

namespace serra {
namespace {

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);)
    if (const auto colon = line.find(": "); line.starts_with("model name") && colon != line.npos)
      return line.substr(colon + 2);
  return "CPU";
}

Device choose_best() {
  std::string obstacle(cuda::Driver::obstacle());
  if (!obstacle.empty())
    obstacle = "the CUDA driver cannot be used: " + obstacle;
  for (int index = 0; index < Device::count(DeviceKind::cuda); ++index) {
    const Device gpu = Device::cuda(index);
    if (gpu.compute_capability() >= oldest_gpu.capability)
      return gpu;
    obstacle = fmt::format("{} ({}) is an sm_{}, and Serra needs {} or later", to_string(gpu),
                           gpu.name(), gpu.compute_capability(), oldest_gpu.name);
  }
  if (!obstacle.empty())
    std::fprintf(stderr, "serra: warning: running on the CPU, since %s\n", obstacle.c_str());
  return Device::cpu();
}

} // namespace

Device::Device(DeviceKind kind, int index) : kind_(kind), index_(index) {
  if (index < 0 || index >= max_devices)
    fail("a device index must be from 0 to {}, but is {}", max_devices - 1, index);
}

Device Device::cuda(int index) {
  return {DeviceKind::cuda, index};
}

Device Device::sim(int index) {
  return {DeviceKind::sim, index};
}

Device Device::sim(std::string_view arch) {
  if (arch == "sm_80")
    return sim(0);
  if (arch == "sm_90" || arch == "sm_90a")
    return sim(1);
  fail("the simulator has no architecture '{}'; it has sm_80 and sm_90a", arch);
}

Device Device::best() {
  static const Device chosen = choose_best();
  return chosen;
}

Device Device::parse(std::string_view text) {
  if (text == "cpu")
    return cpu();
  if (text.starts_with("sim:sm_"))
    return sim(text.substr(4));
  const std::size_t colon = text.find(':');
  const std::string_view kind = text.substr(0, colon);
  const auto index = parse_number<int>(colon == text.npos ? "0" : text.substr(colon + 1));
  if ((kind != "cuda" && kind != "sim") || !index)
    fail("'{}' is not a device; write cpu, cuda, cuda:1, sim or sim:sm_90a", text);
  return kind == "cuda" ? cuda(*index) : sim(*index);
}

int Device::count(DeviceKind kind) {
  if (kind == DeviceKind::cpu)
    return 1;
  try {
    return std::min(cuda::Driver::of(kind).device_count(), max_devices);
  } catch (const DeviceError&) {
    return 0;
  }
}

bool Device::available() const {
  return index() < count(kind());
}

std::string Device::name() const {
  if (is_cpu())
    return cpu_name();
  const cuda::Driver& driver = cuda::Driver::of(*this);
  std::array<char, 256> name{};
  SERRA_CUDA_CALL(driver, cuDeviceGetName, name.data(), name.size() - 1, driver.handle(*this));
  return name.data();
}

int Device::compute_capability() const {
  if (is_cpu())
    return 0;
  const cuda::Driver& driver = cuda::Driver::of(*this);
  return 10 * driver.attribute(*this, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         driver.attribute(*this, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

std::size_t Device::shared_memory_limit() const {
  if (is_cpu())
    return 0;
  return cuda::Driver::of(*this).attribute(*this,
                                           CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
}

int Device::multiprocessors() const {
  if (is_cpu())
    return cpu_threads();
  return cuda::Driver::of(*this).attribute(*this, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

void Device::synchronize() const {
  if (is_cpu())
    return;
  const cuda::Current current(*this);
  SERRA_CUDA_CALL(current, cuCtxSynchronize);
  cuda::throw_error(*this, cuda::ErrorWords().set());
}

void Device::reset() const {
  if (is_cpu())
    return;
  cuda::Context::of(*this).reset();
  cuda::PoolAllocator::of(*this)->free_all();
}

std::string to_string(Device device) {
  if (device.is_cpu())
    return "cpu";
  return fmt::format("{}:{}", device.kind() == DeviceKind::cuda ? "cuda" : "sim", device.index());
}

} // namespace serra
