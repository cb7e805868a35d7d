// Lesson 1: a kernel, a grid and a launch.
//
// A kernel is a C++ function over tiles. Serra calls it once to record it, compiles that, and runs
// one program of it for each point of the grid.

#include "lesson.h"

using namespace serra;

// A view knows its size, so the last tile needs no mask. A `Const` is fixed when compiling.
const Kernel add("add", [](const Dense<f32>& x, const Dense<f32>& y, const Dense<f32>& z,
                           Const<int> block) {
  Tile start = program_id(0) * block;
  store(z, {start}, load(x, {start}, {block}) + load(y, {start}, {block}));
});

int main(int argc, char** argv) {
  Stream stream = lesson::stream_from(argc, argv);
  constexpr int n = 10007;
  std::vector<float> x = lesson::random_floats(n, 1), y = lesson::random_floats(n, 2);

  Tensor z = Tensor::empty(stream, DType::f32, {n});
  add.launch(stream, ceil_div(n, 1024), Tensor::from_vector(stream, x),
             Tensor::from_vector(stream, y), z, 1024);

  std::vector<double> expected(n);
  for (int i = 0; i < n; ++i)
    expected[i] = x[i] + y[i];
  return lesson::check(z, expected, 0);
}
