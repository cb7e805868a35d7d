#include "serra/mlir/Target/Ptx.h"

#include "mlir/lib/Target/Codegen.h"
#include "serra/mlir/Dialect/Tile.h"
#include "serra/mlir/Passes.h"
#include "support/gpus.h"

#include "mlir/Support/FileUtilities.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ToolOutputFile.h"

namespace mlir::tile {
#define GEN_PASS_DEF_EMITPTX
#include "serra/mlir/Passes.h.inc"

namespace {

/// ptxas does the scheduling and the unrolling, so LLVM only has to tidy up.
constexpr StringLiteral kPasses =
    "function(mem2reg,lower-expect,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce)";

/// LLVM's spelling of a file's name, as NVIDIA's assembler can take it. That ends a string at a
/// quote even after a backslash, and crashes on one of many thousands of bytes.
std::string safeFileName(StringRef escaped) {
  constexpr size_t kLongest = 1000;
  SmallVector<StringRef> letters;
  while (!escaped.empty()) {
    size_t size = escaped[0] != '\\' ? 1 : llvm::isDigit(escaped[1]) ? 4 : 2;
    letters.push_back(escaped.starts_with("\\\"") ? "\\042" : escaped.take_front(size));
    escaped = escaped.substr(size);
  }
  return llvm::join(ArrayRef(letters).take_back(kLongest), "");
}

std::string withSafeFileNames(std::string ptx) {
  for (size_t at = 0; (at = ptx.find("\n\t.file\t", at)) != std::string::npos;) {
    at = ptx.find('"', at) + 1;
    size_t size = ptx.rfind('"', ptx.find('\n', at)) - at;
    ptx.replace(at, size, safeFileName(StringRef(ptx).substr(at, size)));
  }
  return ptx;
}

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
  if (std::cmp_less(arch, serra::oldest_gpu.capability))
    return module.emitError("expected a compute capability of at least ")
           << serra::oldest_gpu.capability << ", got " << arch;
  const std::string target(serra::gpu_like(arch).ptx_target());
  auto has = [&](StringRef name) {
    return llvm::any_of(module.getOps(), [&](Operation& op) { return op.hasAttr(name); });
  };
  // Older assemblers take a tensor map's strides in other units.
  const char* version = has(kScratchAttr) ? "+ptx86" : has(kFp8Attr) ? "+ptx84" : "+ptx80";
  FailureOr<std::string> ptx = generateCode(module, {"nvptx64-nvidia-cuda", target, version,
                                                     kPasses, llvm::CodeGenFileType::AssemblyFile});
  if (failed(ptx))
    return failure();
  return withSafeFileNames(std::move(*ptx));
}

} // namespace mlir::tile
