// Keeps a target working without libFuzzer: its seeds must be accepted, and damaged copies of them
// must be survived.

#include "tests/fuzz/parsers/target.h"

#include <fmt/core.h>

#include <random>

using namespace serra::fuzz;

int main() {
  constexpr int damaged = 1000;
  const std::vector<std::string> all = seeds();
  expect(!all.empty(), "there are seeds");
  for (const std::string& seed : all)
    expect(accepts(seed), "every seed is accepted");

  std::mt19937 random(0);
  int refused = 0;
  for (int round = 0; round < damaged; ++round) {
    std::string bytes = all[round % all.size()];
    const std::size_t at = random() % bytes.size();
    if (round % 4 == 0)
      bytes.resize(at);
    else
      bytes[at] = static_cast<char>(random());
    refused += !accepts(bytes);
  }
  expect(refused > 0, "some damage is noticed");
  fmt::print("{} seeds; {} of {} damaged copies were refused\n", all.size(), refused, damaged);
}
