// `serra bench sentences`: all-MiniLM-L6-v2 beside ONNX Runtime, OpenVINO and CTranslate2.
#pragma once

#include "bench/report.h"
#include "tools/serra/commands.h"

namespace serra::cli {

struct SentenceOptions {
  std::string python;
  /// The model's ONNX file. If empty, the peers' script downloads it.
  std::filesystem::path model;
  std::vector<std::string> workloads{"sentences", "sentence"};
  std::vector<std::string> precisions{"f32", "int8"};
  /// The peers' packages; none stands for all.
  std::vector<std::string> against;
  int rounds = 7;
  ReportOptions report;
};

void add_sentence_benchmark(CLI::App& bench);
/// Gives `mismatch` if a result of Serra's is wrong.
ExitStatus bench_sentences(const SentenceOptions& options);

} // namespace serra::cli
