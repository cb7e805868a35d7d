// Users' operators: called by name, in graphs and in exports.

#include "serra/serra.h"
#include "tests/support/devices.h"
#include "tests/support/process.h"
#include "tests/support/tensors.h"

using namespace serra;
using namespace serra::test;
using Catch::Matchers::Contains;

namespace {

const Kernel dequantize("dequantize", [](const Ptr<u8>& x, const OptionalDense<f32>& bias,
                                         const Ptr<f32>& y, const Stride& n,
                                         const Scalar<f32>& scale) {
  Tile i = program_id(1) * 64 + arange(64), at = program_id(0) * n + i,
       result = load(x + at, i < n) * scale;
  store(y + at, bias ? result + load(*bias, {program_id(1) * 64}, {64}) : result, i < n);
});

const Operator& dequantizer = register_operator(
    {.schema = "dequantize(Tensor x, Tensor? bias=None, float scale=0.5) -> Tensor",
     .forward = [](OperatorPlan& op) {
       const SymTensor x = op.tensor("x", 2), bias = op.tensor("bias", 1);
       op.require(!bias.present() || bias.size(0) == x.size(1), "bias must be as wide as {x}");
       op.launch(
           dequantize, {x.size(0), ceil_div(x.size(1), 64)},
           {x, bias, op.output(DType::f32, {x.size(0), x.size(1)}), x.size(1), op.scalar("scale")});
     }});

/// Each segment's rows times its own factor. The saved tensor is the factors.
const Kernel scale_segments("scale_segments", [](const Jagged<f32>& x, const Dense<f32>& by,
                                                 const Dense<f32>& y, const Dense<f32>& kept) {
  auto [segment, row] = x.tile(program_id(0), 16);
  const Tile factor = load(by, {segment.index()});
  store(y[segment.whole()], {row}, load(x[segment], {row}, {16}) * factor);
  store(kept, {segment.index()}, factor);
});

const Kernel sum_products("sum_products", [](const Jagged<f32>& x, const Dense<f32>& grad,
                                             const Dense<f32>& out) {
  const Segment segment = x.locate(program_id(0));
  store(out, {program_id(0)}, sum(load(x[segment], {0}, {64}) * load(grad[segment], {0}, {64})));
});

const Operator& scaler = register_operator(
    {.schema = "scale_segments(Tensor x, Tensor offsets, Tensor by) -> Tensor",
     .forward =
         [](OperatorPlan& op) {
           const SymJagged x = op.jagged("x", "offsets", 1);
           const SymTensor by = op.tensor("by", 1), y = op.output(DType::f32, {x.values.size(0)});
           op.launch(scale_segments, {jagged_grid(x, 16)},
                     {x, by, y, op.saved(DType::f32, {by.size(0)})});
         },
     .differentiable = {"x", "by"},
     .backward =
         [](OperatorPlan& op) {
           const SymJagged x = op.jagged("x", "offsets", 1), grad{op.tensor("grad", 1), x.offsets};
           const SymTensor saved = op.tensor("saved", 1), of_x = op.gradient(x.values),
                           of_by = op.gradient(op.tensor("by", 1));
           op.launch(scale_segments, {jagged_grid(x, 16)},
                     {grad, saved, of_x, op.scratch(DType::f32, {saved.size(0)})});
           op.launch(sum_products, {saved.size(0)}, {x, grad.values, of_by});
         }});

graph::Graph dequantizing_model() {
  graph::Graph model;
  const graph::Size width = model.dimension("N", 1, 200);
  const graph::Value x = model.input("x", DType::u8, {model.dimension("B", 1, 9), width});
  model.output("y", graph::call("dequantize", {{"x", x}, {"scale", 2.0}})[0] + 1);
  return model;
}

void check_model(const Stream& stream, const graph::Model& model) {
  graph::Context context(model, stream);
  const i64 compiled = jit_statistics().traced;
  for (const i64 width : {1, 16, 70}) {
    Values values = random_values(DType::u8, 3 * width, 1, 0, 256);
    const Tensor y = context.run({{"x", upload(stream, DType::u8, {3, width}, values)}}).at("y");
    for (double& value : values)
      value = 2 * value + 1;
    CHECK(download(y) == values);
  }
  CHECK(jit_statistics().traced == compiled);
}

} // namespace

