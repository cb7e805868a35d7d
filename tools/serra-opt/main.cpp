// mlir-opt with Serra's dialects, passes and pipelines.

#include "serra/jit/opt.h"

int main(int argc, char** argv) {
  return serra::opt_main(argc, argv);
}
