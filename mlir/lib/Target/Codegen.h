// The way from the LLVM dialect through LLVM's optimiser and a back end, for any target.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/CodeGen.h"

namespace mlir::tile {

struct CodegenOptions {
  std::string triple;
  std::string processor;
  std::string features;
  /// In the syntax of LLVM's `opt -passes`.
  StringRef passes;
  llvm::CodeGenFileType format;
  /// Passes of the back end to leave out, by the names that `llc -time-passes` prints.
  ArrayRef<StringLiteral> skipped = {};
};

FailureOr<std::string> generateCode(ModuleOp module, const CodegenOptions& options);

} // namespace mlir::tile
