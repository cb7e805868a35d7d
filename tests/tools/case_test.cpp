#include "tests/support/tensors.h"
#include "tools/serra/call.h"
#include "tools/serra/compare.h"
#include "tools/serra/timing.h"

#include <cmath>

namespace serra::cli {
namespace {

using namespace test;

/// Copies x. It saves x too, and gives that as the gradient, to show that saved tensors arrive. Its
/// second output is never written.
const Operator copier{
    .schema = Schema("copier(Tensor x, Tensor? y=None, bool allow_tf32=False) -> (Tensor, Tensor)"),
    .infer = [](const Arguments& in) -> Results {
      const Tensor x = in.tensor("x");
      return {{x, x}, {x}};
    },
    .forward =
        [](const Stream& stream, const Arguments& in, const Results& out) {
          copy(stream, out.outputs[0], in.tensor("x"));
          for (const Tensor& saved : out.saved)
            copy(stream, saved, in.tensor("x"));
        },
    .differentiable = {"x", "y"},
    .backward =
        [](const Stream& stream, const Arguments&, const Results& out, const Tensor&,
           const Gradients& gradients) { copy(stream, gradients.at("x"), out.saved.at(0)); },
};

Tensor floats(const Values& values) {
  return upload({}, DType::f32, values);
}

} // namespace

TEST_CASE("an output gradient brings on the backward pass", "[case]") {
  TensorFile file{{{"in.x", floats({1, 2})}, {"grad.x", floats({1, 2})}}};
  const auto results = [&] {
    const Case input = Case::of({}, copier, file);
    const Call call({}, input);
    call.forward_and_backward();
    CHECK(input.expected.contains("grad.x") == file.tensors.contains("grad_out.0"));
    return call.results();
  };
  CHECK(results().size() == 2);
  CHECK(std::isnan(download(results().at("out.1"))[0]));
  file.tensors["grad_out.0"] = floats({5, 5});
  CHECK(results().size() == 3);
  CHECK(download(results().at("grad.x")) == Values{1, 2});
  file.tensors["grad_out.0"] = floats({5});
  CHECK_THROWS_WITH(results(), says("grad_out.0 is f32[1] on cpu, but out.0 is f32[2]"));
}

TEST_CASE("the tolerance follows the inputs and the operator", "[case]") {
  const auto tolerance = [](const Operator& op, const CaseOptions& options) {
    return Case::of({}, op, {{{"in.x", floats({1})}}}, options).tolerance;
  };
  CHECK(tolerance(copier, {.path = "large_logits.safetensors"}) == 2e-5);
  CHECK(tolerance(copier, {.settings = {"allow_tf32=true"}}) == 5e-3);
  CHECK(tolerance(copier, {.dtype = DType::f16}) == 5e-3);
  CHECK(tolerance(copier, {.dtype = DType::bf16}) == 4e-2);
  Operator other = copier;
  other.schema = Schema("attention(Tensor x) -> Tensor");
  CHECK(tolerance(other, {.path = "large_logits.safetensors"}) == 1e-4);
  CHECK(tolerance(other, {.path = "tiny.safetensors"}) == 2e-5);
  other.exact = true;
  CHECK(tolerance(other, {}) == 0);
}

TEST_CASE("only finite floats may differ, by a share of the largest", "[case]") {
  const auto passes = [](const Values& actual, const Values& expected) {
    return compare(floats(actual), floats(expected), 0.125).passed();
  };
  CHECK(passes({1, -8, INFINITY}, {0, -8, INFINITY}));
  CHECK_FALSE(passes({1.25, -8, INFINITY}, {0, -8, INFINITY}));
  CHECK_FALSE(passes({NAN, 1}, {1, 1}));
  CHECK_FALSE(passes({INFINITY}, {-INFINITY}));
  CHECK_FALSE(passes({1e-30}, {0}));
  CHECK_FALSE(passes({1}, {1, 1}));
  CHECK(passes({}, {}));

  const auto wide = [](i64 value) { return Tensor::from_vector({}, std::vector{value}); };
  CHECK_FALSE(compare(wide(i64{1} << 60), wide((i64{1} << 60) + 1), 0.125).passed());
  CHECK_FALSE(compare(upload({}, DType::i32, {99}), upload({}, DType::i32, {100}), 0.125).passed());
  CHECK_THAT(compare(upload({}, DType::i32, {1}), wide(1), 0).problem, says("should be i64[1]"));
}

TEST_CASE("a median is the middle value", "[case]") {
  CHECK(median({9, 1, 2}) == 2);
  CHECK(median({9, 1, 2, 4}) == 3);
}

} // namespace serra::cli
