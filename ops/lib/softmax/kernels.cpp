// Along one axis of each segment's matrix, clipped to N:
//
//     Z = softmax(X)        dX = Z ⊙ (G − Σ Z ⊙ G)
//
// A program takes a block of the lines that are normalised. It sums along them in one pass, and
// writes the results in a second, so a line may be of any length. A CPU's cache can hold lines of
// usual lengths in one tile, and then each exponential is computed only once.

#include "jit/lib/library_kernel.h"
#include "ops/lib/core/kernels/blocks.h"
#include "ops/lib/core/kernels/lines.h"
#include "ops/lib/core/kernels/sums.h"
#include "serra/dsl/math.h"
#include "serra/dsl/reduce.h"
#include "serra/dsl/shape.h"

namespace serra::ops {
namespace {

/// Writes the whole block of `out`: `value` in the corner that `live` spans, and 0 outside it.
void write(const LineBlock& block, const View& out, const View& live,
           const LineBlock::Values& value) {
  block.walk(out, [&](const Tile& step) {
    if (block.whole)
      return store(out, {block.row(step), block.column(step)}, value(step));
    store_clipped(out, block.row(step), block.column(step), value(step), live.size(0),
                  live.size(1));
  });
}

void differentiate(const LineBlock& block, const View& z, const View& g, const View& out) {
  RunningSum mean(block.lines());
  block.walk(z, [&](const Tile& step) {
    mean.add(sum(block.read(z, step) * block.read(g, step), block.axis, keep_dims));
  });
  write(block, out, z, [&](const Tile& step) {
    return block.read(z, step) * (block.read(g, step) - mean.value());
  });
}

void either_pass(const LineBlock& block, const std::vector<View>& inputs, const View& out) {
  if (inputs.size() == 1)
    write(block, out, inputs[0], block.softmax(inputs[0]));
  else
    differentiate(block, inputs[0], inputs[1], out);
}

using Pass = std::function<void(const std::vector<View>& inputs, const Shape& tile, bool whole)>;

/// Runs `pass` with the tile `large` if that has elements and covers lines that are not clipped,
/// and otherwise with `small`. `inputs` are the parts that take part.
void choose_tile(std::vector<View> inputs, const View& out, int axis, const Shape& large,
                 const Shape& small, const Pass& pass) {
  if (large[axis] == 0)
    return pass(inputs, small, false);
  Tile fits = out.size(axis) <= large[axis];
  std::vector<View> alike;
  for (const View& x : inputs) {
    fits &= (x.size(0) == out.size(0)) & (x.size(1) == out.size(1));
    // With the very same sizes, the compiler sees that no part of a tile past them matters.
    alike.emplace_back(x.data(), Index{out.size(0), out.size(1)}, Index{x.stride(0), x.stride(1)});
  }
  if_(fits, [&] { pass(alike, large, true); }, [&] { pass(inputs, small, false); });
}

void softmax(const DenseList<>& inputs, const Jagged<>& out, const Scalar<i64>& bound,
             const Dense<>& schedule, Const<int> BM, Const<int> BD, Const<int> longest) {
  Segment segment = out.locate(program_id(0), schedule);
  std::vector<View> live;
  for (const View& input : inputs)
    live.push_back(input[segment.clip(bound)]);
  View z = out[segment.whole()];
  choose_tile(live, z, 0, {longest, BD}, {BM, BD},
              [&](const std::vector<View>& parts, const Shape& tile, bool whole) {
                either_pass({0, program_id(1) * BD, tile, whole}, parts, z);
              });
}

void block_softmax(const DenseList<>& inputs, const Jagged<>& out, const Scalar<i64>& bound,
                   Const<int> axis, Const<int> BM, Const<int> BN, Const<int> WM, Const<int> WN) {
  BlockProgram program(out);
  View z = as_square(out.values(), program.segment());
  std::vector<View> live;
  for (const View& input : inputs)
    live.push_back(corner(as_square(input, program.segment()), bound, bound));
  choose_tile(live, z, axis, {WM, WN}, {BM, BN},
              [&](const std::vector<View>& parts, const Shape& tile, bool whole) {
                const i64 lines = tile[1 - axis];
                for (Tile number : program.share(ceil_div(z.rows(), lines)))
                  either_pass({axis, tile_start(number, lines), tile, whole}, parts, z);
              });
}

const jit::Definition definitions[] = {
    {"jagged_softmax", softmax},
    {"jagged2_softmax", block_softmax},
};

} // namespace
} // namespace serra::ops
