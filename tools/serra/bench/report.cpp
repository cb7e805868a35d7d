#include "tools/serra/bench/report.h"

#include "serra/jit/control.h"
#include "tools/serra/json.h"
#include "tools/serra/table.h"
#include "tools/serra/timing.h"

#include <fmt/core.h>

namespace serra::cli {
namespace {

constexpr double giga = 1e9;
/// With less, peers whose threads spin at barriers slow down far more than Serra does.
constexpr double least_fair_share = 0.8;

double rate_of(const Measurement& measurement, const Contestant& contestant) {
  return measurement.work / median(contestant.milliseconds) * 1e3;
}

/// Null unless Serra and a peer were both timed.
const Contestant* fastest_peer(const Measurement& measurement) {
  const Contestant& serra = measurement.contestants.front();
  const Contestant* best = nullptr;
  for (const Contestant& peer : measurement.contestants)
    if (&peer != &serra && !serra.milliseconds.empty() && !peer.milliseconds.empty() &&
        (!best || median(peer.milliseconds) < median(best->milliseconds)))
      best = &peer;
  return best;
}

double speedup_over(const Measurement& measurement, const Contestant& peer) {
  return median(peer.milliseconds) / median(measurement.contestants.front().milliseconds);
}

Json describe(const Measurement& measurement) {
  Json entry{{"op", measurement.benchmark},
             {"workload", measurement.workload},
             {"dtype", to_string(measurement.dtype)},
             {"allow_tf32", measurement.allow_tf32},
             {"segments", measurement.segments},
             {"rows", measurement.rows},
             {"width", measurement.width},
             {"rows_checked", measurement.rows_checked},
             {"tolerance", measurement.tolerance},
             {measurement.memory_bound ? "bytes" : "flop", measurement.work}};
  for (const Contestant& contestant : measurement.contestants) {
    Json& item = entry["contestants"].emplace_back(Json{{"name", contestant.name}});
    if (contestant.error)
      item["error"] = *contestant.error;
    if (!contestant.remark.empty())
      item["remark"] = contestant.remark;
    if (contestant.milliseconds.empty())
      continue;
    item["median_ms"] = median(contestant.milliseconds);
    item["turns_ms"] = contestant.milliseconds;
    item["per_second"] = rate_of(measurement, contestant);
  }
  if (!measurement.core_shares.empty())
    entry["core_share"] = median(measurement.core_shares);
  if (measurement.limit > 0)
    entry["limit"] = {{"name", measurement.limit_name}, {"per_second", measurement.limit}};
  if (const Contestant* peer = fastest_peer(measurement)) {
    entry["fastest_peer"] = peer->name;
    entry["speedup"] = speedup_over(measurement, *peer);
  }
  return entry;
}

Row row_of(const Measurement& measurement, const Contestant& contestant) {
  Row row{contestant.name, contestant.error ? fmt::format("{:.1e}", *contestant.error) : ""};
  if (!contestant.milliseconds.empty()) {
    const double rate = rate_of(measurement, contestant);
    const auto [least, most] = std::ranges::minmax(contestant.milliseconds);
    row.push_back(fmt::format("{:.3f}", median(contestant.milliseconds)));
    row.push_back(fmt::format("{:.3f}-{:.3f}", least, most));
    row.push_back(fmt::format("{:.1f}", rate / giga));
    row.push_back(measurement.limit > 0 ? fmt::format("{:.0f}%", 100 * rate / measurement.limit)
                                        : "");
  }
  return row;
}

void print_text(const Measurement& measurement) {
  const char* unit = measurement.memory_bound ? "GB" : "GFLOP";
  fmt::print("\n{}, {}, {}{}: {} rows of width {} in {} segments, {:.3g} {}\n",
             measurement.benchmark, measurement.workload, to_string(measurement.dtype),
             measurement.allow_tf32 ? " with TF32" : "", measurement.rows, measurement.width,
             measurement.segments, measurement.work / giga, unit);
  std::vector<Row> rows{{"", "error"}};
  if (!measurement.contestants.front().milliseconds.empty())
    rows.front().insert(rows.front().end(),
                        {"median ms", "range", fmt::format("{}/s", unit), "of limit"});
  for (const Contestant& contestant : measurement.contestants) {
    Row& row = rows.emplace_back(row_of(measurement, contestant));
    row.resize(rows.front().size());
    row.push_back(contestant.remark);
  }
  print_table(rows);
  fmt::print("  The error is against float64 on {} rows, and may be {:.0e}.\n",
             measurement.rows_checked, measurement.tolerance);
  if (measurement.limit > 0)
    fmt::print("  The limit is the {}, {:.1f} {}/s.\n", measurement.limit_name,
               measurement.limit / giga, unit);
  if (const Contestant* peer = fastest_peer(measurement))
    fmt::print("  Serra is {:.2f}x as fast as the fastest peer, {}.\n",
               speedup_over(measurement, *peer), peer->name);
  if (!measurement.core_shares.empty() && median(measurement.core_shares) < least_fair_share)
    fmt::print("  Do not rely on these times: other work left only {:.0f}% of the cores free.\n",
               100 * median(measurement.core_shares));
}

} // namespace

Report::Report(Device device, std::string_view peer_versions, bool json) : json_(json) {
  if (json) {
    print_json({{"device", to_string(device)},
                {"name", device.name()},
                {"threads", cpu_threads()},
                {"peers", peer_versions}});
    return;
  }
  fmt::print("Device: {}, {}", to_string(device), device.name());
  if (device.is_cpu())
    fmt::print(", {} threads", cpu_threads());
  if (device.kind() == DeviceKind::sim)
    fmt::print("\nResults are checked. Times are not measured, as only a GPU can give them.");
  if (!peer_versions.empty())
    fmt::print("\nPeers: {}", peer_versions);
  fmt::print("\n");
}

void Report::add(const Measurement& measurement) const {
  if (json_)
    print_json(describe(measurement));
  else
    print_text(measurement);
  std::fflush(stdout);
}

void Report::finish() const {
  const auto statistics = jit_statistics();
  if (json_)
    print_json({{"compiled", statistics.compiled},
                {"compile_ms", statistics.compile_ms},
                {"disk_hits", statistics.disk_hits}});
  else
    fmt::print("\nKernels: {} compiled in {:.0f} ms, {} from the disk cache\n", statistics.compiled,
               statistics.compile_ms, statistics.disk_hits);
}

} // namespace serra::cli
