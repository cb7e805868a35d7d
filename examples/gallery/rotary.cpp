// Rotary position embeddings in place, with the two halves of each pair side by side.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<>& x, const Ptr<f32>& cosines, const Ptr<f32>& sines, const Stride& heads,
            Const<int> most_heads, Const<int> width) {
  Tile token = program_id(0), head = expand_dims(arange(most_heads), 1);
  Pointer at = x + token * heads * width + head * width + arange(width);
  auto [even, odd] = split(reshape(cast<f32>(load(at, head < heads)), {most_heads, width / 2, 2}));
  Tile angle = token * (width / 2) + arange(width / 2);
  Tile c = load(cosines + angle), s = load(sines + angle);
  store(at, interleave(even * c - odd * s, even * s + odd * c), head < heads);
}

} // namespace

Trial rotary(const Stream& stream) {
  constexpr i64 tokens = 9, heads = 14, width = 128;
  const Tensor x = random_tensor(stream, DType::f16, {tokens, heads, width}, 1);
  const Tensor cosines = random_tensor(stream, DType::f32, {tokens, width / 2}, 2);
  const Tensor sines = random_tensor(stream, DType::f32, {tokens, width / 2}, 3);
  const Numbers before = x.to_doubles(), c = cosines.to_doubles(), s = sines.to_doubles();
  Numbers expected(before.size());
  for (i64 i = 0; i < x.numel(); ++i) {
    const i64 angle = i / (heads * width) * (width / 2) + i % width / 2;
    expected[i] = before[i] * c[angle] + (i % 2 ? 1 : -1) * before[i ^ 1] * s[angle];
  }
  return {
      [=] { Kernel("rotary", kernel).launch(stream, tokens, x, cosines, sines, heads, 16, width); },
      [=] { return is_close(x, expected, 1e-3); }};
}

} // namespace gallery
