// Where figures about a running program go: the reporter interface, and three reporters.
#pragma once

#include "serra/runtime/export.h"

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace serra {

/// What a figure is about. The text lives only as long as the report call.
struct StatLabels {
  std::string_view embedding; ///< The table or tables.
  std::string_view tbe;       ///< One set of table-batched embeddings.
  /// Only a label. If empty, a duration is in "ms" and an amount in "bytes".
  std::string_view unit;
  bool dashboard = false;
  /// For timelines: where a duration was spent, such as a stream, and when it began. By default,
  /// on this thread and just now.
  std::string_view track;
  std::optional<std::chrono::steady_clock::time_point> began;
};

/// Called from any thread. The caller asks `should_report` first: the reports do not filter.
class SERRA_API StatsReporter {
public:
  virtual ~StatsReporter();

  /// Immediate, and free of side effects.
  virtual bool should_report(std::int64_t step) const noexcept = 0;
  /// Adds a statistic to the allow-list of a reporter that keeps one. Serra's own keep none.
  virtual void register_stats(std::string_view name, int amplifier = 1) noexcept {}
  virtual void report_duration(std::int64_t step, std::string_view event, double duration,
                               const StatLabels& labels = {}) noexcept = 0;
  virtual void report_data_amount(std::int64_t step, std::string_view event, std::int64_t amount,
                                  const StatLabels& labels = {}) noexcept = 0;
  /// Writes out what is buffered, and throws if a report could not be written.
  virtual void flush() {}
  /// For debugging: the type and its settings.
  virtual std::string describe() const { return "StatsReporter"; }
};

// These report the steps that are multiples of `interval`, which must be positive. A FILE must
// outlive its reporter. A path is created or emptied at once.

/// A line of text for each report.
SERRA_API std::shared_ptr<StatsReporter> log_reporter(std::int64_t interval,
                                                      std::FILE* sink = stderr);
/// A JSON object on a line for each report.
SERRA_API std::shared_ptr<StatsReporter> json_lines_reporter(std::int64_t interval,
                                                             const std::filesystem::path& path);
/// A timeline in the Trace Event format, which Perfetto opens. The file is whole JSON once the
/// reporter is destroyed, and Perfetto also opens one that was cut short.
SERRA_API std::shared_ptr<StatsReporter> trace_reporter(std::int64_t interval,
                                                        const std::filesystem::path& path);

/// A value that says how to make a reporter, and holds none.
class SERRA_API ReporterConfig {
public:
  /// With no implementation: `create` refuses a positive interval.
  explicit ReporterConfig(std::int64_t interval = -1) : interval_(interval) {}
  static ReporterConfig log(std::int64_t interval = -1);
  static ReporterConfig json_lines(std::filesystem::path path, std::int64_t interval = -1);
  static ReporterConfig trace(std::filesystem::path path, std::int64_t interval = -1);

  std::int64_t interval() const { return interval_; }
  /// A new reporter, or null unless the interval is positive.
  std::shared_ptr<StatsReporter> create() const;

private:
  enum class Kind : std::uint8_t { none, log, json_lines, trace };
  ReporterConfig(Kind kind, std::int64_t interval, std::filesystem::path path);

  Kind kind_ = Kind::none;
  std::int64_t interval_;
  std::filesystem::path path_;
};

} // namespace serra
