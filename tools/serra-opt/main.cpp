// mlir-opt with Serra's dialects, passes and pipelines.

#include "serra/graph/opt.h"

int main(int argc, char** argv) {
  return serra::graph::opt_main(argc, argv);
}
