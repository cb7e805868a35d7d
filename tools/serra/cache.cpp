// serra cache: shows and clears the kernel cache.

#include "serra/jit/cache.h"
#include "tools/serra/commands.h"
#include "tools/serra/json.h"
#include "tools/serra/table.h"

#include <CLI/CLI.hpp>
#include <fmt/core.h>

namespace serra::cli {
namespace {

std::string size_text(std::int64_t bytes) {
  auto size = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"})
    if ((size /= 1024) < 1024)
      return fmt::format("{:.1f} {}", size, unit);
  return fmt::format("{:.1f} TiB", size / 1024);
}

std::int64_t age_seconds(const CacheEntry& entry) {
  const auto age = std::chrono::system_clock::now() - entry.last_used;
  return std::max<std::int64_t>(0, std::chrono::floor<std::chrono::seconds>(age).count());
}

std::string age_text(std::int64_t seconds) {
  for (const auto& [length, unit] : {std::pair(86400, "d"), {3600, "h"}, {60, "min"}})
    if (seconds >= length)
      return fmt::format("{} {}", seconds / length, unit);
  return fmt::format("{} s", seconds);
}

/// A name must not start a line of its own, or steer a terminal.
std::string cell_of(std::string text) {
  constexpr std::size_t widest = 56;
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text.empty() ? "-" : text.size() > widest ? text.substr(0, widest - 3) + "..." : text;
}

const char* kind_of(const CacheEntry& entry) {
  return entry.kind == CacheEntry::Kind::tuning ? "tuning" : "kernel";
}

void list(bool as_json) {
  const std::int64_t limit = cache_limit();
  const std::vector<CacheEntry> entries = cache_entries();
  std::int64_t total = 0;
  Json objects = Json::array();
  std::vector<Row> rows{{"name", "kind", "target", "size", "last used"}};
  for (const CacheEntry& entry : entries) {
    total += entry.bytes;
    objects.push_back({{"file", entry.file},
                       {"kind", kind_of(entry)},
                       {"name", entry.name},
                       {"target", entry.target},
                       {"bytes", entry.bytes},
                       {"age_seconds", age_seconds(entry)}});
    rows.push_back({cell_of(entry.name), kind_of(entry), cell_of(entry.target),
                    size_text(entry.bytes), age_text(age_seconds(entry)) + " ago"});
  }
  const std::string path = cache_directory();
  if (as_json)
    return print_json({{"path", path}, {"bytes", total}, {"limit", limit}, {"entries", objects}});
  if (!entries.empty())
    print_table(rows);
  fmt::print("{} {} in {}: {} of at most {}\n", entries.size(),
             entries.size() == 1 ? "entry" : "entries", path, size_text(total), size_text(limit));
}

void clear(bool as_json) {
  const auto [files, bytes] = clear_cache();
  const std::string path = cache_directory();
  if (as_json)
    return print_json({{"path", path}, {"removed", files}, {"bytes", bytes}});
  fmt::print("Removed {} {} from {}: {}\n", files, files == 1 ? "file" : "files", path,
             size_text(bytes));
}

void show_path(bool as_json) {
  const std::string path = cache_directory();
  if (as_json)
    return print_json({{"path", path}});
  fmt::print("{}\n", path);
}

} // namespace

void add_cache_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("cache", "List or clear the compiled kernels on disk");
  command.require_subcommand(0, 1)->fallthrough();
  const CLI::Option* json = command.add_flag("--json")->description("Print one JSON object");
  command.add_subcommand("list", "List the entries, the last used first; the default");
  const CLI::App* clears = command.add_subcommand("clear", "Remove the entries, and nothing else");
  const CLI::App* locates = command.add_subcommand("path", "Print the cache's folder");
  command.callback([=] {
    (clears->parsed() ? clear : locates->parsed() ? show_path : list)(json->count());
  });
}

} // namespace serra::cli
