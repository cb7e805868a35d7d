#include "bench/report.h"

#include "bench/summary.h"
#include "runtime/lib/file.h"
#include "serra/jit/control.h"
#include "tools/serra/table.h"

#include <cstring>
#include <unistd.h>

namespace serra::cli {
namespace {

constexpr double giga = 1e9;

Row row_of(const Json& record, const Json& contestant) {
  // JSON has no infinity.
  Row row{text(contestant, "name"), ""};
  if (contestant.contains("error"))
    row[1] = contestant["error"].is_number() && std::isfinite(number(contestant, "error"))
                 ? fmt::format("{:.1e}", number(contestant, "error"))
                 : "inf";
  if (contestant.contains("median_ms")) {
    const double rate = number(contestant, "per_second");
    const auto [least, most] =
        std::ranges::minmax(contestant["turns_ms"].get<std::vector<double>>());
    row.push_back(fmt::format("{:.3f}", number(contestant, "median_ms")));
    row.push_back(fmt::format("{:.3f}-{:.3f}", least, most));
    row.push_back(fmt::format("{:.1f}", rate / giga));
    if (record.contains("limit"))
      row.push_back(fmt::format("{:.0f}%", 100 * rate / number(record["limit"], "per_second")));
  }
  return row;
}

void print_record(const Json& record) {
  const bool memory_bound = record.contains("bytes");
  const char* unit = memory_bound ? "GB" : "GFLOP";
  fmt::print("\n{} {}, {}, {}{}: {} rows of width {} in {} segments, {:.3g} {}\n",
             text(record, "op"), text(record, "direction"), text(record, "workload"),
             text(record, "dtype"), record["allow_tf32"].get<bool>() ? " with TF32" : "",
             record["rows"].dump(), record["width"].dump(), record["segments"].dump(),
             number(record, memory_bound ? "bytes" : "flop") / giga, unit);
  const Json& serra = record["contestants"][0];
  if (!serra.contains("error")) {
    fmt::print("  {}\n", text(serra, "remark"));
    return;
  }
  std::vector<Row> rows{{"", "error"}};
  if (serra.contains("median_ms"))
    rows.front().insert(rows.front().end(),
                        {"median ms", "range", fmt::format("{}/s", unit), "of limit"});
  for (const Json& contestant : record["contestants"]) {
    Row& row = rows.emplace_back(row_of(record, contestant));
    row.resize(rows.front().size());
    row.push_back(contestant.value("remark", ""));
  }
  print_table(rows);
  fmt::print("  The error is against float64 on {} segments, and may be {:.0e}.\n",
             record["segments_checked"].dump(), number(record, "tolerance"));
  if (record.contains("limit"))
    fmt::print("  The limit is the {}, {:.1f} {}/s{}.\n", text(record["limit"], "name"),
               number(record["limit"], "per_second") / giga, unit,
               record.value("beyond_cache", true) ? "" : ", on data that fits in the cache");
  if (record.contains("speedup"))
    fmt::print("  Serra is {:.2f}x as fast as the fastest peer, {}.\n", number(record, "speedup"),
               text(record, "fastest_peer"));
  if (record.value("core_share", 1.0) < least_fair_share)
    fmt::print("  Do not rely on these times: other work left only {:.0f}% of the cores free.\n",
               100 * number(record, "core_share"));
}

std::string describe_device(const Json& heading) {
  return text(heading, "device") == "cpu"
             ? fmt::format("{}, {} threads", text(heading, "name"), heading.at("threads").dump())
             : text(heading, "name");
}

std::string caption_of(const Json& heading) {
  return fmt::format("{}; {}", describe_device(heading), text(heading, "peers"));
}

bool same_job(const Json& a, const Json& b) {
  return std::ranges::all_of(std::array{"op", "direction", "workload", "dtype"},
                             [&](const char* field) { return a.at(field) == b.at(field); });
}

} // namespace

void cannot(const char* verb, const std::filesystem::path& path) {
  fail("cannot {} {}: {}", verb, path.string(), std::strerror(errno));
}

ReportSink::ReportSink(ReportOptions options) : options_(std::move(options)) {
  if (!options_.chart.empty() && access(absolute(options_.chart).parent_path().c_str(), W_OK) != 0)
    cannot("write", options_.chart);
  if (options_.save.empty())
    return;
  saved_.open(options_.save, std::ios::app);
  if (!saved_)
    cannot("write", options_.save);
}

void ReportSink::emit(const Json& line) {
  if (saved_.is_open() && !(saved_ << json_line(line) << std::flush))
    cannot("write", options_.save);
  if (options_.json)
    print_json(line);
}

void ReportSink::save_chart(std::string_view svg) const {
  naming_file("write", options_.chart, [&] { save_file(options_.chart, std::array{svg}); });
}

void Report::start(Device device, std::string_view peer_versions) {
  const Json heading{{"device", to_string(device)},
                     {"name", device.name()},
                     {"threads", cpu_threads()},
                     {"peers", peer_versions}};
  ran_ = true;
  caption_ = caption_of(heading);
  emit(heading);
  if (options_.json)
    return;
  fmt::print("Device: {}, {}\n", to_string(device), describe_device(heading));
  if (device.kind() == DeviceKind::sim)
    fmt::print("Results are checked. Times are not measured, as only a GPU can give them.\n");
  if (!peer_versions.empty())
    fmt::print("Peers: {}\n", peer_versions);
}

void Report::add(const Json& record) {
  records_.push_back(record);
  emit(record);
  if (!options_.json)
    print_record(record);
  std::fflush(stdout);
}

void Report::load(const std::vector<std::filesystem::path>& files) {
  for (const std::filesystem::path& path : files) {
    std::ifstream file(path);
    int count = 0;
    for (std::string line; std::getline(file, line);) {
      ++count;
      try {
        const Json record = Json::parse(line);
        if (record.contains("device") && (caption_.empty() || !text(record, "peers").empty()))
          caption_ = caption_of(record);
        if (!record.contains("op"))
          continue;
        // Reads every field that the summary will, while the line is known.
        summarise({&record, 1});
        records_.push_back(record);
        const auto first = std::ranges::find_if(
            records_, [&](const Json& other) { return same_job(other, record); });
        if (first != records_.end() - 1) {
          *first = record;
          records_.pop_back();
        }
      } catch (const Json::exception& error) {
        fail("{}:{} is not a line that serra bench saved: {}", path.string(), count, error.what());
      }
    }
    if (!file.eof())
      cannot("read", path);
  }
  if (records_.empty())
    fail("there are no measurements in {}", files.front().string());
}

void Report::finish() {
  const Json summary = summarise(records_);
  const auto statistics = jit_statistics();
  emit({{"compiled", statistics.compiled},
        {"compile_ms", statistics.compile_ms},
        {"disk_hits", statistics.disk_hits},
        {"tuned", statistics.tuned},
        {"summary", summary}});
  if (!options_.json && (!ran_ || records_.size() > 1))
    print_summary(summary);
  if (!options_.json && ran_)
    fmt::print("\nKernels: {} compiled in {:.0f} ms, {} from the disk cache{}\n",
               statistics.compiled, statistics.compile_ms, statistics.disk_hits,
               statistics.tuned ? fmt::format("; {} tunings", statistics.tuned) : "");
  if (!options_.chart.empty())
    save_chart(draw_chart(summary, caption_));
}

} // namespace serra::cli
