// Lesson 8: a whole model. ranking_model.h describes it as a graph; this compiles and runs it.
//
//     08_ranking_model [DEVICE [FOLDER]]
//
// With a folder it also leaves there what `serra run` takes, and the graph after each pass.

#include "lesson.h"
#include "ranking_model.h"

#include <fstream>

using namespace serra;

int main(int argc, char** argv) {
  const Stream stream = lesson::stream_from(argc, argv);
  const ranking::Network network;

  graph::CompileOptions options;
  if (argc > 2)
    options.dump = argv[2];
  const graph::Model model = compile(network.graph, stream.device(), network.weights, options);
  if (argc > 2) {
    std::ofstream(options.dump / "model.mlir") << network.graph.text();
    save_safetensors(options.dump / "weights.safetensors", {network.weights});
    save_safetensors(options.dump / "inputs.safetensors", {ranking::requests({}, 256)});
  }

  // A context holds the memory of one run at a time. Any batch within the bounds will do.
  graph::Context context(model, stream);
  const Tensor scores = context.run(ranking::requests(stream, 3)).at("score");

  // With no rewriting, each op runs as it was written.
  const graph::Model plain =
      compile(network.graph, Device::cpu(), network.weights, {.optimize = false});
  const Tensor expected = graph::Context(plain, {}).run(ranking::requests({}, 3)).at("score");
  std::printf("%d kernels a run and %zu MB of arena, from %d and %zu MB\n", model.report().launches,
              model.arena_bytes() >> 20, plain.report().launches, plain.arena_bytes() >> 20);
  if (3 * model.report().launches > plain.report().launches)
    return 1;
  return lesson::check(scores, expected.to_doubles(), 1e-5);
}
