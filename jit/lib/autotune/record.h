// A tuning's result on disk, beside the compiled kernels.
#pragma once

#include "jit/lib/cache/hash.h"
#include "serra/jit/autotune.h"

namespace serra::jit {

/// The cache's checksum and atomic writes cover it: a damaged record is no record, and of several
/// writers the last wins.
class TuningRecord {
public:
  /// `subject` is the tuner's name and its key, and `program` the build that launches. `foreign`,
  /// if given, launches kernels that this build does not decide. A miss does not trace them.
  TuningRecord(std::string_view subject, Device device, const Key& program,
               std::function<void()> foreign, std::span<const TileConfig> candidates);

  /// Always one of the candidates.
  std::optional<TileConfig> load() const;
  void store(const Tuning& tuning) const;

private:
  std::string subject_;
  Device device_;
  std::function<void()> foreign_;
  std::span<const TileConfig> candidates_;
  Key key_;
};

} // namespace serra::jit
