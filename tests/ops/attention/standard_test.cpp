// jagged_attention in both directions. Most cases share the kernels of `causal`.

#include "jit/lib/recorded_launch.h"
#include "tests/ops/attention/model.h"
#include "tests/support/devices.h"

#include <algorithm>
#include <cmath>
#include <regex>

using namespace serra;
using namespace serra::test;

namespace {

Batch causal(Lengths queries, Lengths keys, i64 heads = 2, i64 key_heads = 1) {
  return {DType::f32, std::move(queries), std::move(keys), heads, key_heads, 16, {.causal = true}};
}

/// The output, and the gradients of q, k and v.
std::vector<Values> run_both(const Stream& stream, const Trial& trial) {
  const AttentionProblem problem = trial.problem(trial.operands);
  const AttentionResult result = problem.forward(stream);
  const AttentionGradients gradients =
      problem.backward(stream, result, random_tensor(stream, DType::f32, result.out.shape(), 4));
  return {download(result.out), download(gradients.q), download(gradients.k),
          download(gradients.v)};
}

} // namespace

DEVICE_TEST_CASE("causal attention matches float64 on any lengths and heads", "[attention]") {
  check_against_model(stream, trial_of(stream, causal({2}, {3})));
  const auto before = jit_statistics().traced;
  for (int seed = 1; seed <= 3; ++seed) {
    Batch batch = causal(random_lengths(seed, 2 + seed, 140),
                         random_lengths(seed + 10, 2 + seed, 140), 2 * seed, seed == 3 ? 2 : seed);
    batch.spare_rows = seed == 2 ? 131 : 0;
    check_against_model(stream, trial_of(stream, batch));
  }
  check_against_model(stream, trial_of(stream, causal({200, 3, 140}, {5, 200, 140}, 1)));
  CHECK(jit_statistics().traced == before);
}

TEST_CASE("a CPU's backward pass splits a segment that would keep one thread busy", "[attention]") {
  // Whole segments suffice for the first batch, and not for the second.
  const Lengths many(30, 140);
  for (DType dtype : {DType::f32, DType::bf16}) {
    check_against_model({}, trial_of({}, {dtype, many, many, 2, 1, 4, {.causal = true}}));
    check_against_model({}, trial_of({}, {dtype, {3, 300}, {2, 290}, 1, 1, 4, {.causal = true}}));
  }
}

DEVICE_TEST_CASE("a window hides keys on both sides", "[attention]") {
  for (i64 window : {i64(2), i64(70), INT64_MAX}) {
    const AttentionOptions options = {.scale = 0.2, .window = window};
    check_against_model(
        stream, trial_of(stream, {DType::bf16, {260, 9, 150}, {260, 140, 4}, 1, 1, 64, options}));
  }
}

GPU_TEST_CASE("at width 128, which has tiles of its own, both passes match float64",
              "[attention]") {
  // Programs take no trip, one, or more than a channel has stages.
  const Lengths queries{130, 0, 20, 5}, keys{390, 3, 0, 128};
  for (const AttentionOptions& options :
       {AttentionOptions{}, {.causal = true, .scale = -0.1}, {.window = 70}})
    check_against_model(stream,
                        trial_of(stream, {DType::bf16, queries, keys, 2, 1, 128, options, 9}));
}

GPU_TEST_CASE("in f16 at width 128, where warps may share keys, both passes match float64",
              "[attention]") {
  check_against_model(
      stream,
      trial_of(stream, {DType::f16, {130, 0, 20}, {150, 3, 64}, 2, 1, 128, {.causal = true}, 9}));
}

GPU_TEST_CASE("programs that share dQ add to it in one order, and no bad offset stalls them",
              "[attention]") {
  const AttentionOptions options = {.causal = true, .max_length = 400};
  const Trial trial = trial_of(stream, {DType::bf16, {410, 70}, {450, 260}, 1, 1, 80, options, 3});
  check_against_model(stream, trial);
  const AttentionProblem problem = trial.problem(trial.operands);
  const AttentionResult result = problem.forward(stream);
  const Tensor upstream = random_tensor(stream, DType::bf16, result.out.shape(), 4);
  const auto d_queries = [&] { return download(problem.backward(stream, result, upstream).q); };
  const Values first = d_queries();
  CHECK((d_queries() == first));
  // With no producer, two launches find the same.
  set_warp_specialization(false);
  const auto launches =
      jit::record_launches(stream, [&] { problem.backward(stream, result, upstream); });
  const Values apart = d_queries();
  set_warp_specialization(true);
  CHECK(launches.size() == 2);
  CHECK(relative_error(apart, first) <= tolerance(DType::bf16));

  // The search gives the second segment its later blocks of keys, but not its first.
  const auto& [q, k, v, bias] = trial.operands;
  const JaggedTensor queries{q, upload(stream, DType::i64, {0, 100, 200, 300, 400})};
  const JaggedTensor keys{k, upload(stream, DType::i64, {0, 0, 400, 100, 700})};
  const auto refused = [&] {
    jagged_attention_problem(queries, keys, v, options).backward(stream, result, upstream);
    stream.synchronize();
  };
  CHECK_THROWS_WITH(refused(), says("k_offsets"));
}

