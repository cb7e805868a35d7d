// Z = A B. A program takes one BM x BN block of Z.

#include "ops/lib/kernels/kernels.h"
#include "serra/dsl/control.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

void matmul(const Dense<>& a, const Dense<>& b, const Dense<>& out, Const<int> BM, Const<int> BN,
            Const<int> BK) {
  Tile row = program_id(0) * BM;
  Tile column = program_id(1) * BN;
  Tile result = zeros<f32>({BM, BN});
  for (Tile k : range(0, a.size(1), BK))
    result += dot(load(a, {row, k}, {BM, BK}), load(b, {k, column}, {BK, BN}));
  store(out, {row, column}, result);
}

} // namespace

const Kernel& matmul_kernel() {
  static const auto* kernel = new Kernel("matmul", matmul);
  return *kernel;
}

} // namespace serra::ops
