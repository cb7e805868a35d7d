// Lesson 10: your own kernel as an operator, which graphs, exports and PyTorch can then call.
//
// Built as a shared library, this file also serves Python:
//
//     serra.torch.load_library("lib10_custom_operator_library.so")
//     y = torch.ops.serra.rms_norm(x)

#include "lesson.h"

using namespace serra;

// Without `grad` it normalises each row of x. With it, it gives the gradient of that.
const Kernel rms_norm_kernel("rms_norm",
                             [](const Ptr<>& x, const OptionalPtr<>& grad, const Ptr<>& out,
                                const Stride& n, const Scalar<f32>& eps, Const<int> block) {
                               Tile i = arange(block), at = program_id(0) * n + i;
                               Tile row = cast<f32>(load(x + at, i < n));
                               Tile scale = rsqrt(sum(row * row) / n + eps), result = row * scale;
                               if (grad) {
                                 Tile dy = load(*grad + at, i < n);
                                 result = (dy - result * sum(dy * result) / n) * scale;
                               }
                               store(out + at, result, i < n);
                             });

// A pass says what it takes, what it gives and what it launches, for arguments of any size.
const Operator& rms_norm = register_operator({
    .schema = "rms_norm(Tensor x, float eps=1e-6) -> Tensor",
    .forward =
        [](OperatorPlan& op) {
          SymTensor x = op.tensor("x", 2), y = op.output(x.dtype(), {x.size(0), x.size(1)});
          op.launch(rms_norm_kernel, {x.size(0)},
                    {x, std::nullopt, y, x.size(1), op.scalar("eps"), next_power_of_2(x.size(1))});
        },
    .differentiable = {"x"},
    .backward =
        [](OperatorPlan& op) {
          SymTensor x = op.tensor("x", 2), grad = op.tensor("grad", 2);
          op.launch(
              rms_norm_kernel, {x.size(0)},
              {x, grad, op.gradient(x), x.size(1), op.scalar("eps"), next_power_of_2(x.size(1))});
        },
});

int main(int argc, char** argv) {
  Stream stream = lesson::stream_from(argc, argv);
  constexpr int rows = 5, width = 100;
  std::vector<float> values = lesson::random_floats(rows * width, 1);
  Tensor x =
      Tensor::from_doubles(stream, DType::f32, {rows, width}, {values.begin(), values.end()});

  graph::Graph model;
  graph::Value input = model.input("x", DType::f32, {model.dimension("B", 1, 64), width});
  model.output("y", graph::call("rms_norm", {{"x", input}})[0] * 2);
  graph::Context context(graph::compile(model, stream.device()), stream);
  Tensor y = context.run({{"x", x}}).at("y");

  std::vector<double> expected(values.size());
  for (int i = 0; i < rows * width; ++i) {
    double squares = 0;
    for (int j = 0; j < width; ++j)
      squares += std::pow(values[i / width * width + j], 2);
    expected[i] = 2 * values[i] / std::sqrt(squares / width + 1e-6);
  }
  return lesson::check(y, expected, 1e-5);
}
