// A record's parts are its format, the choice, the digest of its kernels, and for whoever reads the
// file, the subject and a line for each trial.

#include "jit/lib/autotune/record.h"

#include "jit/lib/cache/build_id.h"
#include "jit/lib/cache/disk_cache.h"
#include "jit/lib/export/recorder.h"
#include "jit/lib/kernel_state.h"
#include "jit/lib/nvrtc/assemble.h"
#include "jit/lib/settings.h"

#include <fmt/core.h>

namespace serra::jit {
namespace {

constexpr std::string_view format_name = "serra tuning 1\n";

DiskCache records() {
  return DiskCache(DiskCache::default_directory(), ".tuning");
}

std::string describe(const TuningTrial& trial) {
  return fmt::format("\n{}: {}", to_string(trial.config),
                     !trial.reason.empty() ? trial.reason
                     : trial.estimated_us > 0
                         ? fmt::format("an estimate of {:.1f} µs", trial.estimated_us)
                         : fmt::format("{:.4f} ms", trial.milliseconds));
}

class Digest final : public Recorder {
public:
  void add_variant(const Kernel& kernel, Device, Binding&, const LaunchOptions& options,
                   std::span<const LaunchArgument> arguments) override {
    const KernelState& state = KernelState::of(kernel);
    hasher.add(kernel.name());
    if (!state.body())
      return;
    RecordedLaunch launch{kernel, 1, options, RecordedLaunch::own(arguments),
                          state.signature.parameters};
    launch.for_each_tensor([](Tensor& tensor, bool) {
      tensor = Tensor::placeholder({}, tensor.dtype(), std::vector<i64>(tensor.rank(), 2));
    });
    hasher.add(kernel.ir_with(options, launch.borrow()));
  }
  void add_choice(const std::string&, const TileConfig&) override {}

  Hasher hasher;
};

/// A hash of the IR of each kernel that `work` would launch, which is the same for any sizes,
/// strides and alignment of its tensors. Nothing is compiled or run.
std::string kernel_digest(const std::function<void()>& work) {
  if (!work)
    return Key().hex();
  Digest digest;
  digest.record(work);
  return digest.hasher.finish().hex();
}

} // namespace

TuningRecord::TuningRecord(std::string_view subject, Device device, const Key& program,
                           std::function<void()> foreign, std::span<const TileConfig> candidates)
    : subject_(subject), device_(device), foreign_(std::move(foreign)), candidates_(candidates) {
  Hasher hasher;
  hasher.add(subject).add(build_id()).add(program).add(device.name());
  if (device.is_cpu())
    hasher.add(cpu_threads()).add(settings().cpu_features);
  else
    hasher.add(device.compute_capability()).add(nvrtc_build_id());
  for (const TileConfig& candidate : candidates)
    hasher.add(to_string(candidate));
  key_ = hasher.finish();
}

std::optional<TileConfig> TuningRecord::load() const {
  const auto entry = records().load(key_);
  if (entry && entry->size() >= 3 && entry->front() == format_name &&
      (*entry)[2] == kernel_digest(foreign_))
    for (const TileConfig& candidate : candidates_)
      if (to_string(candidate) == (*entry)[1])
        return candidate;
  return std::nullopt;
}

void TuningRecord::store(const Tuning& tuning) const {
  std::string account = "\n" + subject_;
  for (const TuningTrial& trial : tuning.trials)
    account += describe(trial);
  records().store(
      key_,
      {std::string(format_name), to_string(tuning.chosen), kernel_digest(foreign_), account + "\n"},
      {subject_, to_string(device_)});
}

} // namespace serra::jit
