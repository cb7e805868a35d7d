// How Serra's own code reports the time of what it does.
#pragma once

#include "serra/runtime/monitor.h"

#include <atomic>

namespace serra {

/// Each kind counts its own steps, and has its own tracks.
enum class Activity : std::uint8_t { kernel, compile, graph, embedding };

/// Times the work that a scope queues on a stream. It never throws or waits, and leaves a stream
/// that is being captured alone. With no reporter it costs one load and one branch.
class Monitored {
public:
  /// Reports "<activity>.<name>" to the reporter of the process.
  Monitored(Activity activity, std::string_view name, const Stream& stream = {}) {
    if (enabled()) [[unlikely]]
      begin(activity, name, stream);
  }
  /// Reports `event` at a step that the caller has asked about, unless `reporter` is null.
  Monitored(const std::shared_ptr<StatsReporter>& reporter, std::int64_t step,
            std::string_view event, const StatLabels& labels, const Stream& stream) {
    if (reporter) [[unlikely]]
      begin(Activity::embedding, reporter, step, event, labels, stream);
  }
  Monitored(const Monitored&) = delete;
  Monitored& operator=(const Monitored&) = delete;
  ~Monitored() {
    if (region_) [[unlikely]]
      end();
  }

  /// Whether the process has a reporter.
  static bool enabled() { return enabled_.load(std::memory_order_relaxed); }

  struct Region;

private:
  friend void set_reporter(std::shared_ptr<StatsReporter> reporter);

  void begin(Activity activity, std::string_view name, const Stream& stream) noexcept;
  void begin(Activity activity, const std::shared_ptr<StatsReporter>& reporter, std::int64_t step,
             std::string_view event, const StatLabels& labels, const Stream& stream) noexcept;
  void end() noexcept;

  static constinit inline std::atomic<bool> enabled_ = false;
  Region* region_ = nullptr;
};

} // namespace serra
