// Keeps LLVM from doing arithmetic on bf16 numbers in f16.
//
// InstCombine turns f16(f32(a) * f32(b)) into one f16 product if neither operand has a longer
// mantissa than f16. That holds for bf16, whose range is far wider, so 2^20 * 2^-8 would be
// infinite.
#pragma once

#include "mlir/IR/Operation.h"

namespace mlir::tile {

/// If the lowered `kernel` rounds anything to f16, widens its bf16 numbers by a shift of their
/// bits, which LLVM does not take for a conversion. Other kernels keep their native bf16
/// arithmetic.
void widenBf16ByShifts(Operation* kernel);

} // namespace mlir::tile
