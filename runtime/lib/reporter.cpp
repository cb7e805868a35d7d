#include "serra/runtime/reporter.h"

#include "support/fail.h"

#include <nlohmann/json.hpp>

#include <atomic>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>
#include <sys/syscall.h>
#include <unistd.h>

namespace serra {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int format_version = 1;

/// Names come from users, so bytes that are not UTF-8 are replaced.
std::string json_text(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

struct Report {
  std::int64_t step;
  std::string_view event;
  std::optional<double> duration;
  std::int64_t amount;
  const StatLabels& labels;

  std::string figure() const {
    return duration ? fmt::to_string(*duration) : fmt::to_string(amount);
  }
  std::string json_figure() const {
    return std::isfinite(duration.value_or(0)) ? figure() : "null";
  }
  std::string_view unit() const {
    const std::string_view usual = duration ? "ms" : "bytes";
    return labels.unit.empty() ? usual : labels.unit;
  }
};

/// Writes each report as text, and keeps any failure for `flush`.
class FileReporter : public StatsReporter {
public:
  FileReporter(std::string_view type, std::int64_t interval, std::FILE* borrowed,
               const std::filesystem::path& path = {})
      : type_(type), interval_(interval), file_(borrowed) {
    if (interval <= 0)
      fail("a reporter's interval must be positive, got {}", interval);
    if (file_)
      return;
    owned_.reset(file_ = std::fopen(path.c_str(), "we"));
    if (!file_)
      fail("cannot write reports to '{}': {}", path.string(), std::strerror(errno));
  }

  bool should_report(std::int64_t step) const noexcept final { return step % interval_ == 0; }
  void report_duration(std::int64_t step, std::string_view event, double duration,
                       const StatLabels& labels) noexcept final {
    add({step, event, duration, 0, labels});
  }
  void report_data_amount(std::int64_t step, std::string_view event, std::int64_t amount,
                          const StatLabels& labels) noexcept final {
    add({step, event, std::nullopt, amount, labels});
  }
  void flush() final {
    if (std::fflush(file_) != 0)
      error_ = errno;
    if (const int error = error_.exchange(0))
      fail<Error>("{} lost reports: {}", type_, std::strerror(error));
  }
  std::string describe() const final { return fmt::format("{}(interval={})", type_, interval_); }

protected:
  void write(std::string_view text) noexcept {
    if (std::fwrite(text.data(), 1, text.size(), file_) != text.size())
      error_ = errno;
  }

private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  /// Called by one thread at a time.
  virtual std::string render(const Report& report) = 0;

  void add(const Report& report) noexcept try {
    const std::scoped_lock lock(mutex_);
    write(render(report));
  } catch (const std::exception&) {
    error_ = ENOMEM;
  }

  std::string_view type_;
  std::int64_t interval_;
  std::FILE* file_;
  std::unique_ptr<std::FILE, Close> owned_;
  std::mutex mutex_;
  std::atomic<int> error_ = 0;
};

class LogReporter final : public FileReporter {
public:
  using FileReporter::FileReporter;

private:
  std::string render(const Report& report) override {
    std::string line = fmt::format(
        "[Batch #{}][TBE:{}][Table:{}] The event {} {} {} {} with dashboard={}", report.step,
        report.labels.tbe, report.labels.embedding, report.event, report.duration ? "took" : "used",
        report.figure(), report.unit(), report.labels.dashboard ? "True" : "False");
    // A name must not start a line of its own, or steer a terminal.
    std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, '?');
    return line + '\n';
  }
};

class JsonLinesReporter final : public FileReporter {
public:
  using FileReporter::FileReporter;

private:
  std::string render(const Report& report) override {
    return fmt::format(R"({{"version":{},"step":{},"event":{},"kind":"{}","value":{},"unit":{},)"
                       R"("tbe":{},"embedding":{},"dashboard":{}}})"
                       "\n",
                       format_version, report.step, json_text(report.event),
                       report.duration ? "duration" : "amount", report.json_figure(),
                       json_text(report.unit()), json_text(report.labels.tbe),
                       json_text(report.labels.embedding), report.labels.dashboard);
  }
};

/// A duration is a slice of its track, and an amount is a counter.
class TraceReporter final : public FileReporter {
public:
  TraceReporter(std::int64_t interval, const std::filesystem::path& path)
      : FileReporter("TraceReporter", interval, nullptr, path) {
    write(fmt::format(R"([{{"ph":"M","pid":{},"name":"process_name",)"
                      R"("args":{{"name":"serra","version":{}}}}})",
                      process_, format_version));
  }
  ~TraceReporter() override { write("\n]\n"); }

private:
  using Microseconds = std::chrono::duration<double, std::micro>;

