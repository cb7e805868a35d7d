#include "mlir/lib/Target/Codegen.h"

#include "serra/mlir/Target/BackEnds.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

namespace mlir::tile {
namespace {

/// Unlike LLVM's own switches, this affects one context and not the process.
class Skipper : public llvm::OptPassGate {
public:
  explicit Skipper(ArrayRef<StringLiteral> names) : names(names) {}

  bool isEnabled() const override { return !names.empty(); }
  bool shouldRunPass(StringRef name, StringRef) const override {
    return !llvm::is_contained(names, name);
  }

private:
  ArrayRef<StringLiteral> names;
};

void optimize(llvm::Module& module, llvm::TargetMachine& machine, StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

/// For sm_90 and later, LLVM 22 converts a true i1 to the bf16 1 where it should give -1. Its own
/// passes make such conversions of `0 - truth`.
void selectSignedTruths(llvm::Module& module) {
  for (llvm::Function& function : module)
    for (llvm::Instruction& each : llvm::make_early_inc_range(llvm::instructions(function))) {
      if (!llvm::isa<llvm::SIToFPInst>(each) ||
          !each.getOperand(0)->getType()->isIntOrIntVectorTy(1))
        continue;
      auto number = [&](double value) { return llvm::ConstantFP::get(each.getType(), value); };
      auto* select = llvm::SelectInst::Create(each.getOperand(0), number(-1), number(0), "",
                                              each.getIterator());
      select->setDebugLoc(each.getDebugLoc());
      each.replaceAllUsesWith(select);
      each.eraseFromParent();
    }
}

} // namespace

void initializeBackEnds() {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
#define SERRA_INITIALIZE(Name)                                                                     \
  LLVMInitialize##Name##TargetInfo();                                                              \
  LLVMInitialize##Name##Target();                                                                  \
  LLVMInitialize##Name##TargetMC();                                                                \
  LLVMInitialize##Name##AsmPrinter()
    SERRA_INITIALIZE(AArch64);
    SERRA_INITIALIZE(NVPTX);
    SERRA_INITIALIZE(X86);
#undef SERRA_INITIALIZE
    // Shared addresses fit in 32 bits, but only an option of the back end says so.
    llvm::cl::getRegisteredOptions()["nvptx-short-ptr"]->addOccurrence(0, "", "true");
  });
}

FailureOr<std::string> generateCode(ModuleOp module, const CodegenOptions& options) {
  initializeBackEnds();
  llvm::Triple triple(options.triple);
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return module.emitError(error);
  llvm::TargetOptions settings;
  settings.MCOptions.AsmVerbose = false;
  std::unique_ptr<llvm::TargetMachine> machine(target->createTargetMachine(
      triple, options.processor, options.features, settings, llvm::Reloc::PIC_));

  Skipper skipper(options.skipped);
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> code = translateModuleToLLVMIR(module, context, "kernel");
  if (!code)
    return failure();
  code->setTargetTriple(triple);
  code->setDataLayout(machine->createDataLayout());
  optimize(*code, *machine, options.passes);
  if (triple.isNVPTX())
    selectSignedTruths(*code);

  context.setOptPassGate(skipper);
  SmallString<0> output;
  {
    llvm::raw_svector_ostream stream(output);
    llvm::legacy::PassManager backend;
    if (machine->addPassesToEmitFile(backend, stream, nullptr, options.format))
      return module.emitError("LLVM cannot generate code for ") << options.triple;
    backend.run(*code);
  }
  return std::string(output);
}

} // namespace mlir::tile
