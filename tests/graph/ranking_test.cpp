// The example's ranking model against float64, one request at a time.

#include "examples/ranking_model.h"
#include "tests/graph/harness.h"

#include <numeric>

namespace serra::test {
namespace {

using ranking::width;

class Reference {
public:
  Reference(const NamedTensors& weights, const NamedTensors& inputs) {
    for (const NamedTensors* tensors : {&weights, &inputs})
      for (const auto& [name, tensor] : *tensors)
        all_[name] = download(tensor);
  }

  double score(i64 request) const {
    const Values candidate = row("candidate", request, width),
                 questions = linear("questions", candidate);
    const std::vector<Values> history = encode(request);
    Values columns;
    for (i64 interest = 0; interest < ranking::interests; ++interest) {
      Values question(width);
      for (i64 i = 0; i < width; ++i)
        question[i] = questions[i * ranking::interests + interest];
      std::ranges::copy(attend(question, history, history), std::back_inserter(columns));
    }
    std::ranges::copy(candidate, std::back_inserter(columns));
    for (int i = 0; i < ranking::feature_count; ++i)
      for (const double x : row("f" + std::to_string(i), request, ranking::feature_width(i)))
        columns.push_back(i % 3 == 0 ? x : i % 3 == 1 ? std::log1p(std::abs(x)) : std::tanh(x / 2));
    Values hidden = linear("tower1", columns);
    for (double& x : hidden)
      x = std::max(x, 0.0);
    hidden = norm("tower_norm", linear("tower2", hidden));
    for (double& x : hidden)
      x /= 1 + std::exp(-x);
    return 1 / (1 + std::exp(-linear("head", hidden)[0]));
  }

private:
  std::vector<Values> encode(i64 request) const {
    const Values& offsets = all_.at("history.offsets");
    std::vector<Values> rows, keys, values;
    for (auto event = i64(offsets[request]); event < i64(offsets[request + 1]); ++event) {
      rows.push_back(plus(row("history", event, width), row("position", std::ssize(rows), width)));
      keys.push_back(linear("k", norm("attention_norm", rows.back())));
      values.push_back(linear("v", norm("attention_norm", rows.back())));
    }
    for (Values& x : rows) {
      x = plus(x, linear("o", attend(linear("q", norm("attention_norm", x)), keys, values)));
      Values wide = linear("up", norm("ffn_norm", x));
      for (double& y : wide)
        y *= (1 + std::erf(y / std::sqrt(2))) / 2;
      x = plus(x, linear("down", wide));
    }
    return rows;
  }

  static Values attend(const Values& query, const std::vector<Values>& keys,
                       const std::vector<Values>& values) {
    Values shares, result(width);
    for (const Values& key : keys)
      shares.push_back(
          std::exp(std::inner_product(key.begin(), key.end(), query.begin(), 0.0) / 8));
    const double mass = std::reduce(shares.begin(), shares.end());
    for (std::size_t j = 0; j < keys.size(); ++j)
      for (i64 i = 0; i < width; ++i)
        result[i] += shares[j] / mass * values[j][i];
    return result;
  }

  Values linear(const std::string& name, const Values& x) const {
    Values y = all_.at(name + ".bias");
    const double* weights = all_.at(name + ".weight").data();
    for (std::size_t i = 0; i < y.size(); ++i)
      y[i] = std::inner_product(x.data(), x.data() + x.size(), weights + i * x.size(), y[i]);
    return y;
  }

  Values norm(const std::string& name, Values x) const {
    const double centre = std::reduce(x.begin(), x.end()) / x.size();
    const double variance =
        std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / x.size() - centre * centre;
    const Values& gamma = all_.at(name + ".weight");
    for (std::size_t i = 0; i < x.size(); ++i)
      x[i] = (x[i] - centre) / std::sqrt(variance + 1e-5) * gamma[i];
    return plus(x, all_.at(name + ".bias"));
  }

  static Values plus(Values a, const Values& b) {
    std::ranges::transform(a, b, a.begin(), std::plus());
    return a;
  }

  Values row(const std::string& name, i64 index, i64 length) const {
    const auto first = all_.at(name).begin() + index * length;
    return {first, first + length};
  }

  std::map<std::string, Values> all_;
};

void check_ranking(const Stream& stream) {
  const ranking::Network network;
  const Model model = compile(network.graph, stream.device(), network.weights);
  for (const char* pattern : {"eliminate-padding", "fuse-self-attention", "fuse-pooling-attention",
                              "fuse-parallel-gemms", "write-in-place"})
    CHECK(model.report().rewrites.at(pattern) > 0);
  CHECK(model.report().launches <= 25);
  const NamedTensors inputs = ranking::requests(stream, 3);
  const Reference reference(network.weights, inputs);
  const Values scores = download(Context(model, stream).run(inputs).at("score"));
  CHECK(relative_error(scores, {reference.score(0), reference.score(1), reference.score(2)}) <=
        tolerance(F32));
}

} // namespace

// Its lesson runs it on the CPU.
TEST_CASE("the ranking model matches float64 (cpu)", "[.][all-cpu]") {
  check_ranking(Device::cpu());
}

TEST_CASE("the ranking model matches float64 (sm_80)", "[ranking][sim][sm_80]") {
  run_on(Device::sim(), [](Device, const Stream& stream) { check_ranking(stream); });
}

TEST_CASE("the ranking model matches float64 (cuda)", "[.][cuda]") {
  run_on(Device::cuda(), [](Device, const Stream& stream) { check_ranking(stream); });
}

} // namespace serra::test