  static std::optional<Microseconds> length_of(const Report& report) {
    constexpr std::array<std::pair<std::string_view, double>, 4> units{
        {{"s", 1e6}, {"ms", 1e3}, {"us", 1}, {"ns", 1e-3}}};
    for (const auto& [unit, factor] : units)
      if (report.duration && std::isfinite(*report.duration) && unit == report.unit())
        return Microseconds(*report.duration * factor);
    return std::nullopt;
  }

  std::string render(const Report& report) override {
    const StatLabels& labels = report.labels;
    const std::optional<Microseconds> length = length_of(report);
    const Microseconds now = Clock::now() - origin_;
    if (!length)
      return fmt::format(",\n"
                         R"({{"ph":"C","pid":{},"ts":{:.3f},"name":{},"args":{{{}:{}}}}})",
                         process_, now.count(),
                         json_text(labels.tbe.empty()
                                       ? std::string(report.event)
                                       : fmt::format("{} {}", labels.tbe, report.event)),
                         json_text(report.unit()), report.json_figure());

    const auto [track, is_new] =
        tracks_.try_emplace(labels.track.empty() ? fmt::format("thread {}", syscall(SYS_gettid))
                                                 : std::string(labels.track),
                            tracks_.size() + 1);
    std::string text;
    if (is_new)
      text = fmt::format(",\n"
                         R"({{"ph":"M","pid":{},"tid":{},"name":"thread_name",)"
                         R"("args":{{"name":{}}}}})",
                         process_, track->second, json_text(track->first));
    const Microseconds start = labels.began ? Microseconds(*labels.began - origin_) : now - *length;
    return text + fmt::format(",\n"
                              R"({{"ph":"X","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"name":{},)"
                              R"("args":{{"step":{},"tbe":{},"embedding":{}}}}})",
                              process_, track->second, std::max(start.count(), 0.0),
                              length->count(), json_text(report.event), report.step,
                              json_text(labels.tbe), json_text(labels.embedding));
  }

  int process_ = getpid();
  Clock::time_point origin_ = Clock::now();
  std::map<std::string, std::size_t> tracks_;
};

} // namespace

StatsReporter::~StatsReporter() = default;

std::shared_ptr<StatsReporter> log_reporter(std::int64_t interval, std::FILE* sink) {
  if (!sink)
    fail("a log reporter needs a file to write to");
  return std::make_shared<LogReporter>("LogReporter", interval, sink);
}

std::shared_ptr<StatsReporter> json_lines_reporter(std::int64_t interval,
                                                   const std::filesystem::path& path) {
  return std::make_shared<JsonLinesReporter>("JsonLinesReporter", interval, nullptr, path);
}

std::shared_ptr<StatsReporter> trace_reporter(std::int64_t interval,
                                              const std::filesystem::path& path) {
  return std::make_shared<TraceReporter>(interval, path);
}

ReporterConfig::ReporterConfig(Kind kind, std::int64_t interval, std::filesystem::path path)
    : kind_(kind), interval_(interval), path_(std::move(path)) {}

ReporterConfig ReporterConfig::log(std::int64_t interval) {
  return {Kind::log, interval, {}};
}

ReporterConfig ReporterConfig::json_lines(std::filesystem::path path, std::int64_t interval) {
  return {Kind::json_lines, interval, std::move(path)};
}

ReporterConfig ReporterConfig::trace(std::filesystem::path path, std::int64_t interval) {
  return {Kind::trace, interval, std::move(path)};
}

std::shared_ptr<StatsReporter> ReporterConfig::create() const {
  if (interval_ <= 0)
    return nullptr;
  if (kind_ == Kind::none)
    fail("the reporting interval {} was given without an implementation", interval_);
  if (kind_ == Kind::log)
    return log_reporter(interval_);
  return (kind_ == Kind::trace ? trace_reporter : json_lines_reporter)(interval_, path_);
}

} // namespace serra
