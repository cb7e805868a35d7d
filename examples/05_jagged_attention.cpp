// Lesson 5: flash attention, on a grid that follows the segments' true lengths.
//
// A grid of batch x ceil(longest / BM) is mostly empty when lengths are skewed. `jagged_grid` needs
// only rows / BM + batch + 1 programs, and `tile` tells each which rows of which segment it has.

#include "lesson.h"

#include <numeric>

using namespace serra;

constexpr int BM = 64, BN = 32, D = 32;

const Kernel attention("attention", [](const Jagged<>& q, const Dense<>& k, const Dense<>& v,
                                       const Dense<>& out) {
  auto [segment, row] = q.tile(program_id(0), BM);
  Tile query = load(q[segment], {row, 0}, {BM, D});
  Tile peak = full({BM, 1}, lowest<f32>), total = zeros<f32>({BM, 1}), result = zeros<f32>({BM, D});
  for (Tile key : range(0, segment.rows(), BN)) {
    Tile scores = dot(query, transpose(load(k[segment], {key, 0}, {BN, D}))) / std::sqrt(D);
    // Keys past the segment's end score 0 so far, and must not count.
    scores = select(key + arange(BN) < segment.rows(), scores, -inf<f32>);
    Tile next = maximum(peak, max(scores, 1, keep_dims));
    Tile weights = exp(scores - next), fade = exp(peak - next);
    peak = next;
    total = total * fade + sum(weights, 1, keep_dims);
    result = dot(cast(weights, v.dtype()), load(v[segment], {key, 0}, {BN, D}), result * fade);
  }
  store(out[segment], {row, 0}, result / total);
});

int main(int argc, char** argv) {
  Stream stream = lesson::stream_from(argc, argv);
  const std::vector<i64> offsets = {0, 1, 151, 151, 190};
  constexpr int rows = 190;
  std::vector<float> x = lesson::random_floats(rows * D, 1);

  JaggedTensor q{Tensor::from_vector(stream, x, {rows, D}), Tensor::from_vector(stream, offsets)};
  Tensor out = Tensor::empty(stream, DType::f32, {rows, D});
  attention.launch(stream, jagged_grid(q, BM), q, q.values, q.values, out);

  std::vector<double> expected(x.size());
  for (std::size_t b = 0; b + 1 < offsets.size(); ++b) {
    for (i64 i = offsets[b]; i < offsets[b + 1]; ++i) {
      double total = 0;
      for (i64 j = offsets[b]; j < offsets[b + 1]; ++j) {
        double weight =
            std::exp(std::inner_product(&x[i * D], &x[i * D] + D, &x[j * D], 0.0) / std::sqrt(D));
        total += weight;
        for (int d = 0; d < D; ++d)
          expected[i * D + d] += weight * x[j * D + d];
      }
      for (int d = 0; d < D; ++d)
        expected[i * D + d] /= total;
    }
  }
  return lesson::check(out, expected, 1e-5);
}