GPU_TEST_CASE("programs take no turns with no query head, or with rows that TMA cannot load",
              "[attention]") {
  for (const auto& [heads, width] : {std::pair(0, 128), {1, 68}}) {
    const Trial trial = trial_of(stream, {DType::bf16, {70, 5}, {140, 9}, heads, 1, width});
    const AttentionProblem problem = trial.problem(trial.operands);
    const AttentionResult result = problem.forward(stream);
    for (const jit::RecordedLaunch& launch :
         jit::record_launches(stream, [&] { problem.backward(stream, result, result.out); }))
      CHECK(launch.kernel.name() == "jagged_attention_backward");
    check_against_model(stream, trial);
  }
}

GPU_TEST_CASE("many short segments, which have tiles of their own, match float64", "[attention]") {
  // They end at each edge of a tile and of a half, and rows past the last need several programs.
  Lengths queries{128, 0, 1, 16, 17, 32, 33, 48, 49, 140, 7}, keys = queries;
  std::ranges::rotate(keys, keys.begin() + 3);
  queries.resize(256, 1);
  keys.resize(256, 2);
  for (const auto& [dtype, options] : {std::pair(DType::bf16, AttentionOptions{.longest = 128}),
                                       {DType::f16, {.causal = true, .max_length = 100}}}) {
    const Trial trial = trial_of(stream, {dtype, queries, keys, 2, 2, 16, options, 2100});
    const auto launches =
        jit::record_launches(stream, [&] { trial.problem(trial.operands).forward(stream); });
    CHECK(launches.back().options.warps == 1);
    check_against_model(stream, trial);

    // The first call compiled the kernels for other lengths too.
    const auto before = jit_statistics().traced;
    check_against_model(stream, trial_of(stream, {dtype, {5, 70}, {9, 3}, 2, 2, 16, options}));
    CHECK(jit_statistics().traced == before);
  }
}

GPU_TEST_CASE("both tilings of their own can be precompiled, captured and replayed",
              "[attention]") {
  Lengths few{128, 0, 33}, other{5, 100, 56};
  few.resize(256, 1);
  other.resize(256, 1);
  const AttentionOptions in_turns{.causal = true, .max_length = 400};
  for (const auto& [batch, next] :
       {std::pair(Batch{DType::bf16, {140, 9}, {140, 9}, 1, 1, 80, in_turns}, Lengths{3, 146}),
        {{DType::bf16, few, few, 2, 2, 16, {.longest = 128}}, other}}) {
    const auto [q, k, v, bias] = trial_of(stream, batch).operands;
    const Tensor q_offsets = offsets_of(stream, batch.queries);
    const Tensor k_offsets = offsets_of(stream, batch.keys, DType::i32);
    const AttentionProblem problem =
        jagged_attention_problem({q, q_offsets}, {k, k_offsets}, v, batch.options);
    const auto gradients = [&] { return problem.backward(stream, problem.forward(stream), q); };
    precompile(gradients);
    const auto before = jit_statistics().traced;
    AttentionGradients replayed;
    const auto graph = CapturedWork::capture(stream, [&] { replayed = gradients(); });
    CHECK(jit_statistics().traced == before);

    for (const Lengths& lengths : {batch.keys, next}) {
      copy(stream, q_offsets, offsets_of({}, lengths));
      copy(stream, k_offsets, offsets_of({}, lengths, DType::i32));
      graph.launch(stream);
      const AttentionGradients direct = gradients();
      for (const auto part :
           {&AttentionGradients::q, &AttentionGradients::k, &AttentionGradients::v})
        CHECK((download(replayed.*part) == download(direct.*part)));
    }
  }
}

