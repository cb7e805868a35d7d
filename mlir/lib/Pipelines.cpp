// The order of the passes, with its reasons.

#include "serra/mlir/Dialect/Tile.h"
#include "serra/mlir/Passes.h"
#include "serra/mlir/Target/Host.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::tile {
namespace {

#define GEN_PASS_REGISTRATION
#include "serra/mlir/Passes.h.inc"

void addSimplification(OpPassManager& kernel) {
  // Limits come first, so that an oversized tile is refused before any work is spent on it.
  kernel.addPass(createCheckKernel());
  kernel.addPass(createSimplify());
  kernel.addPass(createCSEPass());
  kernel.addPass(createLoopInvariantCodeMotionPass());
}

} // namespace

void buildGpuPipeline(OpPassManager& pm, const GpuPipelineOptions& options) {
  OpPassManager& kernel = pm.nest<func::FuncOp>();
  addSimplification(kernel);
  // After the last canonicalisation, which would fold the conversions back into the arithmetic.
  kernel.addPass(createLowerFp8({options.arch}));
  kernel.addPass(createPromoteHalves());
  kernel.addPass(createSkipMasks());
  kernel.addPass(createAssignLayouts({options.arch}));
  kernel.addPass(createStageShared());
  // Whatever copies and ordered additions this leaves are made by the threads that hold tiles.
  if (options.specialize)
    kernel.addPass(createSpecializeWarps({options.stages, options.sharedLimit}));
  kernel.addPass(createExpandOrder({/*gpu=*/true}));
  kernel.addPass(createPipelineLoops({options.stages, options.sharedLimit}));
  // Barriers depend on which buffers share bytes.
  pm.addPass(createPlanMemory({options.sharedLimit}));
  pm.addNestedPass<func::FuncOp>(createPlaceBarriers());
  // A product may run on until the next barrier.
  pm.addNestedPass<func::FuncOp>(createScheduleLoops());
  pm.addNestedPass<func::FuncOp>(createOverlapProducts());
  // Last, so that both versions of a loop share their buffers and barriers.
  pm.addNestedPass<func::FuncOp>(createSkipBounds());
  // Once by estimate, as the lowering itself could take minutes, and once by count.
  pm.addPass(createCheckSize());
  pm.addPass(createLowerToNVVM());
  pm.addPass(createExpandMath({/*gpu=*/true}));
  pm.addPass(createCheckSize());
  pm.addPass(createConvertToLLVM());
  pm.addPass(LLVM::createDIScopeForLLVMFuncOpPass({LLVM::DIEmissionKind::DebugDirectivesOnly}));
}

void buildCpuPipeline(OpPassManager& pm, const CpuPipelineOptions& options) {
  OpPassManager& kernel = pm.nest<func::FuncOp>();
  kernel.addPass(createExpandOrder());
  addSimplification(kernel);
  CpuTarget target = CpuTarget::withFeatures(options.features);
  kernel.addPass(createLowerFp8());
  kernel.addPass(createPromoteHalves({/*dots=*/true, options.features}));
  kernel.addPass(createExchangeFactors({options.features}));
  kernel.addPass(createCSEPass());
  kernel.addPass(createSplitListedRows());
  kernel.addPass(createHoistScalars());
  pm.addPass(createLowerToVectors({options.features}));
  // Buffers exist only once the lowering has chosen which tiles to store.
  pm.addPass(createPlanMemory());
  pm.addPass(createExpandMath({/*gpu=*/false, target.has("avx512dq")}));
  pm.addPass(createCheckSize({target.vectorWidth()}));
  pm.addPass(createConvertToLLVM());
}

void registerPassesAndPipelines() {
  registerTilePasses();
  registerTransformsPasses();
  PassPipelineRegistration<GpuPipelineOptions>(
      "tile-gpu-pipeline", "From tile IR to the LLVM and NVVM dialects", buildGpuPipeline);
  PassPipelineRegistration<CpuPipelineOptions>(
      "tile-cpu-pipeline", "From tile IR to the LLVM dialect", buildCpuPipeline);
}

void registerDialects(DialectRegistry& registry) {
  registry.insert<TileDialect, arith::ArithDialect, cf::ControlFlowDialect, func::FuncDialect,
                  LLVM::LLVMDialect, math::MathDialect, NVVM::NVVMDialect, scf::SCFDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

} // namespace mlir::tile
