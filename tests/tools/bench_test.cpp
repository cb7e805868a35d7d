#include "tests/tools/command.h"
#include "tools/serra/bench/problem.h"
#include "tools/serra/json.h"

#include <sstream>

namespace serra::cli {
namespace {

using namespace test;

/// Speaks for peers.py without PyTorch. Its times are made up, and only their use is checked.
constexpr std::string_view mock_peers = R"(#!/bin/sh
while read -r request <&3; do
  case $request in
  *'"do":"start"'*) echo '"mock 1.0"' ;;
  *'"do":"load"'*) echo '[{"name":"good","error":0},{"name":"slow","error":0},'\
'{"name":"wrong","error":0.5},{"name":"absent","remark":"not here"}]' ;;
  *'"name":"good"'*) echo 1000 ;;
  *'"name":"slow"'*) echo 9000 ;;
  *) exit 1 ;;
  esac >&3
done
)";

std::vector<Json> records_of(const Outcome& outcome) {
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  std::vector<Json> records;
  std::istringstream lines(outcome.out);
  for (std::string line; std::getline(lines, line);)
    records.push_back(Json::parse(line));
  return records;
}

} // namespace

TEST_CASE("workloads have the lengths that they are named for", "[bench]") {
  const auto lengths = [](const char* name) {
    const Workload workload = Workload::make(name, Scale::gpu).value();
    std::vector<i64> sorted(workload.segments());
    for (std::size_t segment = 0; segment < sorted.size(); ++segment)
      sorted[segment] = workload.offsets[segment + 1] - workload.offsets[segment];
    std::ranges::sort(sorted);
    return std::array<i64, 4>{std::ssize(sorted), sorted.front(), sorted[sorted.size() / 2],
                              sorted.back()};
  };
  const auto [count, least, middle, most] = lengths("short");
  CHECK(std::array{count, least, most} == std::array<i64, 3>{16384, 0, 128});
  CHECK(std::abs(middle - 64) <= 2);
  CHECK(std::abs(lengths("skewed")[2] - 48) <= 2);
  CHECK(lengths("long")[0] == 4 * 64);
  CHECK(lengths("long")[1] >= 0.9 * 8192);
  CHECK_FALSE(Workload::make("long", Scale::cpu));
}

TEST_CASE("only useful work is counted", "[bench]") {
  const Workload workload{"two", {0, 3, 3, 8}, 100, 16};
  CHECK(benchmarks()[0].make(workload, DType::bf16, false).work == 4 * 16 * (3 * 3 + 5 * 5));
  CHECK(benchmarks()[1].make(workload, DType::bf16, false).work == 2 * 8 * 16 * 2);
}

DEVICE_TEST_CASE("each benchmark agrees with its reference; the simulator has no times",
                 "[bench]") {
  const auto records =
      records_of(run_serra({"bench", "--device", to_string(device), "--small", "--rounds", "1",
                            "--workload", "short,square", "--dtype", "bf16", "--json"}));
  REQUIRE(records.size() == 2 + benchmarks().size());
  for (const Json& record : std::span(records).subspan(1, benchmarks().size())) {
    const Json& serra = record.at("contestants").at(0);
    CHECK(serra.at("error") > 0);
    CHECK(serra.at("error") <= tolerance(DType::bf16));
    CHECK(serra.contains("median_ms") == (device.kind() != DeviceKind::sim));
  }
}

TEST_CASE("the ratio is to the fastest peer that is right", "[bench]") {
  const TemporaryDirectory folder;
  const auto script = folder.path() / "mock python";
  write_file(script, mock_peers);
  permissions(script, std::filesystem::perms::owner_all);
  const auto records = records_of(
      run_serra({"bench", "--device", "cpu", "--small", "--rounds", "3", "--op", "softmax",
                 "--workload", "short", "--dtype", "f32", "--json", "--peers", script}));
  CHECK(records.at(0).at("peers") == "mock 1.0");
  const Json& contestants = records.at(1).at("contestants");
  CHECK(records[1].contains("core_share"));
  CHECK(records[1].at("fastest_peer") == "good");
  CHECK(records[1].at("speedup") == 1000 / contestants.at(0).at("median_ms").get<double>());
  CHECK(contestants.at(1).at("turns_ms").size() == 3);
  CHECK(contestants.at(2).at("turns_ms").size() == 1);
  CHECK_FALSE(contestants.at(3).contains("median_ms"));
  CHECK(contestants.at(4).at("remark") == "not here");
}

TEST_CASE("a bad choice of benchmark or peers is named", "[bench]") {
  const auto refusal = [](const std::string& option, const std::string& value) {
    const Outcome outcome = run_serra({"bench", "--device", "cpu", option, value});
    CHECK(outcome.status == 2);
    return outcome.err;
  };
  CHECK_THAT(refusal("--op", "conv"), says("no benchmark 'conv'; there are attention"));
  CHECK_THAT(refusal("--workload", "huge"), says("no workload 'huge'"));
  CHECK_THAT(refusal("--workload", "long"), says("none of these"));
  CHECK_THAT(refusal("--peers", "/no/python"), says("/no/python: No such file"));
  CHECK_THAT(refusal("--peers", "false"), says("it needs PyTorch"));
}

} // namespace serra::cli