DEVICE_TEST_CASE("attention wider than a tile has gradients", "[attention]") {
  const AttentionOptions options = {.causal = true, .window = 20};
  for (i64 width : {264, 400})
    check_against_model(stream,
                        trial_of(stream, {DType::f16, {70, 2}, {75, 9}, 2, 1, width, options}));
}

DEVICE_TEST_CASE("queries without keys, and keys without queries, give zeros", "[attention]") {
  for (const Values& values : run_both(stream, trial_of(stream, causal({0, 2}, {3, 0})))) {
    CHECK(!values.empty());
    CHECK(values == Values(values.size()));
  }
}

DEVICE_TEST_CASE("attention takes empty batches", "[attention]") {
  for (const auto& [queries, keys] : std::vector<std::pair<Lengths, Lengths>>{
           {{}, {}}, {{0, 0}, {0, 0}}, {{0, 0}, {2, 1}}, {{2, 1}, {0, 0}}})
    check_against_model(stream, trial_of(stream, causal(queries, keys)));
  check_against_model(stream, trial_of(stream, causal({3}, {3}, 0, 1)));
  check_against_model(stream, trial_of(stream, causal({3}, {3}, 0, 0)));
  Batch narrow = causal({3}, {3});
  narrow.width = 0;
  check_against_model(stream, trial_of(stream, narrow));
}

DEVICE_TEST_CASE("attention's gradients agree with finite differences", "[attention]") {
  check_against_differences(stream, trial_of(stream, causal({5, 0, 34}, {7, 2, 33})));
}

DEVICE_TEST_CASE("a segment's results depend on it alone, to the bit", "[attention]") {
  Trial trial = trial_of(stream, causal({70, 3}, {70, 3}, 2, 2));
  std::vector<Values> clean = run_both(stream, trial);
  CHECK(run_both(stream, trial) == clean);

  for (const Tensor& array : {trial.operands.q, trial.operands.k, trial.operands.v})
    copy(stream, array.slice(0, 70, 73), poisoned(stream, DType::f32, {3, 2, 16}));
  std::vector<Values> spoiled = run_both(stream, trial);
  for (std::size_t n = 0; n < clean.size(); ++n) {
    CHECK(std::isnan(spoiled[n].back()));
    CHECK(std::equal(clean[n].begin(), clean[n].begin() + 70 * 2 * 16, spoiled[n].begin()));
  }
}

DEVICE_TEST_CASE("one gradient can be asked for alone", "[attention]") {
  const Trial trial = trial_of(stream, causal({40}, {35}));
  const AttentionProblem problem = trial.problem(trial.operands);
  const Tensor dk = poisoned(stream, DType::f32, trial.operands.k.shape());
  problem.backward_into(stream, {.k = dk}, problem.forward(stream),
                        random_tensor(stream, DType::f32, trial.operands.q.shape(), 4));
  CHECK(relative_error(download(dk), run_both(stream, trial)[2]) <= tolerance(DType::f32));
}

DEVICE_TEST_CASE("a huge logit rounds alike in both passes", "[attention]") {
  Tensor huge = Tensor::full(stream, DType::f32, {1, 1, 16}, 54321);
  Tensor ones = Tensor::full(stream, DType::f32, {1, 1, 16}, 1);
  const JaggedTensor x{huge, offsets_of(stream, {1})};
  for (double scale : {0.3, 0.7}) {
    const AttentionProblem problem =
        jagged_attention_problem(x, x, ones, {.causal = true, .scale = scale});
    CHECK(download(problem.backward(stream, problem.forward(stream), ones).v) == Values(16, 1));
  }
}

DEVICE_TEST_CASE("attention's memory grows with the rows, not their square", "[attention]") {
  auto peak = [&](i64 rows) {
    // With a single key the simulator has little to do. Scratch cannot know of it.
    i64 keys = device.kind() == DeviceKind::sim ? 1 : rows;
    Trial trial = trial_of(stream, causal({rows, 0}, {keys, rows - keys}, 1));
    const AttentionProblem problem = trial.problem(trial.operands);
    reset_peak_memory(device);
    const std::size_t before = memory_use(device).bytes;
    problem.backward(stream, problem.forward(stream), trial.operands.q);
    return memory_use(device).peak_bytes - before;
  };
  // The output, three gradients, the log-sum-exp and the deltas; and perhaps a schedule for each
  // backward launch, of two numbers for each of the three offsets.
  for (i64 rows : {1024, 10240}) {
    const std::size_t beyond = peak(rows) - rows * (4 * 16 + 3) * 4;
    CHECK(beyond <= 2 * sizeof(i64) * 2 * 3);
  }
}

