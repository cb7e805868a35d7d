// Every pass of the compiler. Pipelines.cpp gives their order.

#ifndef SERRA_PASSES_TD
#define SERRA_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar KernelOp = "::mlir::func::FuncOp";
defvar LLVMDialect = "::mlir::LLVM::LLVMDialect";
defvar NVVMDialect = "::mlir::NVVM::NVVMDialect";
defvar TileDialect = "::mlir::tile::TileDialect";

//===--- Both targets -----------------------------------------------------------------------===//

def CheckKernel : Pass<"tile-check", KernelOp> {
  let summary = "Refuse valid IR that is beyond the compiler's limits";
}

def CheckSize : Pass<"tile-check-size", "::mlir::ModuleOp"> {
  let summary = "Refuse a kernel of too many instructions, naming the line that makes the most";
  let options = [
    Option<"lanes", "lanes", "int64_t", "0", "How many f32 a register holds, if vectors are split">,
    Option<"limit", "limit", "int64_t", "131072", "Instructions for each thread">
  ];
}

def Simplify : Pass<"tile-simplify", KernelOp> {
  let summary = "Canonicalize, recover windows from pointers, and narrow masks to 32 bits";
  let dependentDialects = [TileDialect];
}

def LowerFp8 : Pass<"tile-lower-fp8", KernelOp> {
  let summary = "Hold 8-bit floats as i8, and widen those that the target cannot multiply";
  let options = [Option<"arch", "arch", "unsigned", "0", "The compute capability; 0 for a CPU">];
  let dependentDialects = [TileDialect];
}

def PromoteHalves : Pass<"tile-promote-halves", KernelOp> {
  let summary = "Do 16-bit float arithmetic in f32, rounding after each operation";
  let options = [
    Option<"dots", "dots", "bool", "false", "Widen the operands of dots too">,
    Option<"features", "features", "std::string", [{""}],
           "Except those that a CPU with these features multiplies; the host's by default">
  ];
  let dependentDialects = [TileDialect];
}

def ExpandOrder : Pass<"tile-expand-order", KernelOp> {
  let summary = "Write tickets and ordered additions as atomics, unless a producer has taken them";
  let options = [Option<"gpu", "gpu", "bool", "false", "Whether tiles have layouts">];
  let dependentDialects = [TileDialect];
}

def PlanMemory : Pass<"tile-plan-memory", "::mlir::ModuleOp"> {
  let summary = "Give each tile.alloc an offset, reusing the bytes of dead buffers";
  let options = [Option<"limit", "limit", "int64_t", "0", "Bytes available; 0 for no limit">];
}

def ExpandMath : Pass<"tile-expand-math", "::mlir::ModuleOp"> {
  let summary = "Expand transcendental functions inline, and let multiplies and adds fuse";
  let options = [
    Option<"gpu", "gpu", "bool", "false", "Use the GPU's special function unit">,
    Option<"avx512", "avx512", "bool", "false", "Use the scaling and range instructions of AVX-512">
  ];
  let dependentDialects = [TileDialect, LLVMDialect];
}

def ConvertToLLVM : Pass<"tile-convert-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lower what remains, control flow and scalar arithmetic, to the LLVM dialect";
  let dependentDialects = [LLVMDialect, "::mlir::cf::ControlFlowDialect"];
}

//===--- GPU --------------------------------------------------------------------------------===//

def SkipMasks : Pass<"tile-skip-masks", KernelOp> {
  let summary = "Branch around a select in a loop when scalars show that its mask hides nothing";
  let dependentDialects = [TileDialect];
}

def AssignLayouts : Pass<"tile-assign-layouts", KernelOp> {
  let summary = "Give every tile a layout, converting only where two fixed layouts meet";
  let options = [Option<"arch", "arch", "unsigned", "80", "The compute capability, such as 80">];
  let dependentDialects = [TileDialect];
}

def StageShared : Pass<"tile-stage-shared", KernelOp> {
  let summary = "Route dot operands, and data that moves between threads, through shared memory";
  let dependentDialects = [TileDialect];
}

def SpecializeWarps : Pass<"tile-specialize-warps", KernelOp> {
  let summary = "Give the copies to a producer warpgroup that loads by TMA, in persistent blocks";
  let options = [
    Option<"stages", "stages", "unsigned", "2", "The most buffers for each copy">,
    Option<"limit", "limit", "int64_t", "0", "Shared bytes to stay within; 0 for no limit">
  ];
  let dependentDialects = [TileDialect];
}

def PipelineLoops : Pass<"tile-pipeline-loops", KernelOp> {
  let summary = "Start a loop's copies to shared memory some iterations ahead of their use";
  let options = [
    Option<"stages", "stages", "unsigned", "2", "The most buffers for each copy">,
    Option<"limit", "limit", "int64_t", "0", "Shared bytes to stay within; 0 for no limit">
  ];
  let dependentDialects = [TileDialect];
}

def PlaceBarriers : Pass<"tile-place-barriers", KernelOp> {
  let summary = "Put barriers and proxy fences between conflicting accesses of different threads";
  let dependentDialects = [TileDialect];
}

def ScheduleLoops : Pass<"tile-schedule-loops", KernelOp> {
  let summary = "Keep the consumers' products running from one trip of a loop into the next";
  let dependentDialects = [TileDialect];
}

def OverlapProducts : Pass<"tile-overlap-products", KernelOp> {
  let summary = "Start warpgroup products early and await them late, so threads work meanwhile";
  let dependentDialects = [TileDialect];
}

def SkipBounds : Pass<"tile-skip-bounds", KernelOp> {
  let summary = "Copy without bounds in the trips of a loop whose tiles lie inside their arrays";
  let dependentDialects = [TileDialect];
}

def LowerToNVVM : Pass<"tile-lower-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Turn each tile into the scalars that one thread holds";
  let dependentDialects = [TileDialect, LLVMDialect, NVVMDialect];
}

def EmitPtx : Pass<"tile-emit-ptx", "::mlir::ModuleOp"> {
  let summary = "Write a module of the LLVM dialect as PTX";
  let options = [
    Option<"arch", "arch", "unsigned", "80", "The compute capability, such as 80">,
    Option<"output", "output", "std::string", [{"-"}], "The file">
  ];
}

//===--- CPU --------------------------------------------------------------------------------===//

def SplitListedRows : Pass<"tile-split-listed-rows", KernelOp> {
  let summary = "Give a loop over a list of rows a version whose columns need no bounds";
  let dependentDialects = [TileDialect];
}

def ExchangeFactors : Pass<"tile-exchange-factors", KernelOp> {
  let summary = "Transpose a product's small operand and its result, rather than its large operand";
  let options = [Option<"features", "features", "std::string", [{""}],
                        "The CPU's features as LLVM names them; the host's by default">];
  let dependentDialects = [TileDialect];
}

def HoistScalars : Pass<"tile-hoist-scalars", KernelOp> {
  let summary = "Compute scalars as early as possible, so that bounds precede the work they limit";
}

def LowerToVectors : Pass<"tile-lower-to-vectors", "::mlir::ModuleOp"> {
  let summary = "Turn tiles into buffers, walked by fused loops of native vectors";
  let options = [Option<"features", "features", "std::string", [{""}],
                        "The CPU's features as LLVM names them; the host's by default">];
  let dependentDialects = [TileDialect, LLVMDialect];
}

#endif
