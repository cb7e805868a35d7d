// Hidden cases that write the files of standalone_test.cpp, which runs them in this program.

#include "examples/ranking_model.h"
#include "tests/export/scenario.h"
#include "tests/ops/attempt.h"

#include <sstream>

using namespace serra;
using namespace serra::test;

namespace {

Exporter exporter_from_environment() {
  std::istringstream list(std::getenv(scenario::targets_variable));
  std::vector<std::string> targets;
  for (std::string name; std::getline(list, name, ',');)
    targets.push_back(name);
  return Exporter(targets);
}

void add_jagged_operators(const Stream& stream) {
  for (const std::string& name : problem_names()) {
    Attempt attempt({}, make_problem(name, scenario::jagged_sizes({3, 0, 5}, 7)));
    attempt.stream = stream;
    attempt.forward();
    if (attempt.op.backward)
      attempt.op.backward(stream, attempt.arguments, attempt.results, attempt.upstream,
                          attempt.gradients);
  }
}

void add_dense_operators(const Stream& stream) {
  const Tensor square = Tensor::placeholder({}, DType::f32, {3, 3});
  matmul(stream, square, square);
  group_norm(stream, Tensor::placeholder({}, DType::f32, {1, 3, 3, 4}), 2);
  EmbeddingTables tables(stream, {{1, 8}});
  const Bags bags{Tensor::placeholder({}, DType::i64, {1}),
                  Tensor::placeholder({}, DType::i64, {2})};
  tables.backward(stream, bags, tables.forward(stream, bags));
}

void add_attention(const Stream& stream) {
  const auto placeholder = [](DType dtype, const Dims& shape) {
    return Tensor::placeholder({}, dtype, shape);
  };
  const JaggedTensor x{placeholder(DType::f32, {5, 2, scenario::attention_width}),
                       placeholder(DType::i64, {3})};
  const JaggedTensor keys{x.values, placeholder(DType::i32, {3})};
  const AttentionProblem problem = jagged_attention_problem(x, keys, x.values, {.causal = true});
  problem.output(stream);
  problem.backward(stream, problem.forward(stream), x.values);

  AttentionRule rule = scenario::rule_outline();
  rule.logit = [](const Tile& score, const ScoreSite& at) { return score * at.numbers[0]; };
  const ProgrammableAttention tempered(rule);
  tempered(stream, x, keys, x.values, {.causal = true}, {.numbers = {1}});
}

void add_axpy(const Stream& stream) {
  const Kernel axpy(
      "axpy", [](const Dense<f32>& x, const Dense<f32>& y, const Scalar<f32>& a, Const<int> block) {
        const Tile at = program_id(0) * block;
        store(y, {at}, load(y, {at}, {block}) + a * load(x, {at}, {block}));
      });
  const Tensor x = Tensor::placeholder({}, DType::f32, {1});
  axpy.launch(stream, 1, x, x, 0, 64);
}

void add_small_model(Exporter& exporter) {
  graph::Graph graph;
  const graph::Size batch = graph.dimension("B", 1, 64), rows = graph.dimension("S", 0, 4096);
  const graph::JaggedValue x = graph.jagged_input("x", DType::f32, {rows, 2}, batch);
  const graph::Value y = relu(gemm(x.values, graph.constant("w", DType::f32, {2, 3})));
  graph.output("y", to_padded(graph::JaggedValue{y, x.offsets}, 4));
  add_model(exporter, "small", graph, {{"w", upload({}, DType::f32, {2, 3}, {1, 2, 3, -1, 0, 1})}});
}

} // namespace

TEST_CASE("make the scenario", "[.][scenario]") {
  Exporter exporter = exporter_from_environment();
  exporter.add([](const Stream& stream) {
    if (stream.device().is_cpu()) {
      add_jagged_operators(stream);
      add_dense_operators(stream);
    }
    add_attention(stream);
    add_axpy(stream);
  });
  add_small_model(exporter);
  exporter.save(std::getenv(scenario::file_variable));
}

TEST_CASE("make attention that has several tilings", "[.][tilings]") {
  Exporter exporter = exporter_from_environment();
  exporter.add([](const Stream& stream) {
    for (const auto& [width, options] :
         {std::pair(128, AttentionOptions{.causal = true}), {16, {.longest = 1000}}}) {
      const JaggedTensor x{Tensor::placeholder({}, DType::bf16, {5, 2, width}),
                           Tensor::placeholder({}, DType::i64, {3})};
      const JaggedTensor keys{x.values, Tensor::placeholder({}, DType::i32, {3})};
      const AttentionProblem problem = jagged_attention_problem(x, keys, x.values, options);
      problem.output(stream);
      problem.backward(stream, problem.forward(stream), x.values);
    }
  });
  exporter.save(std::getenv(scenario::file_variable));
}

TEST_CASE("make the ranking model", "[.][ranking]") {
  const std::string path = std::getenv(scenario::file_variable);
  const ranking::Network network;
  Exporter exporter = exporter_from_environment();
  add_model(exporter, "ranking", network.graph, network.weights);
  exporter.save(path);

  // What the JIT gives on the CPU for each batch, which tests/graph compares with float64.
  graph::Context context(compile(network.graph, Device::cpu(), network.weights), {});
  TensorFile expected;
  for (const i64 batch : {2, 37})
    expected.tensors[std::to_string(batch)] = context.run(ranking::requests({}, batch)).at("score");
  save_safetensors(path + ".expected", expected);
}
