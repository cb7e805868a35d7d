// Many threads at every shared part of the JIT. Any build checks the results, and the tsan preset
// also checks the way to them.

#include "serra/jit/cache.h"
#include "serra/serra.h"
#include "tests/support/devices.h"
#include "tests/support/process.h"
#include "tests/support/tensors.h"

#include <future>
#include <latch>

using namespace serra;
using namespace serra::test;

namespace {

constexpr int threads = 4;
constexpr i64 length = 64;

struct FreshCache {
  TemporaryDirectory folder;
  ScopedVariable variable{"SERRA_CACHE_DIR", folder.path().c_str()};
};

/// Starts `work` on all threads at once, each with its number and a stream. Catch's assertions are
/// for one thread, so it returns its verdict.
void together(Device device, const std::function<bool(int, const Stream&)>& work) {
  std::latch ready(threads);
  std::array<std::future<bool>, threads> verdicts;
  for (int thread = 0; thread < threads; ++thread)
    verdicts[thread] = std::async(std::launch::async, [&, thread] {
      ready.arrive_and_wait();
      return work(thread, Stream::create(device));
    });
  for (std::future<bool>& verdict : verdicts)
    CHECK(verdict.get());
}

Kernel adder(int amount) {
  return {"add", [amount](const Dense<f32>& x, Const<int> tile) {
            const Tile start = program_id(0) * tile;
            store(x, {start}, load(x, {start}, {tile}) + amount);
          }};
}

bool adds(const Stream& stream, const Kernel& kernel, int amount, int tile = 8) {
  const Tensor x = upload(stream, DType::f32, iota(length));
  kernel.launch(stream, length / tile, x, tile);
  return download(x) == iota(length, amount);
}

} // namespace

DEVICE_TEST_CASE("threads share kernels, on a cold cache and a warm one", "[threads]") {
  const FreshCache cache;
  for (const int to_compile : {2 + threads, 0}) {
    const i64 before = jit_statistics().compiled;
    const Kernel shared = adder(-1);
    together(device, [&](int thread, const Stream& stream) {
      // Equal kernels, which share a binary with `shared`, and one of this thread's alone.
      const Kernel equal = adder(-1), own = adder(thread);
      bool right = true;
      for (int round = 0; round < 20; ++round) {
        right &= adds(stream, shared, -1, 8 << (thread + round) % 2);
        right &= adds(stream, equal, -1) && adds(stream, own, thread);
        right &= device.is_cpu() || !compiled_kernels().empty();
      }
      return right;
    });
    CHECK(jit_statistics().compiled - before == to_compile);
  }
}

DEVICE_TEST_CASE("threads launch while entries are evicted, listed and cleared", "[threads]") {
  const FreshCache cache;
  const ScopedVariable limit("SERRA_CACHE_LIMIT", "32K");
  together(device, [](int thread, const Stream& stream) {
    bool right = true;
    for (int round = 0; round < 4; ++round) {
      const int amount = (thread + 3 * round) % 9;
      right &= adds(stream, adder(amount), amount);
      for (const CacheEntry& entry : cache_entries())
        right &= entry.name == "add";
      if (thread == 0 && round == 0)
        clear_cache();
    }
    return right;
  });
  CHECK(cache_entries().size() <= 7);
}

DEVICE_TEST_CASE("threads call operators under one reporter", "[threads]") {
  const FreshCache cache;
  set_reporter(trace_reporter(1, cache.folder.path() / "trace"));
  together(device, [](int thread, const Stream& stream) {
    bool right = true;
    for (int round = 0; round < 5; ++round) {
      const Tensor ones = Tensor::full(stream, DType::f32, {16, 16}, 1);
      const JaggedTensor rows{ones, offsets_of(stream, {4, 4, 4, 4})};
      right &= (thread + round) % 2 ? download(jagged_softmax(stream, rows, 4)) == Values(256, 0.25)
                                    : download(matmul(stream, ones, ones)) == Values(256, 16);
    }
    return right;
  });
  set_reporter(nullptr);
}

DEVICE_TEST_CASE("threads share an autotuner", "[threads]") {
  const FreshCache cache;
  const Kernel kernel = adder(1);
  const Autotuner tuner("add", {{{8}, 1}, {{16}, 1}, {{32}, 1}});
  const i64 before = jit_statistics().tuned;
  set_tuning_mode(TuningMode::tune);
  together(device, [&](int thread, const Stream& stream) {
    const Tensor x = upload(stream, DType::f32, iota(length));
    for (int round = 0; round < 4; ++round)
      tuner.launch(stream, {.widths = {(thread + round) % 2}}, [&](const TileConfig& config) {
        kernel.launch(stream, length / config.tiles[0], config.options(), x, config.tiles[0]);
      });
    return download(x) == iota(length, 4);
  });
  set_tuning_mode(TuningMode::cache_only);
  CHECK(jit_statistics().tuned - before == 2);
}

DEVICE_TEST_CASE("threads compile one graph, and run one model in their own contexts",
                 "[threads]") {
  const FreshCache cache;
  graph::Graph g;
  const graph::Value x = g.input("x", DType::f32, {g.dimension("B", 1, 8), 16});
  g.output("y", softmax(relu(x - 1), 1));
  std::array<std::optional<graph::Model>, threads> models;
  together(device, [&](int thread, const Stream&) {
    return models[thread].emplace(compile(g, device)).report().launches > 0;
  });
  together(device, [&](int thread, const Stream& stream) {
    graph::Context context(*models[0], stream);
    const graph::NamedTensors inputs{{"x", Tensor::zeros(stream, DType::f32, {thread + 2, 16})}};
    const graph::NamedTensors outputs = context.allocate_outputs(inputs);
    // From the second on, a GPU replays a graph.
    for (int round = 0; round < 10; ++round)
      context.run_into(outputs, inputs);
    return download(outputs.at("y")) == Values(16 * (thread + 2), 1.0 / 16);
  });
}

GPU_TEST_CASE("a thread may wait for the device while contexts make their graphs", "[threads]") {
  graph::Graph g;
  graph::Value x = g.input("x", DType::f32, {16, 16});
  // Many launches, so that the waits fall among them.
  for (int step = 0; step < 20; ++step)
    x = softmax(x, step % 2);
  g.output("y", x);
  const graph::Model model = compile(g, device);
  std::atomic<int> running = threads / 2;
  together(device, [&](int thread, const Stream& own) {
    if (thread % 2) {
      while (running > 0)
        device.synchronize();
      return true;
    }
    const std::shared_ptr<void> leave(nullptr, [&](void*) { --running; });
    const graph::NamedTensors inputs{{"x", Tensor::zeros(own, DType::f32, {16, 16})}};
    bool right = true;
    for (int round = 0; round < 5; ++round) {
      graph::Context context(model, own);
      const graph::NamedTensors outputs = context.allocate_outputs(inputs);
      context.run_into(outputs, inputs);
      context.run_into(outputs, inputs);
      right &= context.replays() == 1 && download(outputs.at("y")) == Values(256, 1.0 / 16);
    }
    return right;
  });
}
