#include "serra/jit/opt.h"

#include "jit/lib/compiler/opt.h"
#include "serra/mlir/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

namespace serra {

int jit::run_pass_driver(int argc, char** argv, mlir::DialectRegistry& registry) {
  mlir::tile::registerDialects(registry);
  mlir::tile::registerPassesAndPipelines();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Serra's pass driver\n", registry));
}

int opt_main(int argc, char** argv) {
  mlir::DialectRegistry registry;
  return jit::run_pass_driver(argc, argv, registry);
}

} // namespace serra