DEVICE_TEST_CASE("a user's operator runs in a graph and from its export", "[custom]") {
  check_model(stream, graph::compile(dequantizing_model(), device));
  const TemporaryDirectory folder;
  Exporter exporter({device.is_cpu()                     ? "x86-64-v2"
                     : device.compute_capability() == 90 ? "sm_90a"
                                                         : "sm_80"});
  graph::add_model(exporter, "model", dequantizing_model());
  exporter.save(folder.path() / "file");
  check_model(stream, graph::load_model(Export::load(folder.path() / "file"), "model", device));
}

DEVICE_TEST_CASE("a user's operator checks its arguments", "[custom]") {
  CHECK(&find_operator("dequantize") == &dequantizer);
  const auto run = [&](const Tensor& x, const Argument& bias) {
    const Tensor y = poisoned(stream, DType::f32, x.shape());
    dequantizer.forward(stream, {dequantizer.schema, {{"x", x}, {"bias", bias}}}, {{y}});
    return download(y);
  };
  const Tensor x = upload(stream, DType::u8, {2, 2}, {2, 4, 200, 255});
  CHECK(run(x, upload(stream, DType::f32, {10, 20})) == Values{11, 22, 110, 147.5});
  CHECK_THROWS_WITH(run(x, upload(stream, DType::f32, {10})),
                    Contains("bias must be as wide as {x}"));
  CHECK_THROWS_WITH(run(x.transpose(0, 1), {}), Contains("x must be contiguous"));
}

DEVICE_TEST_CASE("a user's operator gives any of its gradients, and checks offsets", "[custom]") {
  const auto arguments = [&](const Tensor& offsets) {
    return Arguments(scaler.schema, {{"x", upload(stream, DType::f32, {1, 2, 3})},
                                     {"offsets", offsets},
                                     {"by", upload(stream, DType::f32, {10, 100})}});
  };
  const Arguments given = arguments(offsets_of(stream, {2, 1}));
  const Results results{{poisoned(stream, DType::f32, {3})}, {poisoned(stream, DType::f32, {2})}};
  scaler.forward(stream, given, {results.outputs});
  CHECK(download(results.outputs[0]) == Values{10, 20, 300});
  scaler.forward(stream, given, results);
  const std::map<std::string, Values> expected{{"x", {20, 20, 200}}, {"by", {6, 6}}};
  for (const std::vector<std::string>& wanted :
       {std::vector<std::string>{"x"}, {"by"}, {"x", "by"}}) {
    Gradients gradients;
    for (const std::string& name : wanted)
      gradients[name] = poisoned(stream, DType::f32, given.tensor(name).shape());
    scaler.backward(stream, given, results, Tensor::full(stream, DType::f32, {3}, 2), gradients);
    for (const auto& [name, gradient] : gradients)
      CHECK(download(gradient) == expected.at(name));
  }
  CHECK_THROWS_AS((scaler.forward(stream, arguments(offsets_of(stream, {2, 5})), results),
                   stream.synchronize()),
                  ArgumentError);
}

TEST_CASE("a definition that cannot work is refused, and leaves its name free", "[custom]") {
  const auto define = [](const std::string& name, const std::function<void(OperatorPlan&)>& pass) {
    register_operator({name + "(Tensor x) -> Tensor", pass});
  };
  const auto fine = [](OperatorPlan& op) { op.output(op.tensor("x", 1).dtype(), {0}); };
  CHECK_THROWS_WITH(define("matmul", fine), Contains("already an operator called matmul"));
  CHECK_THROWS_WITH(define("mine", [](OperatorPlan&) {}),
                    Contains("has 0 outputs, but must have 1"));
  CHECK_THROWS_WITH(define("mine", [](OperatorPlan& op) { op.tensor("y", 1); }),
                    Contains("cannot register mine"));
  CHECK_THROWS_WITH(
      define("mine", [](OperatorPlan& op) { op.launch(dequantize, {1}, {1, 2, 3, 4, 5}); }),
      Contains("argument 0"));
  CHECK_NOTHROW(define("mine", fine));
}

TEST_CASE("the library's ops refuse the types that only kernels compute with", "[custom]") {
  graph::Graph model;
  const graph::Value x = model.input("x", DType::f64, {4, 4});
  CHECK_THROWS_WITH(x + x, Contains("f16, bf16 or f32"));
  const Tensor matrix = Tensor::zeros({}, DType::f64, {4, 4});
  CHECK_THROWS_WITH(matmul({}, matrix, matrix), Contains("must be f32, f16 or bf16"));
}
