// Prints and saves the records of a run.
#pragma once

#include "serra/runtime/device.h"
#include "tools/serra/json.h"

#include <filesystem>
#include <fstream>

namespace serra::cli {

/// Of the cores. With less, peers whose threads spin at barriers slow down far more.
constexpr double least_fair_share = 0.8;

struct ReportOptions {
  bool json = false;
  /// Where JSON lines are appended, and where the chart goes; either may be empty.
  std::filesystem::path save;
  std::filesystem::path chart;
};

inline std::string text(const Json& record, const char* field) {
  return record.at(field).get<std::string>();
}

inline double number(const Json& record, const char* field) {
  return record.at(field).get<double>();
}

/// Throws an ArgumentError with the reason in errno.
[[noreturn]] void cannot(const char* verb, const std::filesystem::path& path);

/// Where a run's JSON lines and its chart go.
class ReportSink {
public:
  /// A file that cannot be written is an ArgumentError now, and not after the run.
  explicit ReportSink(ReportOptions options);

protected:
  void emit(const Json& line);
  void save_chart(std::string_view svg) const;

  ReportOptions options_;

private:
  std::ofstream saved_;
};

/// Prints as it goes, so that a run that is cut short keeps what it had.
class Report : ReportSink {
public:
  using ReportSink::ReportSink;

  void start(Device device, std::string_view peer_versions);
  void add(const Json& record);
  /// Takes the place of a run with the lines that runs have saved. A later record of a job replaces
  /// an earlier one.
  void load(const std::vector<std::filesystem::path>& files);
  /// Sums up, and says what was compiled and what came from the cache.
  void finish();

private:
  std::string caption_;
  std::vector<Json> records_;
  bool ran_ = false;
};

} // namespace serra::cli
