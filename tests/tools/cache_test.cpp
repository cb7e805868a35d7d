// `serra cache`.

#include "tests/tools/command.h"

#include <nlohmann/json.hpp>

namespace serra::test {

namespace fs = std::filesystem;

TEST_CASE("serra cache lists and clears what runs have stored", "[command]") {
  const TemporaryDirectory folder;
  const std::string path = folder.path() / "a $cache";
  const ScopedVariable directory("SERRA_CACHE_DIR", path.c_str()), limit("SERRA_CACHE_LIMIT", "2M");
  CHECK(run_serra({"cache", "path"}).out == path + "\n");
  CHECK(run_serra({"cache"}).out == "0 entries in " + path + ": 0.0 KiB of at most 2.0 MiB\n");
  CHECK(run_serra({"cache", "clear"}).status == 0);
  CHECK_FALSE(fs::exists(path));

  const CaseFile file(attention_case());
  REQUIRE(run_serra({"run", file.path, "--device", "sim"}).status == 0);
  const std::vector<fs::path> stored = folder.files();
  fs::last_write_time(stored.at(0), fs::file_time_type::clock::now() - std::chrono::hours(50));
  CHECK_THAT(run_serra({"cache", "list"}).out,
             says("attention") && says("kernel   sm_80") && says("2 d ago"));
  const auto listing = nlohmann::json::parse(run_serra({"cache", "list", "--json"}).out);
  REQUIRE(listing["entries"].size() == stored.size());
  const auto& oldest = listing["entries"].back();
  CHECK(oldest["file"] == stored[0].filename().string());
  CHECK(oldest["bytes"] == fs::file_size(stored[0]));
  CHECK(oldest["age_seconds"] >= 50 * 3600);
  CHECK((listing["path"] == path && listing["limit"] == 2 << 20));

  const auto cleared = nlohmann::json::parse(run_serra({"cache", "--json", "clear"}).out);
  CHECK((cleared["removed"] == stored.size() && cleared["bytes"] == listing["bytes"]));
  CHECK(folder.files().empty());
}

TEST_CASE("serra cache says what is wrong with the cache", "[command]") {
  const TemporaryDirectory folder;
  const ScopedVariable directory("SERRA_CACHE_DIR", folder.path().c_str());
  const auto refused = [](const char* verb, const char* cause) {
    const Outcome outcome = run_serra({"cache", verb});
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, says(cause));
  };
  refused("purge", "purge");
  fs::permissions(folder.path(), fs::perms::all);
  refused("list", "other users can write there");
  refused("clear", "other users can write there");
  const ScopedVariable limit("SERRA_CACHE_LIMIT", "lots");
  refused("list", "SERRA_CACHE_LIMIT is 'lots'");
}

} // namespace serra::test
