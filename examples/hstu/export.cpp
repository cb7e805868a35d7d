// Describes the model of model.py as a graph, and exports it with its weights.

#include <serra/serra.h>

#include <cstdio>

using namespace serra;
using namespace serra::graph;

namespace {

constexpr i64 item_count = 500, width = 64, heads = 2, layers = 2, longest = 64, most_users = 256;

Value linear(Graph& g, const Value& x, const std::string& name, i64 outputs) {
  return gemm(x, g.constant(name + ".weight", DType::f32, {outputs, width}), "rcr") +
         g.constant(name + ".bias", DType::f32, {outputs});
}

Graph describe() {
  Graph g;
  const Size users = g.dimension("B", 1, most_users),
             events = g.dimension("S", 1, most_users * longest);
  const Value items = g.input("items", DType::i64, {events}),
              offsets = g.input("offsets", DType::i64, {users + 1});
  Value x = gather(g.constant("items.weight", DType::f32, {item_count, width}), items, 0);
  for (i64 layer = 0; layer < layers; ++layer) {
    const std::string name = "layers." + std::to_string(layer);
    const std::vector<Value> parts =
        split(swish(linear(g, layer_norm(x), name + ".inner", 4 * width)),
              {width, width, width, width}, 1);
    const auto by_head = [&](int part) {
      return reshape(parts[part], {events, heads, width / heads});
    };
    const Value mixed = call("jagged_hstu_attention", {{"q", by_head(1)},
                                                       {"k", by_head(2)},
                                                       {"v", by_head(3)},
                                                       {"q_offsets", offsets},
                                                       {"k_offsets", offsets},
                                                       {"length", longest},
                                                       {"causal", true}})[0];
    x = x +
        linear(g, layer_norm(reshape(mixed, {events, width})) * parts[0], name + ".outer", width);
  }
  // Only each user's last event is scored.
  g.output("scores",
           linear(g, gather(x, slice(offsets, 0, 1, users + 1) - 1, 0), "scores", item_count));
  return g;
}

} // namespace

int main(int argc, char** argv) try {
  if (argc != 3)
    throw ArgumentError("usage: hstu_export WEIGHTS EXPORT");
  Exporter exporter({"cpu"});
  add_model(exporter, "hstu", describe(), load_safetensors(argv[1]).tensors);
  exporter.save(argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
