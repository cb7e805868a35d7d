// Contexts: their memory, their checks, replay, and many of them at once.

#include "serra/jit/control.h"
#include "serra/runtime/capture.h"
#include "serra/runtime/error.h"
#include "tests/graph/harness.h"

#include <cmath>
#include <future>
#include <numeric>

namespace serra::test {
namespace {

/// Generated kernels and an operator of the registry, over two dimensions.
Harness pooled_rows() {
  Harness t;
  const JaggedValue x = t.jagged(F32, 5, {3, 0, 2});
  const Value hidden = tanh(gemm(x.values, t.weight(F32, {5, 7})));
  t.output(sum(to_padded({hidden, x.offsets}, 4), 1));
  return t;
}

NamedTensors request(const Stream& stream, const std::vector<i64>& lengths, i64 rows, int seed) {
  return {{"x0", random_tensor(stream, F32, {rows, 5}, seed)},
          {"x0.offsets", offsets_of(stream, lengths)}};
}

Values expected_for(const Harness& t, const NamedTensors& inputs) {
  const Doubles x = inputs.at("x0"), offsets = inputs.at("x0.offsets"), w = t.weight_values(0);
  return Doubles({offsets.shape[0] - 1, 7},
                 [&](auto& i) {
                   const auto first = i64(offsets[{i[0]}]), rows = i64(offsets[{i[0] + 1}]) - first;
                   return sum_of(std::min<i64>(rows, 4), [&](i64 row) {
                     return std::tanh(
                         sum_of(5, [&](i64 k) { return x[{first + row, k}] * w[{k, i[1]}]; }));
                   });
                 })
      .values;
}

void check_run(const Harness& t, const NamedTensors& outputs, const NamedTensors& inputs) {
  CHECK(relative_error(download(outputs.at("y0")), expected_for(t, inputs)) <= tolerance(F32));
}

} // namespace

PORTABLE_TEST_CASE("no run compiles or allocates, whatever its sizes", "[executor]") {
  const Harness t = pooled_rows();
  Context context(compile(t.graph, device, t.weights), stream);
  const i64 traced = jit_statistics().traced;
  for (const std::vector<i64>& lengths :
       {std::vector<i64>{3, 0, 9}, {}, {0}, {1}, std::vector<i64>(16, 16)}) {
    const NamedTensors inputs =
        request(stream, lengths, std::accumulate(lengths.begin(), lengths.end(), i64(0)), 1);
    const NamedTensors outputs = context.allocate_outputs(inputs);
    const auto allocations = memory_use(device).allocations;
    context.run_into(outputs, inputs);
    CHECK(memory_use(device).allocations == allocations);
    check_run(t, outputs, inputs);
  }
  CHECK(jit_statistics().traced == traced);
}

TEST_CASE("an operator's temporaries come from the arena", "[executor]") {
  Harness t;
  const Value lengths =
      t.input(Tensor::full({}, DType::i32, {40'000}, 2), {t.dimension("B", 0, 50'000, 40'000)});
  t.output(call("asynchronous_complete_cumsum", {{"t_in", lengths}})[0]);
  Context context(compile(t.graph, Device::cpu()), {});
  const NamedTensors outputs = context.allocate_outputs(t.inputs);
  const auto allocations = memory_use({}).allocations;
  context.run_into(outputs, t.inputs);
  CHECK(memory_use({}).allocations == allocations);
  CHECK(download(outputs.at("y0")).back() == 80'000);
}

TEST_CASE("so does the schedule of a skewed batch", "[executor]") {
  Graph graph;
  const JaggedValue x =
      graph.jagged_input("x", F32, {graph.dimension("S", 0, 9000), 2}, graph.dimension("B", 1, 4));
  graph.output("y", call("sll_jagged_softmax",
                         {{"x", x.values}, {"x_offsets", x.offsets}, {"max_seq_len", 8192}})[0]);
  Context context(compile(graph, Device::cpu()), {});
  const NamedTensors inputs{{"x", Tensor::zeros({}, F32, {8195, 2})},
                            {"x.offsets", offsets_of({}, {1, 2, 8192})}};
  const NamedTensors outputs = context.allocate_outputs(inputs);
  const auto allocations = memory_use({}).allocations;
  context.run_into(outputs, inputs);
  CHECK(memory_use({}).allocations == allocations);
  CHECK(download(outputs.at("y")).back() == 1.0 / 8192);
}

TEST_CASE("tensors that are never live together share the arena", "[executor]") {
  Harness t;
  const Value x = t.input(F32, {t.dimension("B", 1, 100, 3), 64});
  Value y = x + 1;
  const Value first = y;
  for (int step = 0; step < 30; ++step)
    y = y + 1;
  t.output(y - first);
  CHECK(compile(t.graph, Device::cpu(), {}, {.optimize = false}).arena_bytes() ==
        3 * 100 * 64 * sizeof(float));
  CHECK(relative_error(download(t.run({}, {.optimize = false})[0]), Values(3 * 64, 30)) < 1e-6);
}

PORTABLE_TEST_CASE("a model keeps its own weights, and takes tensors of any strides",
                   "[executor]") {
  const Harness t = pooled_rows();
  const Tensor weight = Tensor::empty(stream, F32, {7, 5}).transpose(0, 1);
  copy(stream, weight, t.weights.at("w0"));
  Context context(compile(t.graph, device, {{"w0", weight}}), stream);
  copy(stream, weight, Tensor::zeros({}, F32, {5, 7}));
  const i64 traced = jit_statistics().traced;
  const NamedTensors inputs{{"x0", random_tensor(stream, F32, {5, 6}, 1).transpose(0, 1)},
                            {"x0.offsets", offsets_of(stream, {0, 2, 4}).slice(0, 1, 4)}};
  const NamedTensors outputs{{"y0", poisoned(stream, F32, {2, 14}).slice(1, 1, 14, 2)}};
  context.run_into(outputs, inputs);
  check_run(t, outputs, inputs);
  CHECK(jit_statistics().traced == traced);
}

PORTABLE_TEST_CASE("a wrong tensor is named, and nothing is written", "[executor]") {
  const Harness t = pooled_rows();
  const Model model = compile(t.graph, device, t.weights);
  Context context(model, stream);
  const NamedTensors good = request(stream, {2, 3}, 5, 1);
  const NamedTensors outputs{{"y0", Tensor::full(stream, F32, {2, 7}, 42)}};
  auto run_with = [&](const char* name, const Tensor& tensor) {
    NamedTensors inputs = good;
    inputs[name] = tensor;
    context.run_into(outputs, inputs);
  };
  auto zeros = [&](DType dtype, const Dims& shape) { return Tensor::zeros(stream, dtype, shape); };
  CHECK_THROWS_WITH(run_with("x0", zeros(F32, {257, 5})),
                    says("so S is 257, outside its range of 0 to 256"));
  CHECK_THROWS_WITH(run_with("x0.offsets", zeros(DType::i64, {0})), says("so B is -1, outside"));
  CHECK_THROWS_WITH(run_with("x0", zeros(F32, {5, 4})),
                    says("'x0' must be [S, 5], which the other sizes make [5, 5], got [5, 4]"));
  CHECK_THROWS_WITH(run_with("x0", zeros(F16, {5, 5})), says("'x0' must be f32[S, 5]"));
  CHECK_THROWS_WITH(run_with("x0", {}), says("the input 'x0', f32[S, 5], is missing"));
  CHECK_THROWS_WITH(run_with("x1", zeros(F32, {})), says("no input called 'x1'"));
  CHECK_THROWS_WITH(run_with("x0.offsets", zeros(DType::i64, {2})),
                    says("the output 'y0' must be [B, 7]"));
  CHECK_THROWS_WITH(run_with("x0", outputs.at("y0").slice(1, 0, 5)),
                    says("'y0' overlaps the input 'x0'"));
  const NamedTensors overrun = request(stream, {2, 4}, 5, 1);
  CHECK_THROWS_WITH(device.is_cpu() ? context.run_into(outputs, overrun)
                                    : context.validate(overrun),
                    says("x0.offsets[2] is 6"));
  CHECK(download(outputs.at("y0")) == Values(14, 42));
  CHECK_THROWS_WITH(Context(model, stream, Buffer(stream, 16)), says("needs an arena of"));
  CHECK_THROWS_AS(Context(model, device.is_cpu() ? Device::sim() : Device::cpu()), ArgumentError);
  context.run_into(outputs, good);
  check_run(t, outputs, good);
}

GPU_TEST_CASE("repeated runs replay a CUDA graph, on what the tensors hold by then", "[executor]") {
  const Harness t = pooled_rows();
  const Model model = compile(t.graph, device, t.weights);
  // A default stream cannot be captured, but can replay.
  for (const Stream& queue : {stream, Stream(device)}) {
    Context context(model, queue);
    const std::array inputs{request(queue, {1, 1}, 9, 0), request(queue, {1, 1}, 8, 0)};
    const NamedTensors outputs = context.allocate_outputs(inputs[0]);
    for (int run = 0; run < 8; ++run) {
      const NamedTensors& given = inputs.at(run % 2);
      for (const auto& [name, fresh] : request({}, {run, 1}, 9 - run % 2, run))
        copy(queue, given.at(name), fresh);
      const auto allocations = memory_use(device).allocations;
      context.run_into(outputs, given);
      CHECK(memory_use(device).allocations == allocations);
      check_run(t, outputs, given);
    }
    CHECK(context.replays() == 6);
  }
}

GPU_TEST_CASE("a run can be part of the caller's own capture", "[executor]") {
  const Harness t = pooled_rows();
  Context context(compile(t.graph, device, t.weights), stream);
  const NamedTensors inputs = request(stream, {2, 3}, 5, 1),
                     outputs = context.allocate_outputs(inputs);
  CapturedWork::capture(stream, [&] {
    for (int run = 0; run < 3; ++run)
      context.run_into(outputs, inputs);
  }).launch(stream);
  check_run(t, outputs, inputs);
  CHECK(context.replays() == 0);
}

PORTABLE_TEST_CASE("eight threads on eight streams match the serial results", "[executor]") {
  const Harness t = pooled_rows();
  const Model model = compile(t.graph, device, t.weights);
  auto serve = [&](int thread) {
    const Stream own = Stream::create(device);
    Context context(model, own);
    std::vector<Values> results;
    for (int size = 0; size < 3; ++size) {
      const NamedTensors inputs = request(own, std::vector<i64>(thread + size + 1, 3), 40, thread);
      const NamedTensors outputs = context.allocate_outputs(inputs);
      for (int run = 0; run < 3; ++run)
        context.run_into(outputs, inputs);
      const Tensor host = Tensor::empty({}, F32, outputs.at("y0").shape());
      copy(own, host, outputs.at("y0"));
      results.push_back(download(host));
    }
    return results;
  };
  std::array<std::future<std::vector<Values>>, 8> threads;
  for (int thread = 0; thread < 8; ++thread)
    threads.at(thread) = std::async(std::launch::async, serve, thread);
  for (const auto& thread : threads)
    thread.wait();
  for (int thread = 0; thread < 8; ++thread)
    CHECK(threads.at(thread).get() == serve(thread));
}

} // namespace serra::test
