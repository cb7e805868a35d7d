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

using Factor = ProductInstruction::Factor;

/// The fastest come first. AVX2's product of bytes is missing because it saturates.
constexpr ProductInstruction kProducts[] = {
    {Factor::BF16, "avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512", 16, 2, true},
    {Factor::I8, "avx512vnni", "llvm.x86.avx512.vpdpbusd.512", 16, 4, true, true},
    {Factor::I8, "avx512bw", "llvm.x86.avx512.pmaddw.d.512", 16, 2},
    {Factor::I8, "avxvnni", "llvm.x86.avx512.vpdpbusd.256", 8, 4, true, true},
    {Factor::I8, "avx2", "llvm.x86.avx2.pmadd.wd", 8, 2},
    {Factor::I8, "sse4.1", "llvm.x86.sse2.pmadd.wd", 4, 2},
};

CpuTarget describe(StringRef name, StringRef features) {
  CpuTarget target{name.str(), features.str()};
  for (const serra::VectorUnit& unit : serra::vector_units)
    if (unit.architecture == serra::Cpu::host_architecture)
      target.unit = &unit;
  for (const serra::VectorUnit& unit : llvm::reverse(serra::vector_units))
    if (target.has(unit.feature))
      target.unit = &unit;
  return target;
}

} // namespace

const CpuTarget& CpuTarget::host() {
  static const CpuTarget target = [] {
    SmallVector<std::string> features;
    for (const auto& feature : llvm::sys::getHostCPUFeatures())
      features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
    llvm::sort(features);
    return describe(llvm::sys::getHostCPUName(), llvm::join(features, ","));
  }();
  return target;
}

CpuTarget CpuTarget::withFeatures(StringRef features) {
  return features.empty() ? host() : describe("generic", features);
}

bool CpuTarget::has(StringRef feature) const {
  return llvm::any_of(llvm::split(features, ','), [&](StringRef listed) {
    return listed.consume_front("+") && listed == feature;
  });
}

const ProductInstruction* CpuTarget::productFor(RankedTensorType rhs) const {
  Type element = rhs.getElementType();
  for (const ProductInstruction& row : kProducts)
    if ((row.factor == Factor::BF16 ? element.isBF16() : element.isInteger(8)) &&
        row.lanes <= vectorWidth() && row.group <= rhs.getDimSize(0) &&
        row.lanes <= rhs.getDimSize(1) && has(row.feature))
      return &row;
  return nullptr;
}

FailureOr<std::string> emitHostCode(ModuleOp module, const CpuTarget& target, HostFormat format) {
  int64_t size = 0;
  module.walk([&](Operation*) { ++size; });
  return generateCode(
      module, {std::string(target.unit->architecture) + "-unknown-linux-gnu", target.name,
               target.features, kPasses,
               format == HostFormat::Object ? llvm::CodeGenFileType::ObjectFile
                                            : llvm::CodeGenFileType::AssemblyFile,
               size < kLargeKernel ? ArrayRef<StringLiteral>() : ArrayRef(kSkippedIfLarge)});
}

} // namespace mlir::tile
