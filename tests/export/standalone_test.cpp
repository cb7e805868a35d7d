// Exports, run by a program that links only the runtime, at lengths that their export never saw.

#include "examples/ranking_model.h"
#include "tests/export/scenario.h"
#include "tests/ops/attempt.h"
#include "tests/ops/attention/model.h"
#include "tests/support/devices.h"
#include "tests/support/process.h"

#include <dlfcn.h>

using namespace serra;
using namespace serra::test;

namespace {

/// Has the test program with a compiler write `path`, for the device's own target.
Export make(const char* what, Device device, const std::filesystem::path& path) {
  const std::string target =
      device.is_cpu() ? "cpu" : "sm_" + std::to_string(device.compute_capability());
  const ScopedVariable file(scenario::file_variable, path.c_str());
  const ScopedVariable targets(scenario::targets_variable, target.c_str());
  const Outcome outcome = run_program({beside_test("serra-test-export"), what});
  INFO(outcome.out << outcome.err);
  REQUIRE(outcome.status == 0);
  return Export::load(path);
}

Batch causal(const Lengths& queries, const Lengths& keys, i64 heads = 2, i64 key_heads = 1) {
  return {DType::f32, queries, keys, heads, key_heads, scenario::attention_width, {.causal = true}};
}

void check_attention(const Export& file, const Stream& stream) {
  check_against_model(stream, trial_of(stream, causal({70, 0, 1, 133}, {70, 4, 0, 150}, 4, 2)));
  // On a CPU this takes the backward pass's other kernels.
  check_against_model(stream, trial_of(stream, causal({3, 300}, {2, 290}, 1)));

  // A temperature of 3 is the same as three times the scale.
  const JaggedTensor x{random_tensor(stream, DType::f32, {90, 3, scenario::attention_width}, 1),
                       offsets_of(stream, {11, 79})};
  const JaggedTensor k{x.values, offsets_of(stream, {40, 50}, DType::i32)};
  const ProgrammableAttention tempered(file, scenario::rule_outline());
  const AttentionProblem problem =
      tempered.problem(x, k, x.values, {.causal = true, .scale = 0.25}, {.numbers = {3}});
  const Tensor plain = jagged_attention(stream, x, k, x.values, {.causal = true, .scale = 0.75});
  CHECK(relative_error(download(problem.output(stream)), download(plain)) < tolerance(DType::f32));
}

void check_cpu_operators() {
  for (const std::string& name : problem_names()) {
    check_problem({}, name, scenario::jagged_sizes({17, 1, 0, 40, 9}, 32));
    check_problem({}, name, scenario::jagged_sizes({130, 2}, 13));
  }

  const Tensor square = upload({}, DType::f32, {2, 2}, {1, 2, 3, 4});
  CHECK(download(matmul({}, square, square)) == Values{7, 10, 15, 22});

  const Tensor image = upload({}, DType::f32, {2, 1, 1, 4}, {1, 3, 8, 4, 0, 2, 5, 7});
  CHECK(relative_error(download(group_norm({}, image, 2)), {-1, 1, 1, -1, -1, 1, -1, 1}) < 1e-5);

  EmbeddingTables tables({}, {{50, 8}, {7, 8}}, {.learning_rate = 1});
  const Bags bags{upload({}, DType::i64, {49, 49, 6}), offsets_of({}, {2, 1})};
  tables.backward({}, bags, Tensor::full({}, DType::f32, {1, 16}, -1));
  Values pooled(8, 4);
  pooled.resize(16, 1);
  CHECK(download(tables.forward({}, bags)) == pooled);
}

void check_scenario(const Export& file, const Stream& stream) {
  check_attention(file, stream);
  if (stream.device().is_cpu())
    check_cpu_operators();

  const Tensor y = upload(stream, DType::f32, Values(100, 1));
  file.kernel("axpy").launch(stream, 2, upload(stream, DType::f32, iota(100)), y, 1, 64);
  CHECK(download(y) == iota(100, 1));

  graph::Context context(graph::load_model(file, "small", stream.device()), stream);
  const Tensor padded = context
                            .run({{"x", upload(stream, DType::f32, {3, 2}, {1, 0, 0, 1, 1, 1})},
                                  {"x.offsets", offsets_of(stream, {1, 2})}})
                            .at("y");
  CHECK(download(padded) ==
        Values{1, 2, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 2, 4, 0, 0, 0, 0, 0, 0});
}

/// Five backward products and seven, and then the tiles of long segments and of short ones.
void check_tilings(const Stream& stream) {
  for (const bool specializes : {false, true}) {
    set_warp_specialization(specializes);
    check_against_model(
        stream, trial_of(stream, {DType::bf16, {140, 3}, {150, 9}, 1, 1, 128, {.causal = true}}));
  }
  for (const Lengths& lengths : {Lengths{70, 3}, Lengths(256, 2)})
    check_against_model(
        stream, trial_of(stream, {DType::bf16, lengths, lengths, 2, 2, 16, {.longest = 100}}));
}

} // namespace

