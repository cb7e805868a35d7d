// Lesson 2: reductions, broadcasting, and what a load gives past the edge.

#include "lesson.h"

using namespace serra;

// A tile's sizes are powers of two, but a tensor's need not be. The columns that the tensor lacks
// read as -inf, so they change neither the maximum nor the sum. `Dense<>` takes any dtype.
const Kernel softmax("softmax",
                     [](const Dense<>& x, const Dense<>& y, Const<int> rows, Const<int> columns) {
                       Tile top = program_id(0) * rows;
                       Tile logits = cast<f32>(load(x, {top, 0}, {rows, columns}, -inf<f32>));
                       Tile weights = exp(logits - max(logits, 1, keep_dims));
                       store(y, {top, 0}, weights / sum(weights, 1, keep_dims));
                     });

int main(int argc, char** argv) {
  Stream stream = lesson::stream_from(argc, argv);
  constexpr int m = 37, n = 200;
  std::vector<float> x = lesson::random_floats(m * n, 1);

  Tensor y = Tensor::empty(stream, DType::f32, {m, n});
  softmax.launch(stream, ceil_div(m, 4), Tensor::from_vector(stream, x, {m, n}), y, 4, 256);

  std::vector<double> expected;
  for (int i = 0; i < m; ++i) {
    double total = 0;
    for (int j = 0; j < n; ++j)
      total += std::exp(x[i * n + j]);
    for (int j = 0; j < n; ++j)
      expected.push_back(std::exp(x[i * n + j]) / total);
  }
  return lesson::check(y, expected, 1e-7);
}
