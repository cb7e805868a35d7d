// Files as users have them: with more in them than Serra needs, or named and saved in other ways.

#include "serra/serra.h"
#include "tests/tools/command.h"

#include <csignal>
#include <sys/resource.h>

namespace serra::test {
namespace {

namespace fs = std::filesystem;

OpaqueTensor opaque(const std::string& dtype, i64 bytes) {
  return {dtype, {1}, Tensor::zeros({}, DType::i8, {bytes})};
}

TensorFile with_extras(TensorFile file) {
  file.opaque.insert({{"mask", opaque("F8_E8M0", 1)}, {"loss", opaque("C64", 8)}});
  return file;
}

TensorFile with_complex(TensorFile file, const std::string& name) {
  file.tensors.erase(name);
  file.opaque[name] = opaque("C64", 8);
  return file;
}

void check_passed(const Outcome& outcome) {
  CAPTURE(outcome.err);
  CHECK(outcome.status == 0);
}

void check_refused(const Outcome& outcome, const std::string& cause) {
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, says(cause));
}

/// y = x * w, with its weights, its inputs and the result to expect.
struct ModelFiles {
  ModelFiles() {
    graph::Graph graph;
    graph.output("y", graph.input("x", DType::f32, {2}) * graph.constant("w", DType::f32, {2}));
    text = graph.text();
  }

  std::vector<std::string> saved() const {
    const fs::path& root = folder.path();
    write_file(root / name, text);
    save_safetensors(root / "weights", weights);
    save_safetensors(root / "inputs", inputs);
    return {root / name, "--weights", root / "weights"};
  }
  Outcome run(Device device) const {
    std::vector<std::string> arguments = saved();
    arguments.insert(arguments.begin(), {"run", "--check", "--device", to_string(device),
                                         "--inputs", folder.path() / "inputs"});
    return run_serra(arguments);
  }
  Outcome exported() const {
    std::vector<std::string> arguments = saved();
    arguments.insert(arguments.begin(), {"export", "-o", folder.path() / "out.serra"});
    return run_serra(arguments);
  }

  TemporaryDirectory folder;
  std::string name = "model.mlir", text;
  TensorFile weights{{{"w", upload({}, DType::f32, {2, 3})}}};
  TensorFile inputs{
      {{"x", upload({}, DType::f32, {5, 7})}, {"out.y", upload({}, DType::f32, {10, 21})}}};
};

std::string as_utf16(std::string_view ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char letter : ascii)
    bytes += {letter, '\0'};
  return bytes;
}

/// Runs `serra` until it writes past the first bytes of any file, where the system kills it.
void kill_while_saving(const std::vector<std::string>& arguments) {
  const ScopedVariable no_cache("SERRA_CACHE_LIMIT", "0");
  CHECK(Child([&] {
          const rlimit room{40, 40}, no_core{0, 0};
          setrlimit(RLIMIT_FSIZE, &room);
          setrlimit(RLIMIT_CORE, &no_core);
          std::signal(SIGXFSZ, SIG_DFL);
          return run_serra(arguments).status == 128 + SIGXFSZ;
        }).succeeded());
}

} // namespace

DEVICE_TEST_CASE("a model ignores tensors of other dtypes, unless it needs them", "[files]") {
  ModelFiles model;
  model.weights = with_extras(model.weights);
  model.inputs = with_extras(model.inputs);
  check_passed(model.run(device));
  check_passed(model.exported());
  model.inputs = with_complex(model.inputs, "x");
  check_refused(model.run(device), "inputs: the tensor 'x' is C64");
  model.weights = with_complex(model.weights, "w");
  check_refused(model.run(device), "weights: the tensor 'w' is C64");
  check_refused(model.exported(), "weights: the tensor 'w' is C64");
}

DEVICE_TEST_CASE("a case ignores tensors of other dtypes, unless it needs them", "[files]") {
  const auto run = [&](const TensorFile& file, const char* option) {
    return run_serra({"run", CaseFile(file).path, option, "--device", to_string(device)});
  };
  check_passed(run(with_extras(attention_case()), "--check"));
  check_passed(run(with_complex(attention_case(), "out.0"), "--json"));
  check_refused(run(with_complex(attention_case(), "out.0"), "--check"), "'out.0' is C64");
  check_refused(run(with_complex(attention_case(), "in.v_weights"), "--json"),
                "'in.v_weights' is C64");
}

