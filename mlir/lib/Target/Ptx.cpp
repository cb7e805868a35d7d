#include "serra/mlir/Target/Ptx.h"

#include "mlir/lib/Target/Codegen.h"
#include "serra/mlir/Passes.h"

#include "mlir/Support/FileUtilities.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Support/ToolOutputFile.h"

#include <mutex>

namespace mlir::tile {
#define GEN_PASS_DEF_EMITPTX
#include "serra/mlir/Passes.h.inc"

namespace {

/// ptxas does the scheduling and the unrolling, so LLVM only has to tidy up.
constexpr StringLiteral kPasses =
    "function(lower-expect,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce)";

struct EmitPtx : impl::EmitPtxBase<EmitPtx> {
  using Base::Base;

  void runOnOperation() override {
    std::string error;
    std::unique_ptr<llvm::ToolOutputFile> file = openOutputFile(output, &error);
    FailureOr<std::string> ptx =
        file ? emitPtx(getOperation(), arch) : getOperation().emitError(error);
    if (failed(ptx))
      return signalPassFailure();
    file->os() << *ptx;
    file->keep();
    markAllAnalysesPreserved();
  }
};

} // namespace

FailureOr<std::string> emitPtx(ModuleOp module, unsigned arch) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // Shared addresses fit in 32 bits, but only an option of the back end says so.
    llvm::cl::getRegisteredOptions()["nvptx-short-ptr"]->addOccurrence(0, "", "true");
  });
  if (arch < 80)
    return module.emitError("expected a compute capability of at least 80, got ") << arch;
  // Any later GPU runs PTX for sm_80. Only Hopper has instructions of its own here.
  return generateCode(module, {"nvptx64-nvidia-cuda", arch == 90 ? "sm_90a" : "sm_80", "+ptx80",
                               kPasses, llvm::CodeGenFileType::AssemblyFile});
}

} // namespace mlir::tile
