// serra bench counts: Serra's kernel and its peers' run in the simulator on the same inputs.

#include "bench/compiler/specimen.h"
#include "serra/runtime/profile.h"
#include "support/fail.h"
#include "tools/serra/table.h"

#include <bit>
#include <cmath>

namespace serra::cli {
namespace {

/// Adds what has run since the profile was reset.
void add_counts(Json& entry) {
  WorkCounts sum;
  for (const KernelProfile& kernel : simulator_profile()) {
    sum.warp_instructions += kernel.total.warp_instructions;
    sum.global_sectors += kernel.total.global_sectors;
    sum.bank_conflicts += kernel.total.bank_conflicts;
    for (const auto& [file, line, counts] : kernel.lines)
      if (counts.bank_conflicts > 0)
        entry["conflicts_by_line"]
             [fmt::format("{}:{}", std::filesystem::path(file).filename().string(), line)] =
                 counts.bank_conflicts;
  }
  entry["warp_instructions"] = sum.warp_instructions;
  entry["global_sectors"] = sum.global_sectors;
  entry["bank_conflicts"] = sum.bank_conflicts;
}

Json run_serra(Specimen& specimen, Peers* peers) {
  const jit::Assembly& kernel = *specimen.launch.compile(specimen.launch).assembly;
  reset_simulator_profile();
  Json entry{{"name", "Serra"}, {"error", specimen.trial.check()}};
  add_counts(entry);
  const auto resources = kernel.resources();
  if (!resources)
    return entry;
  entry["registers"] = resources->registers;
  entry["spill_bytes"] = resources->spill_store_bytes;
  if (peers) {
    const std::vector<i8> bytes(kernel.cubin.begin(), kernel.cubin.end());
    const auto path = peers->share({{{"cubin", Tensor::from_vector(Device::cpu(), bytes)}}});
    entry.update(peers->ask({{"do", "disassemble"},
                             {"path", path.string()},
                             {"benchmark", specimen.job.benchmark->name},
                             {"tiles", specimen.tiles},
                             {"warps", specimen.launch.options.warps}}));
  }
  return entry;
}

/// Launches what peer_compile.py describes, and gives the output.
Tensor launch_peer(const Specimen& specimen, const Json& kernel) {
  const Stream& stream = specimen.stream;
  const Tensor out =
      Tensor::full(stream, specimen.job.dtype, specimen.problem.output.shape, std::nan(""));
  std::vector<Tensor> scratch;
  const auto address = [](const Tensor& tensor) {
    return reinterpret_cast<std::uint64_t>(tensor.data());
  };
  std::vector<std::uint64_t> words;
  for (const Json& argument : kernel.at("arguments")) {
    if (argument.is_number_float())
      words.push_back(std::bit_cast<std::uint32_t>(argument.get<float>()));
    else if (argument.is_number())
      words.push_back(argument.get<i64>());
    else if (argument.is_object())
      words.push_back(address(scratch.emplace_back(
          Tensor::empty(stream, DType::i8, {argument.at("bytes").get<i64>()}))));
    else
      words.push_back(
          address(argument == "out" ? out : specimen.trial.input(argument.get<std::string>())));
  }
  launch_triton(stream, kernel.at("entry"), kernel, kernel.at("threads"), kernel.at("grid"), words);
  return out;
}

Json run_peer(const Specimen& specimen, Peers& peers, std::string_view family) {
  Json entry{{"name", family}};
  entry.update(specimen.compile_peer(peers, family));
  if (entry.contains("remark"))
    return entry;
  reset_simulator_profile();
  entry["error"] = specimen.trial.error_of(launch_peer(specimen, entry));
  add_counts(entry);
  for (const char* field :
       {"ptx", "entry", "threads", "shared_bytes", "grid", "arguments", "conflicts_by_line"})
    entry.erase(field);
  return entry;
}

struct Column {
  const char* field;
  const char* heading;
};
constexpr Column columns[] = {
    {"registers", "registers"},           {"spill_bytes", "spilled"},
    {"global_sectors", "sectors"},        {"bank_conflicts", "bank conflicts"},
    {"warp_instructions", "warp instr."}, {"loop_instructions", "machine instr. a step"}};

void print_record(const Specimen& specimen, const Json& record) {
  const LaunchOptions& options = specimen.launch.options;
  fmt::print("\n{}: tiles {}, {} warps, {} stages, on {} rows in {} segments\n", specimen.title(),
             fmt::join(specimen.tiles, "x"), options.warps, options.stages,
             specimen.job.workload.rows(), specimen.job.workload.segments());
  std::vector<Row> rows{{"", "error"}};
  for (const Column& column : columns)
    rows.front().emplace_back(column.heading);
  const Json& contestants = record["contestants"];
  for (const Json& entry : contestants) {
    Row& row = rows.emplace_back(Row{entry["name"], ""});
    if (entry.contains("error"))
      row[1] = fmt::format("{:.1e}", entry["error"].get<double>());
    for (const Column& column : columns)
      row.push_back(entry.contains(column.field) ? entry[column.field].dump() : "");
    row.push_back(entry.value("remark", ""));
  }
  print_table(rows);
  for (const Json& peer : contestants)
    if (peer.contains("sector_ratio"))
      fmt::print("  Serra has {:.3f}x the sectors of {}{}.\n", peer["sector_ratio"].get<double>(),
                 peer["name"].get<std::string>(),
                 peer.contains("instruction_ratio")
                     ? fmt::format(", and {:.2f}x the machine instructions in its main loop",
                                   peer["instruction_ratio"].get<double>())
                     : "");
  if (contestants[0].contains("conflicts_by_line"))
    fmt::print("  Its bank conflicts by line: {}\n", contestants[0]["conflicts_by_line"].dump());
}

/// Tells whether Serra was right.
bool compare_kernels(Specimen& specimen, Peers* peers, bool json) {
  std::vector<Json> contestants{run_serra(specimen, peers)};
  if (peers)
    contestants.push_back(run_peer(specimen, *peers, "Triton"));
  if (peers && specimen.job.benchmark->name == "attention")
    contestants.push_back(run_peer(specimen, *peers, "FBGEMM"));
  for (Json& entry : contestants)
    if (entry.value("error", 0.0) > specimen.trial.tolerance())
      entry["remark"] = "WRONG";

  const Json& ours = contestants.front();
  for (Json& peer : std::span(contestants).subspan(1))
    for (const auto& [ratio, field] :
         {std::pair("sector_ratio", "global_sectors"), {"instruction_ratio", "loop_instructions"}})
      if (!peer.contains("remark") && peer.contains(field) && ours.contains(field))
        peer[ratio] = ours[field].get<double>() / peer[field].get<double>();

  Json record = specimen.describe();
  record["contestants"] = contestants;
  if (json)
    print_json(record);
  else
    print_record(specimen, record);
  std::fflush(stdout);
  return !ours.contains("remark");
}

} // namespace

ExitStatus bench_counts(const CompilerBenchOptions& options) {
  const auto names = choose(
      options.operators, {"attention", "dense_bmm", "jagged_bmm", "array_bmm", "block_bmm"}, "op");
  const auto workloads = choose(options.workloads, {"short", "uniform"}, "workload");
  const std::vector<Device> devices = simulated_gpus(options);
  const auto peers =
      options.python.empty() ? nullptr : std::make_unique<Peers>(options.python, Device::cpu());
  if (!options.json)
    fmt::print("Counts from the simulator and the cubins, not times{}\n",
               peers ? "; " + peers->versions() : "");
  ExitStatus status = success;
  for (const std::string& name : names)
    for (const Device device : devices)
      for (const std::string& workload : workloads) {
        Specimen specimen(device, find_benchmark(name), workload, options.dtype, options.segments);
        if (!compare_kernels(specimen, peers.get(), options.json))
          status = mismatch;
      }
  return status;
}

} // namespace serra::cli
