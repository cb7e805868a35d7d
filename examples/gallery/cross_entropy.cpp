// The cross-entropy of each row, which leaves its gradient in place of the logits. A target of -1
// is ignored.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<>& logits, const Ptr<i64>& targets, const Ptr<f32>& losses,
            const Stride& classes, Const<int> block) {
  Pointer row = logits + program_id(0) * classes;
  Tile target = load(targets + program_id(0)), counts = target >= 0;
  Tile peak = scalar<f32>(-inf<f32>), total = scalar<f32>(0);
  for (Tile start : range(0, classes, block)) {
    Tile i = start + arange(block), x = cast<f32>(load(row + i, i < classes, -inf<f32>));
    Tile higher = maximum(peak, max(x));
    total = total * exp(peak - higher) + sum(exp(x - higher));
    peak = higher;
  }
  Tile log_total = peak + log(total);
  store(losses + program_id(0), select(counts, log_total - load(row + target, counts), 0));
  for (Tile start : range(0, classes, block)) {
    Tile i = start + arange(block), share = exp(load(row + i, i < classes) - log_total);
    store(row + i, select(counts, select(i == target, share - 1, share), 0), i < classes);
  }
}

} // namespace

Trial cross_entropy(const Stream& stream) {
  constexpr i64 classes = 5008;
  const std::vector<i64> chosen{17, -1, classes - 1, 0, 2500};
  const i64 rows = std::ssize(chosen);
  const Tensor logits = random_tensor(stream, DType::bf16, {rows, classes}, 1, -8, 8);
  const Tensor targets = Tensor::from_vector(stream, chosen),
               losses = Tensor::empty(stream, DType::f32, {rows});
  const Numbers x = logits.to_doubles();
  Numbers loss(rows), gradient(x.size());
  for (i64 row = 0; row < rows; ++row) {
    if (chosen[row] < 0)
      continue;
    double total = 0;
    for (i64 i = 0; i < classes; ++i)
      total += std::exp(x[row * classes + i]);
    loss[row] = std::log(total) - x[row * classes + chosen[row]];
    for (i64 i = 0; i < classes; ++i)
      gradient[row * classes + i] = std::exp(x[row * classes + i]) / total - (i == chosen[row]);
  }
  return {[=] {
            Kernel("cross_entropy", kernel)
                .launch(stream, rows, logits, targets, losses, classes, 2048);
          },
          [=] { return is_close(losses, loss, 1e-4) && is_close(logits, gradient, 2e-3); }};
}

} // namespace gallery
