#include "serra/runtime/cpu_team.h"
#include "serra/runtime/error.h"
#include "tests/runtime/kernels.h"
#include "tests/support/process.h"
#include "tests/support/tensors.h"

#include <atomic>
#include <cstring>
#include <thread>

namespace serra::test {
namespace {

bool runs_each_once(Grid grid) {
  const Tensor counts = Tensor::zeros(Device::cpu(), DType::i32, {grid[0] * grid[1] * grid[2]});
  count(counts, grid);
  return counts.to_vector<i32>() == std::vector<i32>(counts.numel(), 1);
}

} // namespace

TEST_CASE("every program of a CPU grid runs once", "[launch]") {
  const Grid grid = GENERATE(Grid{1, 1, 1}, Grid{7, 5, 3}, Grid{80'000, 1, 1}, Grid{1, 70'000, 2},
                             Grid{0, 4, 4}, Grid{4, 4, 0});
  CHECK(runs_each_once(grid));
}

TEST_CASE("a CPU grid that is negative or too large is refused", "[launch]") {
  constexpr i32 most = 2'147'483'647;
  CHECK_THROWS_WITH(count({}, {1, -2, 1}), says("[1, -2, 1] has a negative size"));
  CHECK_THROWS_WITH(count({}, {most, most, most}), says("more than 2^62 programs"));
}

TEST_CASE("each thread has its own aligned scratch", "[launch]") {
  constexpr std::size_t bytes = 1 << 16;
  static std::atomic<int> good;
  const auto entry = [](const cpu::Program* program) {
    auto* scratch = static_cast<unsigned char*>(program->scratch);
    std::memset(scratch, program->id[0], bytes);
    std::this_thread::yield();
    good += reinterpret_cast<std::uintptr_t>(scratch) % 64 == 0 && scratch[0] == program->id[0] &&
            scratch[bytes - 1] == program->id[0];
  };
  cpu::launch(entry, nullptr, {200, 1, 1}, bytes);
  CHECK(good == 200);
}

TEST_CASE("with one thread a kernel runs on its caller", "[launch]") {
  static const auto caller = std::this_thread::get_id();
  static std::atomic<int> on_caller;
  const int before = cpu_threads();
  set_cpu_threads(1);
  CHECK(cpu_threads() == 1);
  cpu::launch([](const cpu::Program*) { on_caller += std::this_thread::get_id() == caller; },
              nullptr, {10'000, 1, 1}, 0);
  set_cpu_threads(before);
  CHECK(on_caller == 10'000);
  CHECK(cpu_threads() == before);
  CHECK_THROWS_WITH(set_cpu_threads(0), says("at least 1, but is 0"));
}

TEST_CASE("a team of the caller's runs CPU kernels, but not in a forked child", "[launch]") {
  static int teams = 0;
  set_cpu_team([](int threads, void (*task)(void*), void* context) {
    ++teams;
    const std::jthread other(task, context);
    task(context);
  });
  CHECK(runs_each_once({97, 11, 2}));
  CHECK_THROWS_AS(cpu::launch([](const cpu::Program*) {}, nullptr, {4, 1, 1}, SIZE_MAX / 2),
                  OutOfMemory);
  const int used = teams;
  CHECK(used == (cpu_threads() > 1 ? 2 : 0));
  CHECK(Child([&] { return runs_each_once({97, 11, 2}) && teams == used; }).succeeded());
  set_cpu_team(nullptr);
  CHECK(runs_each_once({97, 11, 2}));
  CHECK(teams == used);
}

TEST_CASE("many threads launch on the CPU at once", "[launch]") {
  std::atomic<int> good = 0;
  {
    std::array<std::jthread, 6> threads;
    for (auto& thread : threads)
      thread = std::jthread([&] {
        for (int round = 0; round < 20; ++round)
          good += runs_each_once({97, 11, 2});
      });
  }
  CHECK(good == 120);
}

TEST_CASE("a child forked while others launch and allocate can do both", "[launch]") {
  REQUIRE(runs_each_once({100'000, 1, 1}));
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested())
      runs_each_once({40'000, 1, 1});
  });
  for (int round = 0; round < 10; ++round)
    CHECK(Child([] { return runs_each_once({40'000, 1, 1}); }).succeeded());
  CHECK(runs_each_once({100'000, 1, 1}));
}

} // namespace serra::test
