// serra bench gallery: each example and its twin in Triton run in the simulator on the same inputs.

#include "examples/gallery/gallery.h"

#include "bench/compiler/specimen.h"
#include "serra/runtime/profile.h"
#include "support/fail.h"
#include "tools/serra/table.h"

#include <bit>

namespace serra::cli {
namespace {

/// Of what has run since the profile was reset.
i64 sectors() {
  i64 sum = 0;
  for (const KernelProfile& kernel : simulator_profile())
    sum += static_cast<i64>(kernel.total.global_sectors);
  return sum;
}

Json compile_twin(Peers& peers, const jit::RecordedLaunch& launch, Device device) {
  const std::string& cubin = launch.compile(launch).assembly->cubin;
  TensorFile file{
      {{"cubin", Tensor::from_vector(Device::cpu(), std::vector<u8>(cubin.begin(), cubin.end()))}}};
  Json given = Json::array();
  for (const jit::RecordedLaunch::Argument& argument : launch.arguments)
    if (const auto* number = std::get_if<Literal>(&argument)) {
      given.push_back(is_floating(number->dtype()) ? Json(number->real())
                                                   : Json(number->integer()));
    } else {
      const DType dtype = std::get<Tensor>(argument).dtype();
      given.push_back(to_string(dtype));
      file.tensors[given.back()] = Tensor::zeros(Device::cpu(), dtype, {1});
    }
  return peers.ask({{"do", "compile_twin"},
                    {"name", launch.kernel.name()},
                    {"path", peers.share(file).string()},
                    {"given", given},
                    {"capability", device.compute_capability()},
                    {"num_warps", launch.options.warps},
                    {"num_stages", launch.options.stages}});
}

void launch_twin(const Stream& stream, const jit::RecordedLaunch& launch, const Json& twin) {
  std::vector<u64> words;
  for (std::size_t at = 0; const jit::RecordedLaunch::Argument& argument : launch.arguments) {
    if (!twin.at("passed").at(at++).get<bool>())
      continue;
    const auto* number = std::get_if<Literal>(&argument);
    words.push_back(!number ? reinterpret_cast<u64>(std::get<Tensor>(argument).data())
                    : is_floating(number->dtype())
                        ? std::bit_cast<u32>(static_cast<float>(number->real()))
                        : number->integer());
  }
  const auto [x, y, z] = launch.grid.size;
  launch_triton(stream, launch.kernel.name(), twin, 32 * launch.options.warps,
                {static_cast<i32>(x), static_cast<i32>(y), static_cast<i32>(z)}, words);
}

Json compare(const gallery::Example& example, const Stream& stream, Peers& peers) {
  Json twin, record{{"example", example.name}, {"device", to_string(stream.device())}};
  for (const char* side : {"Serra", "Triton"}) {
    const gallery::Trial trial = example.prepare(stream);
    const jit::RecordedLaunch launch = jit::record_launches(stream, trial.launch).at(0);
    const bool is_ours = twin.is_null();
    if (is_ours)
      twin = compile_twin(peers, launch, stream.device());
    stream.synchronize();
    reset_simulator_profile();
    is_ours ? launch.replay(stream) : launch_twin(stream, launch, twin);
    stream.synchronize();
    Json& entry = record[side] = twin.at(side);
    entry["global_sectors"] = sectors();
    entry["is_right"] = trial.is_right();
    const std::string& ptx = is_ours ? launch.compile(launch).assembly->ptx
                                     : twin.at("ptx").get_ref<const std::string&>();
    entry["copies_asynchronously"] = ptx.find("cp.async") != std::string::npos;
  }
  const auto ratio = [&](const char* field) {
    return record["Serra"][field].get<double>() / record["Triton"][field].get<double>();
  };
  record["instruction_ratio"] = ratio("instructions") / ratio("work");
  record["sector_ratio"] = ratio("global_sectors");
  return record;
}

} // namespace

ExitStatus bench_gallery(const CompilerBenchOptions& options) {
  if (options.python.empty())
    fail("the gallery is compared with Triton, so it needs --peers");
  std::vector<std::string> all(gallery::examples.size());
  std::ranges::transform(gallery::examples, all.begin(), &gallery::Example::name);
  const std::vector<std::string> names = choose(options.operators, all, "example");
  Peers peers(options.python, Device::cpu());
  ExitStatus status = success;
  for (const Device device : simulated_gpus(options)) {
    std::vector<Row> rows{
        {"", "registers", "spilled", "instructions", "ratio", "sectors", "async"}};
    for (const gallery::Example& example : gallery::examples) {
      if (std::ranges::count(names, example.name) == 0)
        continue;
      const Json record = compare(example, device, peers);
      const auto both = [&](const char* field) {
        return fmt::format("{} / {}", record["Serra"][field].dump(),
                           record["Triton"][field].dump());
      };
      const bool is_right = record["Serra"]["is_right"] && record["Triton"]["is_right"];
      status = is_right ? status : mismatch;
      rows.push_back({example.name, both("registers"), both("spill_bytes"), both("instructions"),
                      fmt::format("{:.2f}", record["instruction_ratio"].get<double>()),
                      fmt::format("{:.2f}", record["sector_ratio"].get<double>()),
                      both("copies_asynchronously"), is_right ? "" : "WRONG: " + both("is_right")});
      if (options.json)
        print_json(record);
    }
    if (options.json)
      continue;
    fmt::print("\nSerra / Triton on {}: counts, not times; {}\n", device.name(), peers.versions());
    print_table(rows);
  }
  return status;
}

} // namespace serra::cli
