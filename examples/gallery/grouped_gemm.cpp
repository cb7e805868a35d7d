// Products of different sizes in one launch. Tables hold the addresses of their matrices, and the
// programs take the tiles of all of them in turn.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<u64>& as, const Ptr<u64>& bs, const Ptr<u64>& cs, const Ptr<i32>& sizes,
            const Scalar<i32>& groups, Const<int> size, Const<int> depth) {
  Tile number = program_id(0), first = scalar<i64>(0);
  for (Tile g : range(groups)) {
    Tile m = load(sizes + 3 * g), n = multiple_of(load(sizes + 3 * g + 1), 16),
         k = multiple_of(load(sizes + 3 * g + 2), 16);
    auto matrix = [&](const Pointer& table) {
      return pointer_at<f16>(multiple_of(load(table + g), 16));
    };
    Pointer a = matrix(as), b = matrix(bs), c = matrix(cs);
    Tile wide = ceil_div(n, size), end = first + ceil_div(m, size) * wide;
    while_([&] { return number < end; },
           [&] {
             Tile rows = expand_dims((number - first) / wide * size + arange(size), 1);
             Tile columns = (number - first) % wide * size + arange(size),
                  total = zeros<f32>({size, size});
             for (Tile start : range(0, k, depth)) {
               Tile across = start + arange(depth), down = expand_dims(across, 1);
               Tile left = load(a + rows * k + across, (rows < m) & (across < k));
               total = dot(left, load(b + down * n + columns, (down < k) & (columns < n)), total);
             }
             store(c + rows * n + columns, total, (rows < m) & (columns < n));
             number += num_programs(0);
           });
    first = end;
  }
}

} // namespace

Trial grouped_gemm(const Stream& stream) {
  const std::vector<i32> shapes{70, 80, 208, 0, 16, 16, 1, 144, 32, 130, 64, 96};
  std::vector<Tensor> a, b, c;
  for (unsigned at = 0; at < shapes.size(); at += 3) {
    const i64 m = shapes[at], n = shapes[at + 1], k = shapes[at + 2];
    a.push_back(random_tensor(stream, DType::f16, {m, k}, at));
    b.push_back(random_tensor(stream, DType::f16, {k, n}, at + 1));
    c.push_back(Tensor::empty(stream, DType::f16, {m, n}));
  }
  const Tensor as = address_table(stream, a), bs = address_table(stream, b),
               cs = address_table(stream, c);
  const Tensor sizes = Tensor::from_vector(stream, shapes);
  const auto is_right = [=] {
    for (std::size_t g = 0; g < c.size(); ++g)
      if (!is_close(c[g],
                    product(a[g].to_doubles(), b[g].to_doubles(), c[g].size(0), c[g].size(1),
                            b[g].size(0)),
                    2e-2))
        return false;
    return true;
  };
  return {[=] {
            Kernel("grouped_gemm", kernel)
                .launch(stream, 4, {.stages = 3}, as, bs, cs, sizes, c.size(), 64, 64);
          },
          is_right};
}

} // namespace gallery
