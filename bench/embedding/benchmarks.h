// `serra bench embedding` and `serra bench compression`.
#pragma once

#include "bench/embedding/requests.h"
#include "tools/serra/commands.h"

namespace serra::cli {

/// What both take.
struct TableBench {
  Device device;
  RequestMix workload;
  int iterations = 100;
  int warmups = 0; ///< One more always runs.
  bool json = false;
};

struct EmbeddingBench : TableBench {
  EmbeddingOptions tables{.bounds = BoundsMode::none,
                          .optimizer = TableOptimizer::rowwise_adagrad,
                          .learning_rate = 0.1,
                          .eps = 0.1,
                          .stochastic_rounding = false};
  bool forward = true, backward = true;
  i64 flushed_mebibytes = 0;
  std::string python; ///< Runs the peers, if it is given.
};

struct CompressionBench : TableBench {
  i64 compressed_batch = 12'800;
  i64 compressed_tables = 10;
};

void add_embedding_benchmarks(CLI::App& bench);
ExitStatus bench_embedding(const EmbeddingBench& options);
ExitStatus bench_compression(const CompressionBench& options);

/// Tables of random values, refused at once if the CPU cannot hold `copies` of them.
EmbeddingTables random_tables(const Stream& stream, const std::vector<TableShape>& shapes,
                              const EmbeddingOptions& options, int copies = 1);
/// Seeded values from -1 to 1.
Tensor random_like(const Stream& stream, const Tensor& like);
/// Prints one metric as a line of JSON. `details` are more fields.
void print_metric(const std::string& metric, double value,
                  const std::map<std::string, std::string>& details = {});

} // namespace serra::cli
