// Answers a request with the exported model. It links the runtime alone: no compiler, and no
// Python.

#include <serra/graph/export.h>
#include <serra/runtime/safetensors.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

using namespace serra;

int main(int argc, char** argv) try {
  if (argc != 3)
    throw ArgumentError("usage: hstu_serve EXPORT REQUEST");
  const Stream stream;
  graph::Context context(graph::load_model(Export::load(argv[1]), "hstu", stream.device()), stream);
  const auto request = load_safetensors(argv[2]).tensors;
  const Tensor answer =
      context.run({{"items", request.at("items")}, {"offsets", request.at("offsets")}})
          .at("scores");

  const std::vector<i64> items = request.at("items").to_vector<i64>(),
                         offsets = request.at("offsets").to_vector<i64>();
  for (i64 user = 0; user < answer.size(0); ++user) {
    const std::vector<f32> scores = answer.select(0, user).to_vector<f32>();
    std::printf("After %2ld events that end with item %3ld, the model suggests item %3td.\n",
                offsets[user + 1] - offsets[user], items[offsets[user + 1] - 1],
                std::ranges::max_element(scores) - scores.begin());
  }
  const bool agrees =
      std::ranges::equal(answer.to_vector<f32>(), request.at("scores").to_vector<f32>(),
                         [](f32 ours, f32 theirs) { return std::abs(ours - theirs) < 1e-3; });
  std::printf("The scores %s PyTorch's.\n", agrees ? "agree with" : "differ from");
  return agrees ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