TEST_CASE("attention takes 80,000 segments", "[attention]") {
  Stream stream;
  const Lengths ones(80'000, 1), twos(80'000, 2);
  check_against_model(stream, trial_of(stream, causal(ones, twos, 1)));
}

TEST_CASE("attention's shapes need no data and no device", "[attention]") {
  auto shaped = [](const Dims& shape, DType dtype = DType::bf16) {
    return Tensor::placeholder(Device::cuda(7), dtype, shape);
  };
  const Tensor offsets = shaped({4}, DType::i32), k = shaped({9, 2, 32});
  const auto [out, log_sum_exp] =
      jagged_attention_problem({shaped({5, 6, 32}), offsets}, {k, offsets}, k).infer();
  CHECK(to_string(out) == to_string(shaped({5, 6, 32})));
  CHECK(to_string(log_sum_exp) == to_string(shaped({2, 6, 5}, DType::f32)));
}

TEST_CASE("jagged_attention names what is wrong with its arguments", "[attention]") {
  Stream stream;
  auto zeros = [&](const Dims& shape) { return Tensor::zeros(stream, DType::f32, shape); };
  const JaggedTensor q = {zeros({4, 2, 16}), offsets_of(stream, {4})};
  auto attend = [&](const Dims& shape, const Lengths& lengths,
                    const AttentionOptions& options = {}) {
    jagged_attention(stream, q, {zeros(shape), offsets_of(stream, lengths)}, zeros(shape), options);
  };
  CHECK_THROWS_WITH(attend({4, 3, 16}, {4}), says("2 heads of q are not a multiple of the 3 of k"));
  CHECK_THROWS_WITH(attend({4, 2, 8}, {4}), says("got [4, 2, 16] and [4, 2, 8]"));
  CHECK_THROWS_WITH(attend({4, 16}, {4}), says("k must be f32, f16 or bf16 of rank 3"));
  CHECK_THROWS_WITH(attend({4, 2, 16}, {2, 2}), says("q_offsets and k_offsets"));
  CHECK_THROWS_WITH(attend({4, 2, 16}, {5}), says("k_offsets[1] is 5"));
  CHECK_THROWS_WITH(attend({4, 2, 16}, {4}, {.window = 0}), says("at least 1, got 0"));

  const AttentionProblem problem = jagged_attention_problem(q, q, q.values);
  const Tensor out = zeros({4, 2, 16}), gradient = zeros({4, 2, 16});
  CHECK_THROWS_WITH(problem.forward_into(stream, {out, zeros({2, 4, 2}).transpose(1, 2)}),
                    says("the log-sum-exp must be contiguous"));
  CHECK_THROWS_WITH(problem.backward(stream, {out}, out), says("the log-sum-exp is undefined"));
  CHECK_THROWS_WITH(
      problem.backward_into(stream, {gradient, gradient}, {out, zeros({2, 2, 4})}, out),
      says("the gradient of k overlaps the gradient of q"));
}

SIM_TEST_CASE("bf16 attention's backward pass uses tensor cores and spills nothing",
              "[attention]") {
  // A rule of its own makes these kernels the last in the list.
  const ProgrammableAttention attention({.name = "plain"});
  for (i64 width : {64, 128}) {
    const Tensor x = Tensor::placeholder(device, DType::bf16, {1000, 8, width});
    const JaggedTensor rows = {x, Tensor::placeholder(device, DType::i32, {9})};
    const AttentionProblem problem = attention.problem(rows, rows, x, {.causal = true});
    precompile([&] { problem.backward(stream, problem.infer(), x); });
  }
  const std::vector<CompiledKernel> kernels = compiled_kernels();
  for (const CompiledKernel& kernel : std::span(kernels).last(4)) {
    CAPTURE(kernel.registers, kernel.shared_bytes);
    CHECK(kernel.name == "plain_backward");
    CHECK_THAT(kernel.ptx, says(device.index() == 0 ? "mma.sync" : "wgmma.mma_async"));
    CHECK_THAT(kernel.ptx, says("cp.async.cg"));
    // The counter of a persistent kernel's programs is the only atomic.
    CHECK_FALSE(
        std::regex_search(kernel.ptx, std::regex(R"(\satom\.(?!global\.add\.u64)|\sred\.)")));
    CHECK(kernel.spill_bytes == 0);
    // No tile changes its layout through shared memory between one product and another.
    const std::size_t first = kernel.ptx.find("mma");
    const std::size_t last = kernel.ptx.find("bra", kernel.ptx.rfind("mma"));
    CHECK(kernel.ptx.substr(first, last - first).find("st.shared") == std::string::npos);
  }
}

