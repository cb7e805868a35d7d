// What an Exporter collects, and how launches find it again.

#include "serra/serra.h"
#include "tests/support/devices.h"
#include "tests/support/process.h"
#include "tests/support/tensors.h"

#include <cmath>

using namespace serra;
using namespace serra::test;

namespace {

std::string target_of(Device device) {
  return device.is_cpu() ? "cpu" : "sm_" + std::to_string(device.compute_capability());
}

Export reloaded(const Exporter& exporter) {
  const TemporaryDirectory folder;
  exporter.save(folder.path() / "file.serra");
  return Export::load(folder.path() / "file.serra");
}

Export export_of(const std::vector<std::string>& targets,
                 const std::function<void(const Stream&)>& work) {
  Exporter exporter(targets);
  exporter.add(work);
  return reloaded(exporter);
}

Kernel adding(int amount, const std::string& name = "add") {
  return {name, [amount](const Dense<>& x, const Dense<>& y, Const<int> block) {
            const Tile at = program_id(0) * block;
            store(y, {at}, load(x, {at}, {block}) + amount);
          }};
}

const Tensor any_floats = Tensor::placeholder({}, DType::f32, {1});

} // namespace

DEVICE_TEST_CASE("an exported kernel has the JIT's variants, and no others", "[export]") {
  const Kernel add = adding(1);
  const Tensor x = upload(stream, DType::f32, iota(40)), y = poisoned(stream, DType::f32, {40});
  const Kernel loaded = export_of({target_of(device)}, [&](const Stream& target) {
                          add.launch(target, 1, x, y, 16);
                          add.launch(target, 0, x, y, 64);
                        }).kernel("add");
  CHECK(std::isnan(download(y)[0]));

  const JitStatistics before = jit_statistics();
  for (const int block : {16, 64}) {
    const Tensor out = poisoned(stream, DType::f32, {37});
    loaded.launch(stream, ceil_div(37, block), x, out, block);
    CHECK(download(out) == iota(37, 1));
  }
  CHECK(jit_statistics().traced == before.traced);

  CHECK_THROWS_AS(loaded.launch(stream, 1, x, y, 32), CompileError);
  CHECK_THROWS_WITH(loaded.launch(stream, 1, x, y, 32),
                    says("argument 2 is 32, but in the nearest variant 16"));
  CHECK_THROWS_WITH(loaded.launch(stream, 1, x.slice(0, 1, 40), y, 16),
                    says("argument 0 is f32 at an unaligned address"));
  CHECK_THROWS_WITH(loaded.launch(stream, 1, x, y.slice(0, 0, 40, 2), 16),
                    says("argument 1 is f32 at an aligned address, with strides [any]"));
  CHECK_THROWS_WITH(loaded.launch(stream, 1, {.warps = 8}, x, y, 16),
                    says("its options are 8 warps and 2 stages"));
  CHECK_THROWS_WITH(loaded.launch(stream, 1, x, y), says("takes 3 arguments"));
  CHECK_THROWS_WITH(loaded.ir({}, x, y, 16), says("came from an export"));
}

DEVICE_TEST_CASE("an exported kernel takes overlapping tensors only where it may", "[export]") {
  const Kernel add = adding(1);
  const Tensor x = upload(stream, DType::f32, iota(80));
  const Tensor first = x.slice(0, 0, 64), later = x.slice(0, 16, 80);
  const auto exported_for = [&](const Tensor& from, const Tensor& to) {
    const auto work = [&](const Stream& target) { add.launch(target, 1, from, to, 64); };
    return export_of({target_of(device)}, work).kernel("add");
  };
  const Kernel usual = exported_for(any_floats, any_floats);
  usual.launch(stream, 1, first, first, 64);
  CHECK_THROWS_WITH(usual.launch(stream, 1, first, later, 64), says("overlaps another argument"));
  exported_for(first, later).launch(stream, 1, first, later, 64);
  CHECK(download(later) == iota(64, 2));
}

DEVICE_TEST_CASE("a variant that assumes less serves tensors that promise more", "[export]") {
  const Tensor x = upload(stream, DType::f32, iota(40)), y = poisoned(stream, DType::f32, {40});
  const Kernel loaded = export_of({target_of(device)}, [&](const Stream& target) {
                          adding(1).launch(target, 1, x.slice(0, 1, 40, 3), y, 64);
                        }).kernel("add");
  loaded.launch(stream, 1, x, y, 64);
  CHECK(download(y) == iota(40, 1));
  loaded.launch(stream, 1, x.slice(0, 0, 8, 4), y.slice(0, 0, 2), 64);
  CHECK(download(y.slice(0, 0, 2)) == Values{1, 5});
}

