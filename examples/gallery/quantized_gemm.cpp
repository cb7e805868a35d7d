// A product by weights of four bits. Neighbours along a row share a byte, and each column has a
// scale for every `depth` rows.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<f16>& a, const Ptr<u8>& w, const Ptr<f16>& scales, const Ptr<f16>& c,
            const Stride& m, const Stride& n, const Stride& bytes, const Stride& k, Const<int> size,
            Const<int> depth) {
  Tile rows = expand_dims(program_id(0) * size + arange(size), 1),
       columns = program_id(1) * size + arange(size);
  Tile pairs = program_id(1) * (size / 2) + arange(size / 2), total = zeros<f32>({size, size});
  for (Tile start : range(0, k, depth)) {
    Tile across = start + arange(depth);
    Tile packed = load(w + expand_dims(across, 1) * bytes + pairs, pairs < bytes);
    Tile scale = load(scales + start / depth * n + columns, columns < n);
    Tile right = (cast<f16>(interleave(packed & 15, packed >> 4)) - 8) * scale;
    total = dot(load(a + rows * k + across, rows < m), right, total);
  }
  store(c + rows * n + columns, total, (rows < m) & (columns < n));
}

} // namespace

Trial quantized_gemm(const Stream& stream) {
  constexpr i64 m = 70, n = 96, k = 320, depth = 64;
  const Tensor a = random_tensor(stream, DType::f16, {m, k}, 1),
               w = random_tensor(stream, DType::u8, {k, n / 2}, 2, 0, 256);
  const Tensor scales = random_tensor(stream, DType::f16, {k / depth, n}, 3, 0, 0.1),
               c = Tensor::empty(stream, DType::f16, {m, n});
  const Numbers packed = w.to_doubles(), scale = scales.to_doubles();
  Numbers b(k * n);
  for (i64 i = 0; i < k * n; ++i)
    b[i] = ((static_cast<int>(packed[i / 2]) >> i % 2 * 4 & 15) - 8) *
           scale[i / n / depth * n + i % n];
  const Grid grid(ceil_div(m, 64), ceil_div(n, 64));
  const auto launch = [=] {
    Kernel("quantized_gemm", kernel)
        .launch(stream, grid, {.stages = 3}, a, w, scales, c, m, n, n / 2, k, 64, depth);
  };
  return {launch, [=] { return is_close(c, product(a.to_doubles(), b, m, n, k), 2e-2); }};
}

} // namespace gallery
