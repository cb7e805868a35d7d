#include "bench/sentences/report.h"

#include "support/fail.h"
#include "tools/serra/table.h"

#include <algorithm>

namespace serra::cli {
namespace {

Json fastest_forms(const Json& contestants) {
  Json fastest = Json::object();
  for (const Json& form : contestants) {
    if (!form.contains("peer") || !form.contains("median_ms"))
      continue;
    const double milliseconds = number(form, "median_ms");
    Json& best = fastest[text(form, "peer")];
    if (best.is_null() || milliseconds < number(best, "median_ms"))
      best = {{"name", form.at("name")},
              {"median_ms", milliseconds},
              {"speedup", milliseconds / number(contestants.at(0), "median_ms")}};
  }
  return fastest;
}

Row row_of(const Json& contestant) {
  Row row{text(contestant, "name"), "", "", "", "", contestant.value("remark", "")};
  if (contestant.contains("error")) {
    row[1] = fmt::format("{:.1e}", number(contestant, "error"));
    row[2] = fmt::format("{:.4f}", number(contestant, "cosine"));
  }
  if (contestant.contains("median_ms")) {
    const std::vector<double> turns = contestant.at("turns_ms");
    if (turns.empty())
      fail("{} has a median but no turns", row[0]);
    row[3] = fmt::format("{:.2f}", number(contestant, "median_ms"));
    row[4] = fmt::format("{:.2f}-{:.2f}", std::ranges::min(turns), std::ranges::max(turns));
  }
  return row;
}

void print_record(const Json& record) {
  fmt::print("\n{}, {}: {} tokens in a batch of {} by {}, {:.3g} GFLOP\n", text(record, "workload"),
             text(record, "precision"), number(record, "tokens"), number(record, "sentences"),
             number(record, "longest"), number(record, "flop") / 1e9);
  std::vector<Row> rows{{"", "error", "cosine", "median ms", "range"}};
  for (const Json& contestant : record.at("contestants"))
    rows.push_back(row_of(contestant));
  print_table(rows);
  if (!record.contains("fma_peak"))
    return;
  fmt::print("  Serra does {:.0f} GFLOP/s, and the FMA peak in f32 is {:.0f}.\n",
             number(record, "flop") / number(record.at("contestants").at(0), "median_ms") / 1e6,
             number(record, "fma_peak") / 1e9);
  for (const Json& form : record.at("fastest"))
    fmt::print("  Serra is {:.2f}x as fast as {}.\n", number(form, "speedup"), text(form, "name"));
  if (number(record, "core_share") < least_fair_share)
    fmt::print("  Do not rely on these times: other work left only {:.0f}% of the cores free.\n",
               100 * number(record, "core_share"));
}

} // namespace

void SentenceReport::add(Json record) {
  Json fastest = fastest_forms(record.at("contestants"));
  record["fastest"] = std::move(fastest);
  emit(record);
  if (!options_.json) {
    if (records_.empty())
      fmt::print("all-MiniLM-L6-v2 on {}, {} threads, beside {}\n"
                 "The error is the largest against float64, and the cosine the lowest of a "
                 "mean-pooled sentence.\n",
                 text(record, "cpu"), number(record, "threads"), text(record, "peers"));
    print_record(record);
  }
  std::fflush(stdout);
  std::erase_if(records_, [&](const Json& earlier) {
    return earlier.at("workload") == record.at("workload") &&
           earlier.at("precision") == record.at("precision");
  });
  records_.push_back(std::move(record));
}

void SentenceReport::load(const std::filesystem::path& file) {
  std::ifstream lines(file);
  if (!lines)
    cannot("read", file);
  try {
    for (std::string line; std::getline(lines, line);)
      add(Json::parse(line));
    finish();
  } catch (const Json::exception& error) {
    fail("{} is not a run of bench sentences: {}", file.string(), error.what());
  }
}

void SentenceReport::finish() const {
  if (!options_.chart.empty())
    save_chart(draw_sentence_chart(records_));
}

} // namespace serra::cli