DEVICE_TEST_CASE("an exported kernel takes more tensors than a GPU has parameters", "[export]") {
  const Kernel total("total", [](const DenseList<f32>& terms, const Dense<f32>& out) {
    Tile sum = scalar<f32>(0);
    for (const View& term : terms)
      sum += load(term.data());
    store(out.data(), sum);
  });
  const std::vector<Tensor> terms(170, upload(stream, DType::f32, {2}));
  const Tensor out = poisoned(stream, DType::f32, {1});
  const Export file = export_of({target_of(device)},
                                [&](const Stream& target) { total.launch(target, 1, terms, out); });
  CHECK(file.entries().size() == (device.is_cpu() ? 1 : 2));
  file.kernel("total").launch(stream, 1, terms, out);
  CHECK(download(out) == Values{340});
}

TEST_CASE("code for each level of CPU has constants, calls the C library, and asserts") {
  const std::string level = GENERATE("x86-64-v2", "x86-64-v3", "cpu");
  CAPTURE(level);
  const Kernel kernel("mixed", [](const Dense<f16>& x, const Dense<f16>& y) {
    device_assert(x.size(0) > 1, "x is too short");
    const Tile values = cast<f32>(load(x, {0}, {64}));
    store(y, {0}, floor(exp(values)));
  });
  const Tensor x = upload({}, DType::f16, {0, 1, 3}), y = poisoned({}, DType::f16, {3});
  const Kernel loaded =
      export_of({level}, [&](const Stream& cpu) { kernel.launch(cpu, 1, x, y); }).kernel("mixed");
  loaded.launch({}, 1, x, y);
  CHECK(download(y) == Values{1, 2, 20});
  CHECK_THROWS_WITH(loaded.launch({}, 1, x.slice(0, 0, 1), y), says("x is too short"));
}

TEST_CASE("any GPU can be a target, and runs no later one's code") {
  const Export file = export_of({"sm_86", "sm_89", "sm_120", "sm_86"}, [](const Stream& target) {
    adding(1).launch(target, 1, any_floats, any_floats, 16);
  });
  CHECK(file.targets() == std::vector<std::string>{"sm_86", "sm_89", "sm_120"});
  REQUIRE(file.entries().size() == 1);
  CHECK(file.entries()[0].variants == 3);
  CHECK_THROWS_WITH(
      file.kernel("add").precompile(Device::sim(0), any_floats, any_floats, 16),
      "kernel 'add' was exported for sm_120, sm_86, sm_89, but not for sim:0 (sm_80)");
}

TEST_CASE("an operator compiles nothing that a loaded export has") {
  const Tensor a = random_tensor({}, DType::f16, {3, 5}, 1), b = a.transpose(0, 1);
  export_of({"cpu"}, [&](const Stream& cpu) { matmul(cpu, a, b); });
  const i64 traced = jit_statistics().traced;
  CHECK(matmul({}, a, b).shape() == Dims{3, 3});
  CHECK(jit_statistics().traced == traced);
}

TEST_CASE("an operator compiles rather than run code for a lesser CPU") {
  if (Exporter best({"cpu"}); reloaded(best).targets()[0] == "x86-64-v2")
    return;
  const Tensor a = random_tensor({}, DType::f32, {3, 3}, 1);
  export_of({"x86-64-v2"}, [&](const Stream& cpu) { matmul(cpu, a, a); });
  const i64 traced = jit_statistics().traced;
  matmul({}, a, a);
  CHECK(jit_statistics().traced == traced + 1);
}

TEST_CASE("a slice of a placeholder exports what the same slice of a tensor needs") {
  const Tensor part = Tensor::placeholder({}, DType::f32, {9}).slice(0, 1, 9);
  const Export file =
      export_of({"cpu"}, [&](const Stream& cpu) { adding(1).launch(cpu, 1, part, part, 8); });
  const Tensor x = upload({}, DType::f32, iota(9)).slice(0, 1, 9);
  file.kernel("add").launch({}, 1, x, x, 8);
  CHECK(download(x) == iota(8, 2));
}

