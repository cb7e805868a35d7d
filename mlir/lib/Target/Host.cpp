#include "serra/mlir/Target/Host.h"

#include "mlir/lib/Target/Codegen.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

namespace mlir::tile {
namespace {

/// The lowering has chosen the vectors and the unrolling, so LLVM only has to tidy up.
constexpr StringLiteral kPasses =
    "function(lower-expect,sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "jump-threading,loop-mssa(loop-rotate,licm),early-cse<memssa>,instcombine<no-verify-fixpoint>,"
    "simplifycfg,adce)";

/// Strength reduction helps the short loops of a kernel that streams memory. A kernel of this many
/// operations has several products instead, whose loops run as fast without it, and there it would
/// take a quarter of the back end's time.
constexpr int64_t kLargeKernel = 6000;
constexpr StringLiteral kSkippedIfLarge[] = {"Loop Strength Reduction",
                                             "Canonicalize Freeze Instructions in Loops"};

} // namespace

const CpuTarget& CpuTarget::host() {
  static const CpuTarget target = [] {
    SmallVector<std::string> features;
    for (const auto& feature : llvm::sys::getHostCPUFeatures())
      features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
    llvm::sort(features);
    return CpuTarget{llvm::sys::getHostCPUName().str(), llvm::join(features, ",")};
  }();
  return target;
}

CpuTarget CpuTarget::withFeatures(StringRef features) {
  return features.empty() ? host() : CpuTarget{"generic", features.str()};
}

bool CpuTarget::has(StringRef feature) const {
  return llvm::any_of(llvm::split(features, ','), [&](StringRef listed) {
    return listed.consume_front("+") && listed == feature;
  });
}

FailureOr<std::string> emitHostCode(ModuleOp module, const CpuTarget& target, HostFormat format) {
  int64_t size = 0;
  module.walk([&](Operation*) { ++size; });
  return generateCode(
      module, {llvm::sys::getProcessTriple(), target.name, target.features, kPasses,
               format == HostFormat::Object ? llvm::CodeGenFileType::ObjectFile
                                            : llvm::CodeGenFileType::AssemblyFile,
               size < kLargeKernel ? ArrayRef<StringLiteral>() : ArrayRef(kSkippedIfLarge)});
}

} // namespace mlir::tile
