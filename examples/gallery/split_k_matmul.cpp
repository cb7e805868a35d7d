// A product whose depth is shared among programs, which add their sums to the result.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<f16>& a, const Ptr<f16>& b, const Ptr<f32>& c, const Stride& m,
            const Stride& n, const Stride& k, Const<int> size, Const<int> depth,
            Const<int> splits) {
  Tile rows = expand_dims(program_id(0) * size + arange(size), 1),
       columns = program_id(1) * size + arange(size);
  Tile total = zeros<f32>({size, size});
  for (Tile start : range(program_id(2) * depth, k, splits * depth)) {
    Tile across = start + arange(depth), down = expand_dims(across, 1);
    Tile left = load(a + rows * k + across, (rows < m) & (across < k));
    total = dot(left, load(b + down * n + columns, (down < k) & (columns < n)), total);
  }
  atomic_add(c + rows * n + columns, total, (rows < m) & (columns < n));
}

} // namespace

Trial split_k_matmul(const Stream& stream) {
  constexpr i64 m = 70, n = 80, k = 1040, splits = 4;
  const Tensor a = random_tensor(stream, DType::f16, {m, k}, 1),
               b = random_tensor(stream, DType::f16, {k, n}, 2);
  const Tensor c = Tensor::zeros(stream, DType::f32, {m, n});
  const Grid grid(ceil_div(m, 64), ceil_div(n, 64), splits);
  return {[=] {
            Kernel("split_k_matmul", kernel)
                .launch(stream, grid, {.stages = 3}, a, b, c, m, n, k, 64, 64, splits);
          },
          [=] { return is_close(c, product(a.to_doubles(), b.to_doubles(), m, n, k), 1e-3); }};
}

} // namespace gallery
