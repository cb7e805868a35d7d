// A ranking model: attention over each user's history, 300 features of odd widths, and a tower.
//
// It is written as it would be for PyTorch, one small op at a time and partly on padded tensors.
// The compiler is what makes it fast.
#pragma once

#include <serra/serra.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace ranking {

using namespace serra::graph;
using serra::DType;
using serra::i64;

constexpr i64 max_batch = 512, max_history = 128, width = 64, interests = 4;
constexpr int feature_count = 300;

inline i64 feature_width(int feature) {
  return 2 * (feature * 5 % 8) + 1;
}

class Network {
public:
  Network() {
    const Size batch = graph.dimension("B", 1, max_batch);
    const Size events = graph.dimension("S", 0, max_batch * max_history);
    const JaggedValue history = graph.jagged_input("history", DType::f32, {events, width}, batch);
    const Value candidate = graph.input("candidate", DType::f32, {batch, width});

    std::vector<Value> columns{pool(encode(history), candidate), candidate};
    for (int i = 0; i < feature_count; ++i) {
      const Value x = graph.input("f" + std::to_string(i), DType::f32, {batch, feature_width(i)});
      // Embeddings, counts, and scores that may have outliers.
      columns.push_back(i % 3 == 0 ? x : i % 3 == 1 ? log(1 + abs(x)) : tanh(x * 0.5));
    }
    const Value hidden = relu(linear("tower1", concat(columns, 1), 512));
    const Value top = norm("tower_norm", linear("tower2", hidden, 256));
    graph.output("score", sigmoid(linear("head", top * sigmoid(top), 1)));
  }

  Graph graph;
  /// Seeded stand-ins for trained ones, named and laid out as PyTorch's would be.
  NamedTensors weights;

private:
  /// One transformer layer.
  JaggedValue encode(const JaggedValue& history) {
    const Value placed =
        to_padded(history, max_history) + weight("position", {max_history, width}, 0.1);
    const Value normed = norm("attention_norm", placed);
    auto project = [&](const char* name) {
      return to_jagged(linear(name, normed, width), history);
    };
    const JaggedValue q = project("q"), k = project("k"), v = project("v");
    const Value x = placed + linear("o", to_padded(attend(q, k, v), max_history), width);
    const Value wide = gelu(linear("up", norm("ffn_norm", x), 2 * width));
    return to_jagged(x + linear("down", wide, width), history);
  }

  /// softmax(Q Kᵀ / √D) V within each history, in FBGEMM's operators.
  static JaggedValue attend(const JaggedValue& q, const JaggedValue& k, const JaggedValue& v) {
    const Size batch = q.offsets.size(0) - 1;
    const Value lengths = slice(q.offsets, 0, 1, batch + 1) - slice(q.offsets, 0, 0, batch);
    const Value areas = lengths * lengths;
    const Value blocks = call("asynchronous_complete_cumsum", {{"t_in", areas}})[0];
    const Value scores = call("sll_jagged_jagged_bmm_jagged_out",
                              {{"x", q.values},
                               {"x_lengths", lengths},
                               {"x_offsets", q.offsets},
                               {"y", k.values},
                               {"y_lengths", lengths},
                               {"y_offsets", k.offsets},
                               {"z_lengths", areas},
                               {"z_offsets", blocks},
                               {"max_seq_len", max_history},
                               {"allow_tf32", false}},
                              q.values.size(0) * max_history)[0];
    const Value shares = call("sll_jagged2_softmax", {{"x", scores / std::sqrt(width)},
                                                      {"offsets", q.offsets},
                                                      {"offsets_total", blocks},
                                                      {"max_seq_len", max_history},
                                                      {"transpose", false}})[0];
    return {call("sll_array_jagged_bmm_jagged_out", {{"x", shares},
                                                     {"x_lengths", areas},
                                                     {"x_offsets", blocks},
                                                     {"y", v.values},
                                                     {"y_lengths", lengths},
                                                     {"y_offsets", v.offsets},
                                                     {"z_lengths", lengths},
                                                     {"z_offsets", v.offsets},
                                                     {"max_seq_len", max_history},
                                                     {"allow_tf32", false}})[0],
            v.offsets};
  }

  /// The candidate asks the history a few questions, each answered by a weighted mean of its rows.
  Value pool(const JaggedValue& history, const Value& candidate) {
    const Size& batch = candidate.size(0);
    const Value questions =
        reshape(linear("questions", candidate, width * interests), {batch, width, interests});
    auto product = [&](const char* name, const Value& x, const Value& y) {
      return call(name, {{"x", x},
                         {"y", y},
                         {"x_offsets", history.offsets},
                         {"N", max_history},
                         {"allow_tf32", false}})[0];
    };
    const Value scores = product("sll_jagged_dense_bmm", history.values, questions);
    const Value shares = call("sll_jagged_softmax", {{"x", scores / std::sqrt(width)},
                                                     {"x_offsets", history.offsets},
                                                     {"max_seq_len", max_history}})[0];
    return reshape(product("sll_jagged_jagged_bmm", shares, history.values),
                   {batch, interests * width});
  }

  Value linear(const std::string& name, const Value& x, i64 outputs) {
    const i64 inputs = x.size(-1).constant();
    const Value matrix = weight(name + ".weight", {outputs, inputs}, 1 / std::sqrt(inputs));
    const Value bias = weight(name + ".bias", {outputs}, 0.1);
    return gemm(x, matrix, "rcr") + bias;
  }

  Value norm(const std::string& name, const Value& x) {
    const Value gamma = weight(name + ".weight", {x.size(-1).constant()}, 0.1, 1);
    return layer_norm(x, gamma, weight(name + ".bias", {x.size(-1).constant()}, 0.1));
  }

  Value weight(const std::string& name, const serra::Dims& shape, double spread, double mean = 0) {
    const serra::Tensor& tensor = weights[name] = serra::Tensor::empty({}, DType::f32, shape);
    std::normal_distribution<float> normal(mean, spread);
    std::generate_n(static_cast<float*>(tensor.data()), tensor.numel(),
                    [&] { return normal(engine_); });
    return graph.constant(name, DType::f32, Sizes(shape.begin(), shape.end()));
  }

  std::mt19937 engine_{1};
};

/// Seeded inputs, with history lengths that are log-normal around 40.
inline NamedTensors requests(const serra::Stream& stream, i64 batch, unsigned seed = 2) {
  std::mt19937 engine(seed);
  std::vector<i64> offsets{0};
  while (std::ssize(offsets) <= batch) {
    const double length = std::lognormal_distribution(std::log(40), 1.0)(engine);
    offsets.push_back(offsets.back() + static_cast<i64>(std::min<double>(length, max_history)));
  }
  auto random = [&](i64 rows, i64 columns) {
    std::vector<float> values(rows * columns);
    std::ranges::generate(values, [&] { return std::normal_distribution<float>()(engine); });
    return serra::Tensor::from_vector(stream, values, {rows, columns});
  };
  NamedTensors inputs{{"history", random(offsets.back(), width)},
                      {"history.offsets", serra::Tensor::from_vector(stream, offsets)},
                      {"candidate", random(batch, width)}};
  for (int i = 0; i < feature_count; ++i)
    inputs["f" + std::to_string(i)] = random(batch, feature_width(i));
  return inputs;
}

} // namespace ranking
