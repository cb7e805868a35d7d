// Draws one token for each row from the softmax of its k greatest logits. A logit's bits and its
// token's share one integer, so that one sort orders both.

#include "gallery.h"

namespace gallery {
namespace {

void kernel(const Ptr<f32>& logits, const Ptr<f32>& draws, const Ptr<i32>& tokens, const Stride& n,
            Const<int> k, Const<int> block) {
  Tile best = full({k}, lowest<i64>);
  for (Tile start : range(0, n, block)) {
    Tile i = start + arange(block);
    Tile bits = bitcast<i32>(load(logits + program_id(0) * n + i, i < n, -inf<f32>));
    Tile keys = cast<i64>(bits ^ ((bits >> 31) & 0x7fffffff)) << 32 | i;
    best = bitonic_merge(maximum(best, flip(topk(keys, k), 0)), 0, descending);
  }
  Tile high = cast<i32>(best >> 32), x = bitcast<f32>(high ^ ((high >> 31) & 0x7fffffff));
  Tile weights = exp(x - max(x)), point = load(draws + program_id(0)) * sum(weights);
  Tile place = minimum(sum(cumsum(weights, 0) <= point), k - 1);
  store(tokens + program_id(0), sum(select(arange(k) == place, cast<i32>(best), 0)));
}

} // namespace

Trial topk_sampling(const Stream& stream) {
  constexpr i64 rows = 6, n = 4000, k = 32;
  const Tensor logits = random_tensor(stream, DType::f32, {rows, n}, 1, -200, 100);
  const Tensor draws = random_tensor(stream, DType::f32, {rows}, 2, 0, 1),
               tokens = Tensor::empty(stream, DType::i32, {rows});
  const Numbers x = logits.to_doubles();
  Numbers expected;
  for (i64 row = 0; const double draw : draws.to_doubles()) {
    std::vector<std::pair<double, double>> ranked(n);
    for (i64 i = 0; i < n; ++i)
      ranked[i] = {std::exp(x[row * n + i]), i};
    std::ranges::sort(ranked, std::greater());
    double point = 0;
    for (i64 i = 0; i < k; ++i)
      point += draw * ranked[i].first;
    i64 place = 0;
    while ((point -= ranked[place].first) >= 0)
      ++place;
    expected.push_back(ranked[place].second);
    ++row;
  }
  return {[=] {
            Kernel("topk_sampling", kernel).launch(stream, rows, logits, draws, tokens, n, k, 1024);
          },
          [=] { return is_close(tokens, expected, 0); }};
}

} // namespace gallery
