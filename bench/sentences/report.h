// Prints, saves and charts the records of `serra bench sentences`, one for each workload and
// precision.
#pragma once

#include "bench/report.h"

namespace serra::cli {

class SentenceReport : ReportSink {
public:
  using ReportSink::ReportSink;

  /// Adds each peer's fastest form, and its ratio to Serra, as `fastest`. A later record of a job
  /// takes the place of an earlier one in the chart.
  void add(Json record);
  /// Takes the place of a run with the lines that one has saved.
  void load(const std::filesystem::path& file);
  void finish() const;

private:
  std::vector<Json> records_;
};

/// An SVG with a panel for each record, of Serra's time and that of each peer's fastest form.
std::string draw_sentence_chart(const std::vector<Json>& records);

} // namespace serra::cli
