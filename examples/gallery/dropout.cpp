// Dropout that stores no mask: the same seed makes it again.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<>& x, const Ptr<>& y, const Stride& n, const Scalar<f32>& p,
            const Scalar<i64>& seed, Const<int> block) {
  Tile i = program_id(0) * block + arange(block);
  Tile kept = random_uniform(seed, i) >= p;
  store(y + i, select(kept, load(x + i, i < n) * (1 / (1 - p)), 0), i < n);
}

} // namespace

Trial dropout(const Stream& stream) {
  constexpr i64 n = 20000;
  const Tensor x = random_tensor(stream, DType::f32, {n}, 1, 1, 2),
               y = Tensor::zeros(stream, DType::f32, {n});
  const auto is_right = [=] {
    Numbers expected = x.to_doubles();
    const Numbers result = y.to_doubles();
    for (i64 i = 0; i < n; ++i)
      expected[i] = result[i] == 0 ? 0 : expected[i] / 0.75;
    const auto dropped = static_cast<double>(std::ranges::count(result, 0));
    return is_close(y, expected, 1e-6) && std::abs(dropped / n - 0.25) < 0.01;
  };
  return {
      [=] { Kernel("dropout", kernel).launch(stream, ceil_div(n, 1024), x, y, n, 0.25, 7, 1024); },
      is_right};
}

} // namespace gallery