TEST_CASE("on sm_90a the backward pass at width 128 has five products, and spills nothing",
          "[attention][sim][sm_90a]") {
  const Stream stream = Stream::create(Device::sim("sm_90a"));
  // No other case has these variants, so they are the last in the list.
  const Tensor x = Tensor::placeholder(stream.device(), DType::bf16, {1000, 8, 128});
  const JaggedTensor rows = {x, Tensor::placeholder(stream.device(), DType::i32, {9})};
  for (const bool causal : {false, true}) {
    const AttentionProblem problem = jagged_attention_problem(rows, rows, x, {.causal = causal});
    precompile([&] { problem.backward(stream, problem.infer(), x); });
    const std::vector<CompiledKernel> kernels = compiled_kernels();
    const CompiledKernel& kernel = *std::ranges::find(
        kernels.rbegin(), kernels.rend(), "jagged_attention_backward", &CompiledKernel::name);
    const std::regex group("wgmma.commit_group");
    CHECK(std::distance(std::sregex_iterator(kernel.ptx.begin(), kernel.ptx.end(), group), {}) ==
          5);
    CHECK_THAT(kernel.ptx, says("cp.reduce.async.bulk") && says("cp.async.mbarrier.arrive"));
    CHECK(kernel.spill_bytes == 0);
  }
}

TEST_CASE("on sm_90a the backward pass in f16 spills nothing, with dropout or at width 256",
          "[attention][sim][sm_90a]") {
  const Stream stream = Stream::create(Device::sim("sm_90a"));
  for (const auto& [width, dropout] : {std::pair(128, 0.1), {256, 0.0}}) {
    const Tensor x = Tensor::placeholder(stream.device(), DType::f16, {1000, 8, width});
    const JaggedTensor rows = {x, Tensor::placeholder(stream.device(), DType::i32, {9})};
    const AttentionProblem problem =
        jagged_attention_problem(rows, rows, x, {.dropout = dropout, .seed = 1});
    const std::size_t before = compiled_kernels().size();
    precompile([&] { problem.backward(stream, problem.infer(), x); });
    const std::vector<CompiledKernel> kernels = compiled_kernels();
    REQUIRE(kernels.size() >= before + 2);
    for (const CompiledKernel& kernel : std::span(kernels).subspan(before))
      CHECK(kernel.spill_bytes == 0);
  }
}

TEST_CASE("a kernel that ptxas would spill to fit one more program is given more registers",
          "[attention][sim][sm_90a]") {
  // Left to itself, ptxas 13.0 stays at 168 registers here, and spills 12 bytes.
  const Stream stream = Stream::create(Device::sim("sm_90a"));
  const Tensor x = Tensor::placeholder(stream.device(), DType::f16, {100000, 32});
  const Tensor offsets = Tensor::placeholder(stream.device(), DType::i32, {9});
  precompile(
      [&] { jagged_flash_attention_basic_problem(x, x, x, offsets, 1000, true).forward(stream); });
  const CompiledKernel kernel = compiled_kernels().back();
  CHECK(kernel.name == "jagged_flash_attention_masked");
  CHECK(kernel.spill_bytes == 0);
}

DEVICE_TEST_CASE("a mean of values near the largest does not overflow", "[attention]") {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const JaggedTensor x{Tensor::zeros(stream, dtype, {100, 1, 1}), offsets_of(stream, {2, 98})};
    const Tensor v = Tensor::full(stream, dtype, {100, 1, 1}, 3e38);
    CHECK(relative_error(download(jagged_attention(stream, x, x, v)), download(v)) <=
          tolerance(dtype));
  }
}

DEVICE_TEST_CASE("scores that are all -inf give NaN, and no visible key gives 0", "[attention]") {
  const JaggedTensor q{upload(stream, DType::f32, {3, 1, 1}, {1, -INFINITY, 1}),
                       offsets_of(stream, {3})};
  const JaggedTensor k{upload(stream, DType::f32, {2, 1, 1}, {2, 2}), offsets_of(stream, {2})};
  CHECK(relative_error(download(jagged_attention(stream, q, k, k.values)), {2, NAN, 2}) == 0);
  CHECK(relative_error(download(jagged_attention(stream, q, k, k.values, {.causal = true})),
                       {0, NAN, 2}) == 0);
}