TEST_CASE("exporting cached tables takes an empty batch, and writes no checkpoint") {
  const TemporaryDirectory folder;
  const Export file = export_of({"cpu"}, [&](const Stream& cpu) {
    const EmbeddingTables tables(
        cpu, {{4, 2}}, {.bounds = BoundsMode::none, .location = TableLocation::managed_caching});
    tables.prefetch(cpu, {Tensor::placeholder({}, DType::i64, {0}), offsets_of({}, {})});
    tables.save(cpu, folder.path() / "tables.safetensors");
  });
  CHECK(folder.files().empty());
  for (const char* name : {"embedding_fill_cache", "embedding_flush_cache"})
    CHECK(std::ranges::count(file.entries(), name, &Export::Entry::name) == 1);
}

TEST_CASE("an exported model has its operators' kernels for every mix of its dimensions") {
  graph::Graph graph;
  const graph::Size depth = 16 * graph.dimension("K", 1, 2),
                    width = 16 * graph.dimension("N", 1, 2);
  const graph::JaggedValue x = graph.jagged_input("x", DType::f16, {3, depth}, 1);
  graph.output("z", graph::call("sll_jagged_dense_bmm",
                                {{"x", x.values},
                                 {"y", graph.input("y", DType::f16, {1, depth, width})},
                                 {"x_offsets", x.offsets},
                                 {"N", 3},
                                 {"allow_tf32", false}})[0]);
  Exporter exporter({"cpu"});
  add_model(exporter, "m", graph);
  const std::vector<Export::Entry> entries = reloaded(exporter).entries();
  REQUIRE(entries.at(0).name == "jagged_dense_bmm");
  CHECK(entries[0].variants == 4);
}

TEST_CASE("a graph that is compiled while precompiling has its constant parts") {
  graph::Graph graph;
  const graph::Value w = graph.constant("w", DType::f32, {64});
  graph.output("y", graph.input("x", DType::f32, {64}) + (w + w));
  const Tensor steps = upload({}, DType::f32, iota(64));
  Exporter exporter({"cpu"});
  std::vector<graph::Model> models;
  precompile([&] {
    models.push_back(compile(graph, Device::cpu(), {{"w", steps}}));
    CHECK(is_precompiling());
  });
  exporter.add([&](const Stream&) { add_model(exporter, "m", graph, {{"w", steps}}); });
  models.push_back(graph::load_model(reloaded(exporter), "m", Device::cpu()));
  for (const graph::Model& model : models) {
    const Tensor y = graph::Context(model, Device::cpu()).run({{"x", steps}}).at("y");
    for (int at = 0; const double value : download(y))
      REQUIRE(value == 3 * at++);
  }
}

TEST_CASE("a model that needs a kernel for each value of a dimension is refused") {
  graph::Graph graph;
  const graph::Value x = graph.input("x", DType::f32, {1, 1, 1, graph.dimension("C", 1, 4096)});
  graph.output("y", graph::call("group_norm", {{"x", x}, {"num_groups", 1}})[0]);
  Exporter exporter({"cpu"});
  CHECK_THROWS_WITH(add_model(exporter, "m", graph), says("too many values of the dimension C"));
}

TEST_CASE("an export carries a tuner's choice, and its default for other sizes") {
  const Kernel add = adding(1);
  const Stream sim = Device::sim(0);
  const Tensor x = upload(sim, DType::f32, iota(4096)), y = poisoned(sim, DType::f32, {4096});
  const std::vector<TileConfig> candidates{{{4}}, {{512}}};
  i64 block = 0;
  const auto launch = [&](const Kernel& kernel, const Stream& stream, i64 rows) {
    Autotuner("blocks", candidates).launch(stream, {.rows = rows}, [&](const TileConfig& config) {
      block = config.tiles[0];
      kernel.launch(stream, ceil_div(rows, block), x, y, block);
    });
    return block;
  };
  set_tuning_mode(TuningMode::tune);
  REQUIRE(launch(add, sim, 4096) == 512);
  set_tuning_mode(TuningMode::cache_only);
  Exporter exporter({"sm_80"});
  exporter.add([&](const Stream& target) { launch(add, target, 4096); });

  // As on a machine that has never tuned.
  const TemporaryDirectory empty;
  const ScopedVariable cache("SERRA_CACHE_DIR", empty.path().c_str());
  REQUIRE(launch(add, sim, 4096) == 4);
  const Kernel loaded = reloaded(exporter).kernel("add");
  CHECK(launch(loaded, sim, 4096) == 512);
  CHECK(launch(loaded, sim, 8) == 4);
  CHECK(download(y) == iota(4096, 1));
}

