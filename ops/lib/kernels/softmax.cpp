// For each segment, clipped to N rows:
//
//     Z[:, d] = softmax(X[:, d])
//
// A program takes BD columns of one segment. It finds their maxima and sums in one pass down the
// rows, and writes the results in a second.

#include "ops/lib/kernels/kernels.h"
#include "serra/dsl/control.h"
#include "serra/dsl/math.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

void softmax(const Jagged<>& in, const Dense<>& out, const Scalar<i64>& bound, Const<int> BM,
             Const<int> BD) {
  Segment segment = in.locate(program_id(0));
  Segment live = segment.clip(bound);
  View x = in[live], z = out[live];
  Tile column = program_id(1) * BD;

  // A finite start keeps a block of -inf logits from making -inf - -inf.
  Tile peak = full({BD}, lowest<f32>);
  Tile total = zeros<f32>({BD});
  for (Tile row : range(0, x.rows(), BM)) {
    Tile logits = cast<f32>(load(x, {row, column}, {BM, BD}, -inf<f32>));
    Tile next = maximum(peak, max(logits, 0));
    total = total * exp(peak - next) + sum(exp(logits - next), 0);
    peak = next;
  }
  Tile scale = 1 / total;
  for (Tile row : range(0, x.rows(), BM))
    store(z, {row, column}, exp(load(x, {row, column}, {BM, BD}) - peak) * scale);

  View all = out[segment.whole()];
  for (Tile row : range(x.rows(), all.rows(), BM))
    store(all, {row, column}, zeros({BM, BD}, out.dtype()));
}

} // namespace

const Kernel& softmax_kernel() {
  static const auto* kernel = new Kernel("jagged_softmax", softmax);
  return *kernel;
}

} // namespace serra::ops