TEST_CASE("this program has no compiler") {
  CHECK(dlopen("libserra-runtime.so", RTLD_NOLOAD | RTLD_LAZY) != nullptr);
  CHECK(dlopen("libserra.so", RTLD_NOLOAD | RTLD_LAZY) == nullptr);
}

TEST_CASE("an operator that no export has is an error that names its kernel") {
  CHECK_THROWS_WITH(
      EmbeddingTables({}, {{1, 8}}).randomize({}, 0, 1, 0),
      "kernel 'embedding_uniform' cannot be compiled here, and no loaded export has it");
}

DEVICE_TEST_CASE("exported operators, kernels and models run at new lengths", "[export]") {
  const TemporaryDirectory folder;
  const Export file = make("[scenario]", device, folder.path() / "scenario.serra");
  // The runtime alone has nothing to try.
  set_tuning_mode(TuningMode::tune);
  check_scenario(file, stream);

  const JaggedTensor half{Tensor::zeros(stream, DType::bf16, {4, 1, 16}), offsets_of(stream, {4})};
  CHECK_THROWS_WITH(jagged_attention(stream, half, half, half.values, {.causal = true}),
                    says("kernel 'jagged_attention' was not exported for a launch like this"));
}

GPU_TEST_CASE("an export of attention has every tiling that lengths or settings choose",
              "[export]") {
  if (!in_own_process())
    return;
  const TemporaryDirectory folder;
  make("[tilings]", device, folder.path() / "tilings.serra");
  check_tilings(stream);
}

TEST_CASE("attention's tilings for sm_80 serve Hopper", "[export][sim][sm_90a]") {
  if (!in_own_process())
    return;
  const TemporaryDirectory folder;
  make("[tilings]", Device::sim("sm_80"), folder.path() / "tilings.serra");
  check_tilings(Device::sim("sm_90a"));
}

DEVICE_TEST_CASE("the exported ranking model runs batches of any size", "[export]") {
  const TemporaryDirectory folder;
  const std::filesystem::path path = folder.path() / "ranking.serra";
  const graph::Model model = graph::load_model(make("[ranking]", device, path), "ranking", device);
  CHECK(model.report().launches < 25);
  graph::Context context(model, stream);
  for (const auto& [batch, expected] : load_safetensors(path.string() + ".expected").tensors)
    if (device.kind() != DeviceKind::sim || expected.size(0) < 10) {
      const Tensor scores = context.run(ranking::requests(stream, std::stoi(batch))).at("score");
      CHECK(relative_error(download(scores), download(expected)) < tolerance(DType::f32));
    }
}

DEVICE_TEST_CASE(
    "a file runs though the library has since renamed its kernel and changed its tiles",
    "[export]") {
  if (!in_own_process())
    return;
  const TemporaryDirectory folder;
  make("[earlier]", device, folder.path() / "earlier.serra");
  CHECK(scenario::kernel_of_softmax(stream) == scenario::earlier_softmax);
}

TEST_CASE("a file of an earlier release still runs", "[.][released]") {
  const Export file = Export::load(std::getenv(scenario::file_variable));
  for (const std::string& target : file.targets())
    check_scenario(file, target.starts_with("sm_") ? Device::sim(target) : Device::cpu());
}