TEST_CASE("an exporter refuses what it could not give back") {
  CHECK_THROWS_WITH(Exporter({"sm_75"}), says("no target 'sm_75'; there are cpu, x86-64-v2"));
  CHECK_THROWS_WITH(Exporter(std::vector<std::string>()), says("at least one target"));
  Exporter exporter({"sm_80"});
  const auto add = [&](const Kernel& kernel) {
    exporter.add([&](const Stream& to) { kernel.launch(to, 1, any_floats, any_floats, 16); });
  };
  add(adding(1));
  CHECK_THROWS_WITH(add(adding(2)), says("two different ones are called 'add'"));
  CHECK_THROWS_WITH(
      exporter.add([](const Stream& to) { adding(2).launch(to, 1, any_floats, any_floats, 32); }),
      says("two different ones are called 'add'"));
  CHECK_THROWS_WITH(add(adding(1, "\xff")), says("must be UTF-8"));
  CHECK_THROWS_WITH(
      exporter.add([](const Stream&) { adding(1).launch({}, 1, any_floats, any_floats, 16); }),
      says("must use the stream that it is given"));
  CHECK_FALSE(is_precompiling());

  const Export file = reloaded(exporter);
  CHECK_THROWS_WITH(file.kernel("sub"), says("has no kernel 'sub'; its kernels are [add]"));
  CHECK_THROWS_WITH(add(file.kernel("add")), says("came from an export"));
}

DEVICE_TEST_CASE("an exported model keeps its description, its scalars and its weights",
                 "[export]") {
  graph::Graph graph;
  const graph::Size batch = graph.dimension("B", 1, 9, {2, 9}), rows = graph.dimension("S", 0, 99);
  const graph::JaggedValue x = graph.jagged_input("x", DType::f32, {rows, 4}, batch);
  graph.output("padded", to_padded(x, 2, -INFINITY));
  graph.output("y", gemm(graph.input("z", DType::f32, {2 * batch + 1, 4}),
                         graph.constant("w", DType::f32, {4, 4})));
  const graph::NamedTensors weights{{"w", random_tensor({}, DType::f32, {4, 4}, 1)}};
  const graph::CompileOptions options{.strategy = graph::Strategy::hints};
  Exporter exporter({target_of(device)});
  add_model(exporter, "m", graph, weights, options);
  CHECK_THROWS_WITH(add_model(exporter, "m", graph, weights), says("already has a model"));

  const graph::Model direct = compile(graph, device, weights, options);
  const graph::Model loaded = graph::load_model(reloaded(exporter), "m", device);
  CHECK(loaded.arena_bytes() == direct.arena_bytes());
  CHECK(loaded.dimensions()[0].hints == std::vector<i64>{2, 9});
  CHECK(to_string(loaded.inputs()[2].shape) == "[2*B + 1, 4]");
  CHECK(loaded.report().rewrites == direct.report().rewrites);
  CHECK(loaded.report().items.at(1).condition == direct.report().items.at(1).condition);
  for (const std::vector<i64>& lengths : {std::vector<i64>{1}, {3, 0, 2, 1}}) {
    const graph::NamedTensors inputs{
        {"x", random_tensor(stream, DType::f32, {6, 4}, 2)},
        {"x.offsets", offsets_of(stream, lengths)},
        {"z", random_tensor(stream, DType::f32, {2 * std::ssize(lengths) + 1, 4}, 3)}};
    const graph::NamedTensors expected = graph::Context(direct, stream).run(inputs);
    for (const auto& [name, result] : graph::Context(loaded, stream).run(inputs))
      CHECK(relative_error(download(result), download(expected.at(name))) < 1e-6);
  }

  const Export file = reloaded(exporter);
  CHECK_THROWS_WITH(graph::load_model(file, "n", device), says("its models are [m]"));
  CHECK_THROWS_WITH(graph::load_model(file, "m", device.is_cpu() ? Device::sim() : Device::cpu()),
                    says("but not for"));
}
