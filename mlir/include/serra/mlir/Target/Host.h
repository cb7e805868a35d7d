// Machine code for CPUs.
#pragma once

#include "support/cpus.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::tile {

/// An instruction that multiplies the narrow numbers in each 32-bit lane of two vectors, and gives
/// that lane the sum of their products.
struct ProductInstruction {
  enum class Factor : uint8_t { BF16, I8 };

  /// How many bits each factor takes in a lane. An i8 may be widened to fill them.
  unsigned factorBits() const { return 32 / group; }

  Factor factor;
  StringLiteral feature;
  StringLiteral intrinsic;
  unsigned lanes;
  /// How many products one lane sums.
  unsigned group;
  /// Whether it adds them to a third vector.
  bool accumulates = false;
  /// Whether it takes its left factors as unsigned.
  bool hasUnsignedLhs = false;
};

struct CpuTarget {
  std::string name;
  std::string features; ///< As LLVM names them: "+avx2,+fma".
  const serra::VectorUnit* unit = nullptr;

  static const CpuTarget& host();
  /// The host if `features` is empty, and otherwise a baseline processor with only those added.
  /// It is of the host's architecture unless they name another's vector unit, as "+neon" does.
  static CpuTarget withFeatures(StringRef features);

  bool has(StringRef feature) const;
  /// How many f32 one vector register holds.
  unsigned vectorWidth() const { return unit->lanes; }
  unsigned vectorRegisters() const { return unit->registers; }
  bool hasFreeMasks() const { return unit->has_free_masks; }
  bool hasMasksFor(unsigned elementBytes) const {
    return hasFreeMasks() || (unit->has_masks && elementBytes >= 4);
  }
  /// Whether it converts vectors between f16 and f32.
  bool convertsHalves() const { return has("f16c") || has("neon"); }
  /// The fastest instruction that a right operand of this type fills. If there is none, its
  /// elements are widened and multiplied one to a lane.
  const ProductInstruction* productFor(RankedTensorType rhs) const;
};

enum class HostFormat { Object, Assembly };

/// Optimises and compiles a module of the LLVM dialect.
FailureOr<std::string> emitHostCode(ModuleOp module, const CpuTarget& target, HostFormat format);

} // namespace mlir::tile
