// Where tensors live and kernels run: the CPU, a CUDA GPU, or the simulated GPU.
#pragma once

#include "serra/runtime/export.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace serra {

enum class DeviceKind : std::uint8_t { cpu, cuda, sim };

/// Names a device. Making one loads no driver, and the device need not exist.
class SERRA_API Device {
public:
  /// The CPU.
  constexpr Device() = default;

  static constexpr Device cpu() { return {}; }
  static Device cuda(int index = 0);
  /// Simulated GPU 0 is an sm_80, and 1 is an sm_90a.
  static Device sim(int index = 0);
  /// The simulated GPU of an architecture: "sm_80" or "sm_90a".
  static Device sim(std::string_view arch);
  /// The first GPU that Serra can use, or else the CPU. Never the simulator. If there is a GPU
  /// that cannot be used, the first call says why on standard error.
  static Device best();
  /// Reads "cpu", "cuda", "cuda:1", "sim", "sim:1" or "sim:sm_90a".
  static Device parse(std::string_view text);
  /// How many devices of a kind there are; 0 if their driver does not load.
  static int count(DeviceKind kind);

  constexpr DeviceKind kind() const { return kind_; }
  constexpr int index() const { return index_; }
  /// True if host code can dereference this device's pointers.
  constexpr bool is_cpu() const { return kind_ == DeviceKind::cpu; }

  /// Whether the device exists. If not, the calls below throw a DeviceError that says why.
  bool available() const;
  /// The model, such as "NVIDIA H100 80GB HBM3".
  std::string name() const;
  /// 80 for sm_80, 90 for sm_90 and so on; 0 for the CPU.
  int compute_capability() const;
  /// The most shared memory that one program may use, in bytes; 0 for the CPU.
  std::size_t shared_memory_limit() const;
  /// How many programs a persistent kernel needs to fill the device. For the CPU, its threads.
  int multiprocessors() const;

  /// Waits for all work on the device, and throws if any of it failed.
  void synchronize() const;
  /// Discards a GPU's context, and frees all its memory. The device's tensors, streams and events
  /// may afterwards only be destroyed; kernels reload by themselves. Other libraries in the process
  /// share this context, and no thread may be using it meanwhile. It does not recover from a
  /// kernel's fault, which lasts until the process ends, and throws that fault instead.
  void reset() const;

  friend constexpr bool operator==(Device, Device) = default;

private:
  Device(DeviceKind kind, int index);

  DeviceKind kind_ = DeviceKind::cpu;
  std::uint8_t index_ = 0;
};

/// "cpu", "cuda:0" or "sim:1".
SERRA_API std::string to_string(Device device);

/// Sets how many threads CPU kernels use, the caller included, up to the cores that the process
/// may run on (the default). With 1, a kernel runs on the thread that launches it.
SERRA_API void set_cpu_threads(int count);
SERRA_API int cpu_threads();

} // namespace serra
