// Runs a small kernel body that gives one tile.
#pragma once

#include "serra/serra.h"
#include "tests/support/devices.h"
#include "tests/support/tensors.h"

#include <functional>
#include <numeric>

namespace serra::test {

/// The first `count` elements that `body` gives, in row-major order, stored as `dtype`.
inline Values result_of(const Stream& stream, i64 count, const std::function<Tile()>& body,
                        DType dtype = DType::f32) {
  Tensor out = poisoned(stream, dtype, {count});
  Kernel("result", [&](const Dense<>& view) {
    Tile result = body();
    Shape shape = result.shape();
    store(view, {0},
          reshape(result, {std::reduce(shape.begin(), shape.end(), i64(1), std::multiplies())}));
  }).launch(stream, 1, out);
  return download(out);
}

/// `function` of each of `inputs`, which are read as `from`; the results are stored as `to`.
inline Values applied(const Stream& stream, const Values& inputs, DType from, DType to,
                      const std::function<Tile(const Tile&)>& function) {
  constexpr int tile = 256;
  Tensor out = poisoned(stream, to, {std::ssize(inputs)});
  Kernel("apply", [&](const Dense<>& x, const Dense<>& y) {
    Tile start = program_id(0) * tile;
    store(y, {start}, function(load(x, {start}, {tile})));
  }).launch(stream, ceil_div(out.numel(), tile), upload(stream, from, inputs), out);
  return download(out);
}

} // namespace serra::test
