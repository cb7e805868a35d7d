// Layer norm's backward pass. Each program takes a row, and adds its share of the gradients of the
// weight and the bias to one of a few partial sums, under a lock.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<>& dx, const Ptr<f32>& dw, const Ptr<f32>& db, const Ptr<>& dy,
            const Ptr<>& x, const Ptr<>& weight, const Ptr<f32>& mean, const Ptr<f32>& rstd,
            const Ptr<i32>& locks, const Stride& n, Const<int> groups, Const<int> block) {
  Tile row = program_id(0), i = arange(block), at = row * n + i, scale = load(rstd + row);
  Tile normal = select(i < n, (load(x + at, i < n) - load(mean + row)) * scale, 0);
  Tile grad = cast<f32>(load(dy + at, i < n)), scaled = grad * load(weight + i, i < n);
  Tile along = sum(normal * scaled) / n, shift = sum(scaled) / n;
  store(dx + at, (scaled - normal * along - shift) * scale, i < n);
  Tile group = row % groups, part = group * n + i;
  while_([&] { return atomic_cas(locks + group, 0, 1) == 1; }, [] {});
  store(dw + part, load(dw + part, i < n) + grad * normal, i < n);
  store(db + part, load(db + part, i < n) + grad, i < n);
  atomic_exchange(locks + group, 0);
}

} // namespace

Trial layer_norm_backward(const Stream& stream) {
  constexpr i64 rows = 40, n = 1008, groups = 4;
  const Tensor x = random_tensor(stream, DType::f16, {rows, n}, 1),
               dy = random_tensor(stream, DType::f16, {rows, n}, 2);
  const Tensor weight = random_tensor(stream, DType::f16, {n}, 3),
               dx = Tensor::empty(stream, DType::f16, {rows, n});
  const Tensor mean = random_tensor(stream, DType::f32, {rows}, 4, -0.1, 0.1),
               rstd = random_tensor(stream, DType::f32, {rows}, 5, 1.5, 2);
  const Tensor dw = Tensor::zeros(stream, DType::f32, {groups, n}),
               db = Tensor::zeros(stream, DType::f32, {groups, n});
  const Tensor locks = Tensor::zeros(stream, DType::i32, {groups});
  const Numbers xs = x.to_doubles(), grads = dy.to_doubles(), ws = weight.to_doubles();
  const Numbers means = mean.to_doubles(), scales = rstd.to_doubles();
  Numbers of_x(rows * n), of_weight(groups * n), of_bias(groups * n);
  for (i64 row = 0; row < rows; ++row) {
    const auto normal = [&](i64 i) { return (xs[row * n + i] - means[row]) * scales[row]; };
    const auto scaled = [&](i64 i) { return grads[row * n + i] * ws[i]; };
    double along = 0, shift = 0;
    for (i64 i = 0; i < n; ++i) {
      along += normal(i) * scaled(i) / n;
      shift += scaled(i) / n;
      of_weight[row % groups * n + i] += grads[row * n + i] * normal(i);
      of_bias[row % groups * n + i] += grads[row * n + i];
    }
    for (i64 i = 0; i < n; ++i)
      of_x[row * n + i] = (scaled(i) - normal(i) * along - shift) * scales[row];
  }
  const auto launch = [=] {
    Kernel("layer_norm_backward", kernel)
        .launch(stream, rows, dx, dw, db, dy, x, weight, mean, rstd, locks, n, groups, 1024);
  };
  return {launch, [=] {
            return is_close(dx, of_x, 2e-3) && is_close(dw, of_weight, 1e-4) &&
                   is_close(db, of_bias, 1e-4);
          }};
}

} // namespace gallery
