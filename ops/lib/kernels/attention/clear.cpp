// dbias[b, h] = 0, for a program's strip of queries and all keys.

#include "ops/lib/kernels/attention/program.h"

namespace serra::ops {
namespace {

constexpr int side = 32;

void clear(const Dense<>& gradient) {
  View matrix = gradient[program_id(0)][program_id(1)];
  for (Tile key : range(0, matrix.size(1), side))
    store(matrix, {program_id(2) * side, key}, zeros({side, side}, matrix.dtype()));
}

} // namespace

void clear_bias_gradient(const Stream& stream, const Tensor& gradient) {
  static const auto* kernel = new Kernel("clear_bias_gradient", clear);
  kernel->launch(stream, {gradient.size(0), gradient.size(1), ceil_div(gradient.size(2), side)},
                 gradient);
}

} // namespace serra::ops
