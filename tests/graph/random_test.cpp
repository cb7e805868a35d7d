// Random graphs give the same results optimised and as written.

#include "tests/graph/random_graph.h"

#include <cmath>
#include <cstdio>

namespace serra::test {
namespace {

/// Gives how often each pattern applied.
std::map<std::string, i64> compare(const Stream& stream, std::uint64_t first, std::uint64_t end) {
  std::map<std::string, i64> rewrites;
  for (std::uint64_t seed = first; seed < end; ++seed) {
    CAPTURE(seed);
    Harness t = random_graph(seed);
    const std::vector<Tensor> expected = t.run(stream, {.optimize = false}), actual = t.run(stream);
    for (const auto& [pattern, count] : t.report.rewrites)
      rewrites[pattern] += count;
    for (std::size_t output = 0; output < expected.size(); ++output) {
      CAPTURE(output);
      // Terms near 1 may cancel, so the error is relative to at least that.
      Values ours = download(actual[output]), theirs = download(expected[output]);
      ours.push_back(1);
      theirs.push_back(1);
      CHECK(std::ranges::none_of(theirs, [](double value) { return std::isnan(value); }));
      CHECK(relative_error(ours, theirs) <= tolerance(actual[output].dtype()));
    }
  }
  return rewrites;
}

void compare_all(Device device) {
  for (const auto& [pattern, count] : compare(Stream::create(device), 0, 500)) {
    CAPTURE(pattern);
    CHECK(count > 0);
    std::printf("%6ld %s\n", count, pattern.c_str());
  }
}

} // namespace

PORTABLE_TEST_CASE("a slice of the random graphs agree", "[random]") {
  // The devices share out the motifs.
  compare(stream, device.is_cpu() ? 0 : 5, device.is_cpu() ? 5 : 8);
}

TEST_CASE("a fused comparison sees 16-bit values as they would be stored", "[random]") {
  Harness t;
  const Value x = t.input(upload({}, F16, {2048, 0.1}));
  t.output(equal(x + 0.5, x));
  t.output(equal(x, 0.1));
  const std::vector<Tensor> results = t.run({});
  CHECK(download(results[0]) == Values{1, 0});
  CHECK(download(results[1]) == Values{0, 1});
}

TEST_CASE("random graphs survive printing, and being optimised twice", "[random]") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const Device device = seed % 2 == 0 ? Device::cpu() : Device::cuda();
    const std::string text = optimize(random_graph(seed).graph, device).text();
    const Graph read = Graph::parse(text);
    CHECK(read.text() == text);
    CHECK_NOTHROW(optimize(read, device));
  }
}

TEST_CASE("500 random graphs agree on the CPU, and every pattern applies", "[.][all-cpu]") {
  compare_all(Device::cpu());
}

TEST_CASE("500 random graphs agree on the simulator, and every pattern applies", "[.][all-sim]") {
  compare_all(Device::sim());
}

} // namespace serra::test
