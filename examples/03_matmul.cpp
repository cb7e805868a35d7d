// Lesson 3: loops, `dot`, and a fused epilogue.
//
// On a GPU the loads of this loop become a pipeline of asynchronous copies, and the product runs
// on tensor cores. On a CPU it becomes a register-blocked loop of FMAs.

#include "lesson.h"

using namespace serra;

// Ordinary functions compose kernels.
Tile relu(const Tile& x) {
  return maximum(x, 0);
}

const Kernel linear("linear", [](const Dense<f16>& a, const Dense<f16>& b, const Dense<f32>& c) {
  Tile row = program_id(0) * 64, column = program_id(1) * 64;
  Tile total = zeros<f32>({64, 64});
  // This loop runs in the kernel, and carries `total` because its body assigns to it.
  for (Tile k : range(0, a.size(1), 32))
    total += dot(load(a, {row, k}, {64, 32}), load(b, {k, column}, {32, 64}));
  store(c, {row, column}, relu(total));
});

int main(int argc, char** argv) {
  Stream stream = lesson::stream_from(argc, argv);
  constexpr int m = 70, n = 72, k = 104;
  auto halves = [&](const Dims& shape, unsigned seed) {
    std::vector<float> values = lesson::random_floats(shape[0] * shape[1], seed);
    return Tensor::from_doubles(stream, DType::f16, shape, {values.begin(), values.end()});
  };
  Tensor a = halves({m, k}, 1), b = halves({k, n}, 2);

  Tensor c = Tensor::empty(stream, DType::f32, {m, n});
  linear.launch(stream, {ceil_div(m, 64), ceil_div(n, 64)}, {.warps = 4, .stages = 3}, a, b, c);

  std::vector<double> left = a.to_doubles(), right = b.to_doubles(), expected(m * n);
  for (int i = 0; i < m * n; ++i) {
    for (int p = 0; p < k; ++p)
      expected[i] += left[i / n * k + p] * right[p * n + i % n];
    expected[i] = std::max(expected[i], 0.0);
  }
  return lesson::check(c, expected, 1e-4);
}