TEST_CASE("a file of indices may hold other dtypes, but not as its indices", "[files]") {
  const auto estimate = [](const TensorFile& file) {
    return run_serra({"indices", "estimate", "--indices", CaseFile(file).path});
  };
  const Tensor indices = upload({}, DType::i64, {0, 0, 1});
  check_passed(estimate(with_extras({{{"indices", indices}}})));
  check_refused(estimate(with_complex({{{"offsets", indices}}}, "indices")), "'indices' is C64");
  check_refused(estimate(with_complex({}, "only")), "'only' is C64");
}

DEVICE_TEST_CASE("a model's name may be in capitals, and its text open with a mark", "[files]") {
  ModelFiles model;
  const std::string clean = model.text;
  SECTION("capitals") {
    model.name = "MODEL.MLIR";
    check_passed(model.run(device));
    check_passed(model.exported());
  }
  SECTION("a byte-order mark") {
    model.text = "\xEF\xBB\xBF" + clean;
    check_passed(model.run(device));
    const Outcome printed = run_program({beside_test("serra-opt"), model.saved().front()});
    CHECK_THAT(printed.out, says("graph.model"));
  }
  SECTION("UTF-16") {
    model.text = as_utf16(clean);
    check_refused(model.run(device), "must be text in UTF-8");
  }
}

TEST_CASE("a misspelt scalar in a case is not taken for a remark", "[files]") {
  const std::string key = GENERATE("Use_Mask", "use-mask", "use_maks", "usemask");
  TensorFile file = attention_case();
  file.metadata[key] = "true";
  check_refused(run_serra({"run", CaseFile(file).path}),
                "has '" + key + "', but the parameter is called 'use_mask'");
}

TEST_CASE("an index model takes whole numbers in any spelling, and no unknown key", "[files]") {
  const TemporaryDirectory folder;
  const fs::path model = folder.path() / "model.json", drawn = folder.path() / "DRAWN.SAFETENSORS";
  const auto with = [](const std::string& members) {
    return R"({"heavy_hitters": [0.5], "zipf_q": 1, "zipf_s": 1, )" + members + "}";
  };
  const auto generate = [&](const std::string& json) {
    write_file(model, json);
    return run_serra({"indices", "generate", "--config", model, "--output", drawn});
  };
  const std::string plain = with(R"("num_indices": 2000, "max_index": 100, "seed": 7)");
  const Outcome expected = generate(plain);
  const std::string bytes = read_file(drawn);
  CHECK_NOTHROW(load_safetensors(drawn));
  for (const std::string& json :
       {with(R"("num_indices": 2000.0, "max_index": 1e2, "seed": 7.0)"), "\xEF\xBB\xBF" + plain}) {
    CHECK(generate(json).out == expected.out);
    CHECK((read_file(drawn) == bytes));
  }
  check_refused(generate(with(R"("num_indicies": 2000)")), "unknown key 'num_indicies'");
  check_refused(generate(with(R"("Seed": 7)")), "unknown key 'Seed'");
  check_refused(generate(with(R"("seed": 7, "seed": 8)")), "the key 'seed' twice");
  check_refused(generate(with(R"("num_indices": 2000.5)")), "'num_indices' must be a positive");
  check_refused(generate(with(R"("seed": 1e19)")), "'seed' must be an integer");
  check_refused(generate(as_utf16(plain)), "not JSON in UTF-8");
}

TEST_CASE("a save that is killed keeps the old file, and the next leaves no other", "[files]") {
  const CaseFile input(attention_case());
  const fs::path measured = input.folder.path() / "run.jsonl";
  const std::vector<std::string> run{"run", input.path, "--device", "cpu"};
  write_file(measured, R"({"op": "add", "operator": "sll_add", "direction": "forward", )"
                       R"("workload": "short", "dtype": "f32", "flop": 1, )"
                       R"("contestants": [{"median_ms": 1}], "speedups": {"FBGEMM": 2}})");
  const auto joined = [](std::vector<std::string> first, const std::vector<std::string>& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  };
  for (const std::vector<std::string>& command :
       {joined(run, {"-o"}),
        joined(run, {"--trace"}),
        {"export", input.path, "-o"},
        {"indices", "generate", "-o"},
        {"bench", "summary", measured, "--json", "--chart"}}) {
    CAPTURE(command);
    const TemporaryDirectory folder;
    const fs::path first = folder.path() / "first", second = folder.path() / "second";
    write_file(first, "old");
    kill_while_saving(joined(command, {first}));
    CHECK(read_file(first) == "old");
    check_passed(run_serra(joined(command, {second})));
    CHECK(folder.files() == std::vector{first, second});
  }
}

} // namespace serra::test
