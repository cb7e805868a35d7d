// Machine code for the CPU that the compiler runs on.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace mlir::tile {

/// An x86-64 processor, or any other with 128-bit vectors.
struct CpuTarget {
  std::string name;
  std::string features; ///< As LLVM names them: "+avx2,+fma".

  static const CpuTarget& host();
  /// The host if `features` is empty, and otherwise a baseline processor with only those added.
  static CpuTarget withFeatures(StringRef features);

  bool has(StringRef feature) const;
  /// How many f32 one vector register holds.
  unsigned vectorWidth() const { return has("avx512f") ? 16 : has("avx") ? 8 : 4; }
  unsigned vectorRegisters() const { return has("avx512f") ? 32 : 16; }
  /// Whether one instruction adds the products of two bf16 to each f32 of a vector.
  bool multipliesPairs() const { return has("avx512f") && has("avx512bf16"); }
};

enum class HostFormat { Object, Assembly };

/// Optimises and compiles a module of the LLVM dialect.
FailureOr<std::string> emitHostCode(ModuleOp module, const CpuTarget& target, HostFormat format);

} // namespace mlir::tile
