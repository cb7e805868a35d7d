// A product by as many programs as the device runs at once, each of which takes tile after tile.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<f16>& a, const Ptr<f16>& b, const Ptr<f16>& c, const Stride& m,
            const Stride& n, const Stride& k, Const<int> size, Const<int> depth) {
  Tile high = ceil_div(m, size), wide = ceil_div(n, size), inner = arange(depth);
  for (Tile number : range(program_id(0), high * wide, num_programs(0))) {
    auto [i, j] = swizzle2d(number / wide, number % wide, high, wide, 8);
    Tile rows = expand_dims(i * size + arange(size), 1), columns = j * size + arange(size);
    Pointer left = a + rows * k + inner, right = b + expand_dims(inner, 1) * n + columns;
    Tile total = zeros<f32>({size, size});
    for (Tile step : range(ceil_div(k, depth))) {
      Tile inside = inner < k - step * depth;
      total = dot(load(left, (rows < m) & inside),
                  load(right, expand_dims(inside, 1) & (columns < n)), total);
      left += depth;
      right += depth * n;
    }
    store(c + rows * n + columns, total, (rows < m) & (columns < n));
  }
}

} // namespace

Trial persistent_matmul(const Stream& stream) {
  constexpr i64 m = 200, n = 272, k = 208;
  const Tensor a = random_tensor(stream, DType::f16, {m, k}, 1),
               b = random_tensor(stream, DType::f16, {k, n}, 2);
  const Tensor c = Tensor::empty(stream, DType::f16, {m, n});
  // The cap makes a problem as small as this one take several turns.
  const int programs = std::min(stream.device().multiprocessors(), 4);
  const auto launch = [=] {
    Kernel("persistent_matmul", kernel)
        .launch(stream, programs, {.warps = 8, .stages = 3}, a, b, c, m, n, k, 128, 64);
  };
  return {launch,
          [=] { return is_close(c, product(a.to_doubles(), b.to_doubles(), m, n, k), 2e-2); }};
}

} // namespace gallery
