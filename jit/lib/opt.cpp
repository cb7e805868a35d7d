#include "serra/jit/opt.h"

#include "serra/mlir/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

namespace serra {

int opt_main(int argc, char** argv) {
  mlir::DialectRegistry registry;
  mlir::tile::registerDialects(registry);
  mlir::tile::registerPassesAndPipelines();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Serra's pass driver\n", registry));
}

} // namespace serra
