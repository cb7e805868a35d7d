// The options of `serra bench embedding` and `serra bench compression`.

#include "bench/embedding/benchmarks.h"
#include "tools/serra/indices/index_files.h"
#include "tools/serra/options.h"
#include "tools/serra/parsed_options.h"

namespace serra::cli {
namespace {

DType parse_output(std::string_view text) {
  const TablePrecision precision = parse_table_precision(text);
  if (is_quantized(precision))
    fail("the output must be fp32, fp16 or bf16, got '{}'", text);
  return storage_of(precision);
}

void add_common(CLI::App& command, DeviceOptions& device, TableBench& options) {
  RequestMix& workload = options.workload;
  device.add_all(command);
  add_number(command, "--batch-size", workload.batch, 1, INT32_MAX, "B");
  add_number(command, "--bag-size", workload.bag, 0, INT32_MAX, "L");
  add_number(command, "--num-tables", workload.tables, 1, 1 << 20, "T");
  add_number(command, "--num-embeddings", workload.rows, 1, i64{1} << 40, "E");
  add_number(command, "--embedding-dim", workload.width, 1, 1 << 19, "D");
  add_number(command, "--alpha", workload.alpha, 0, 100, "Skew; up to 1, indices are uniform");
  add_number(command, "--iters", options.iterations, 1, 1'000'000, "Timed runs");
  add_number(command, "--warmup-runs", options.warmups, 0, 1'000'000, "One more always runs");
  add_number(command, "--seed", workload.seed, 0, UINT64_MAX, "Chooses the random stream");
  command.add_flag("--json,--report", options.json, "Print the metrics as JSON lines");
}

Device open_device(const CLI::App& bench, const DeviceOptions& device) {
  // Only `./dev bench` has reason to put an option, its peers, before the subcommand.
  for (const CLI::Option* option : bench.parse_order())
    if (option->get_name() != "--peers")
      fail("{} must come after the subcommand, if it has such an option", option->get_name());
  return device.open();
}

void add_requests(CLI::App& command, RequestMix& workload) {
  command.add_flag("--mixed", workload.mixed, "Draw each width from [D/2, 3D/2)");
  command.add_flag("--weighted", workload.weighted, "Use per-sample weights");
  add_number(command, "--reuse", workload.reuse, 0, 1,
             "The share of indices that repeat the previous request");
  add_list(command, "--bag-size-list", "Each table's L", [&](const std::string& text) {
    workload.bag_sizes.push_back(number<i64>(text, 0, INT32_MAX));
  });
  add_parsed(command, "--index-model", "Draw indices from the JSON of serra indices, or -",
             [&](const std::string& path) {
               workload.model = load_description(path).model;
               workload.model->check();
             })
      ->type_name("FILE")
      ->excludes("--alpha");
  add_list(command, "--bag-size-sigma-list", "Each table's deviation of L, or None",
           [&](const std::string& text) {
             auto& sigma = workload.bag_sigmas.emplace_back();
             if (CLI::detail::to_lower(CLI::detail::trim_copy(text)) != "none")
               sigma = number(text, 0., 1e6);
           });
  command
      .add_option("--requests", workload.recorded, "Recorded (indices, offsets): one file, or two")
      ->expected(1, 2)
      ->excludes("--alpha", "--reuse", "--index-model", "--batch-size", "--bag-size",
                 "--bag-size-list", "--bag-size-sigma-list");
  add_list(command, "--tables", "The recorded tables to keep", [&](const std::string& text) {
    workload.kept.push_back(number<i64>(text, 0, INT32_MAX));
  });
}

void add_tables(CLI::App& command, EmbeddingOptions& tables) {
  add_choice(command, "--weights-precision,--emb-weights-dtype", tables.precision,
             parse_table_precision, "fp32 (default), fp16, bf16, int8 or int4");
  add_choice(command, "--cache-precision,--emb-cache-dtype", tables.cache_precision,
             parse_table_precision, "fp32, fp16 or bf16; by default that of the weights");
  add_choice(command, "--output-dtype,--emb-output-dtype", tables.output, parse_output,
             "fp32 (default), fp16 or bf16");
  add_choice(command, "--pooling,--emb-pooling-mode", tables.pooling, parse_pooling,
             "sum (default), mean or none");
  add_choice(command, "--managed,--emb-location", tables.location, parse_table_location,
             "device (default), managed, managed_caching or host");
  add_choice(command, "--bounds-check-mode,--emb-bounds-check", tables.bounds, parse_bounds_mode,
             "0 to 6, or a name; by default 3, none");
  add_number(command, "--cache-load-factor", tables.cache_load_factor, 0, 1,
             "The share of rows that the cache holds");
  command.add_flag("--stoc,--emb-stochastic-rounding", tables.stochastic_rounding,
                   "Round updates of 16-bit tables at random");
  command.add_flag("--uvm-host-mapped,--emb-uvm-host-mapped", tables.host_mapped,
                   "Use page-locked host memory for a managed location");
}

void add_embedding(CLI::App& bench, DeviceOptions& device) {
  static EmbeddingBench options;
  static std::string direction;
  static bool row_wise = true;
  CLI::App& command = *bench.add_subcommand("embedding", "Time table-batched embeddings");
  add_common(command, device, options);
  add_requests(command, options.workload);
  add_tables(command, options.tables);
  command.add_flag("--row-wise,!--no-row-wise", row_wise,
                   "Row-wise Adagrad (default), or else Adagrad");
  add_number(command, "--flush-gpu-cache-size-mb", options.flushed_mebibytes, 0, 1 << 14,
             "MiB to write, untimed, before each run");
  command.add_option("--direction", direction, "By default both, if the tables can train")
      ->check(CLI::IsMember({"forward", "backward"}));
  command.add_option("--peers", options.python, "A Python with PyTorch and FBGEMM");

  set_action(command, [&] {
    EmbeddingOptions& tables = options.tables;
    const bool trains = !is_quantized(tables.precision);
    tables.optimizer = row_wise ? TableOptimizer::rowwise_adagrad : TableOptimizer::adagrad;
    tables.optimizer = trains ? tables.optimizer : TableOptimizer::sgd;
    tables.seed = static_cast<i64>(options.workload.seed);
    options.forward = direction != "backward";
    options.backward = direction.empty() ? trains : direction == "backward";
    if (command.count("--cache-load-factor") > 0 &&
        tables.location != TableLocation::managed_caching)
      fail("--cache-load-factor needs --managed managed_caching");
    if (options.workload.model && command.count("--num-embeddings") == 0)
      options.workload.rows = options.workload.model->max_index;
    if (options.python.empty() && bench.count("--peers") > 0)
      options.python = bench.get_option("--peers")->as<std::string>();
    options.device = open_device(bench, device);
    return bench_embedding(options);
  });
}

void add_compression(CLI::App& bench, DeviceOptions& device) {
  static CompressionBench options{{.workload = {.batch = 128'000, .bag = 5, .tables = 20}}};
  CLI::App& command = *bench.add_subcommand("compression", "Time requests that share bags");
  add_common(command, device, options);
  add_number(command, "--compressed-batch-size", options.compressed_batch, 1, INT32_MAX,
             "The distinct bags of a compressed table");
  add_number(command, "--compressed-tables", options.compressed_tables, 0, INT32_MAX,
             "How many tables are compressed; by default half");
  set_action(command, [&] {
    if (command.count("--compressed-tables") == 0)
      options.compressed_tables = options.workload.tables / 2;
    options.device = open_device(bench, device);
    return bench_compression(options);
  });
}

} // namespace

void add_embedding_benchmarks(CLI::App& bench) {
  static DeviceOptions device;
  add_embedding(bench, device);
  add_compression(bench, device);
}

} // namespace serra::cli
