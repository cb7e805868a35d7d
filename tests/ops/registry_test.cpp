#include "serra/ops/registry.h"
#include "tests/support/tensors.h"

#include <cmath>

namespace serra::test {
namespace {

const Schema schema("scale(Tensor x, int n, Tensor? bias=None, float by=-1.5, float? floor=None, "
                    "bool negate=False) -> (Tensor, Tensor)");

Tensor placeholder(DType dtype, const Dims& shape) {
  return Tensor::placeholder(Device::cuda(5), dtype, shape);
}

} // namespace

TEST_CASE("arguments are bound by name, with defaults", "[schema]") {
  CHECK(schema.name() == "scale");
  CHECK(schema.output_count() == 2);
  const Arguments in(schema, {{"x", placeholder(DType::f16, {3})}, {"n", 7}, {"floor", 2}});
  CHECK(in.values().size() == 6);
  CHECK(in.tensor("x").shape() == Dims{3});
  CHECK(in.integer("n") == 7);
  CHECK_FALSE(in.tensor("bias").defined());
  CHECK(in.real("by") == -1.5);
  CHECK(in.real("floor") == 2);
  CHECK_FALSE(in.boolean("negate"));
  CHECK_THROWS_WITH(in.real("n"), says("n was read as float, but is int"));
}

TEST_CASE("a wrong argument is named", "[schema]") {
  const Tensor x = placeholder(DType::f32, {});
  CHECK_THROWS_WITH(Arguments(schema, {{"x", x}}), says("scale: the argument int n is missing"));
  CHECK_THROWS_WITH(Arguments(schema, {{"y", x}}), says("no parameter 'y' in scale(Tensor x"));
  CHECK_THROWS_WITH(Arguments(schema, {{"x", x}, {"n", 1.5}}),
                    says("n must be of type int, but is float"));
  CHECK_THROWS_WITH(Arguments(schema, {{"x", Tensor()}, {"n", 1}}),
                    says("x must be of type Tensor, but is None"));
}

TEST_CASE("scalars are read from text", "[schema]") {
  const auto parse = [](const char* name, const char* text) {
    return schema.parameter(name).parse(text);
  };
  CHECK(std::get<i64>(parse("n", "-9007199254740993")) == -9007199254740993);
  CHECK(std::get<double>(parse("by", "-inf")) == -INFINITY);
  CHECK(std::get<double>(parse("by", "1e-5")) == 1e-5);
  CHECK(std::get<bool>(parse("negate", "true")));
  CHECK(std::holds_alternative<std::monostate>(parse("floor", "None")));
  for (const char* text : {"", "1.5", "3 ", "None", "99999999999999999999"})
    CHECK_THROWS_WITH(parse("n", text), says("n must be of type int, but is '"));
  CHECK_THROWS_WITH(parse("negate", "1"), says("of type bool, but is '1'"));
}

TEST_CASE("a schema that cannot be read says why", "[schema]") {
  CHECK_THROWS_WITH(Schema("f(str s) -> Tensor"), says("'str' is not a type"));
  CHECK_THROWS_WITH(Schema("f(int) -> Tensor"), says("has no name"));
  CHECK_THROWS_WITH(Schema("f(int a, bool a) -> Tensor"), says("two parameters called a"));
  CHECK_THROWS_WITH(Schema("f(int a=x) -> Tensor"), says("but is 'x'"));
  CHECK_THROWS_WITH(Schema("f(int a) -> int"), says("must end in '-> Tensor'"));
}

TEST_CASE("every operator is found by its name, and is whole", "[registry]") {
  for (const Operator& op : operators()) {
    CAPTURE(op.schema.name());
    CHECK(&find_operator(op.schema.name()) == &op);
    CHECK((op.infer && op.forward));
    CHECK(op.differentiable.empty() == !op.backward);
    for (const std::string& name : op.differentiable)
      CHECK(op.schema.parameter(name).kind == OperatorParameter::Kind::tensor);
  }
  CHECK_THROWS_WITH(find_operator("conv"), says("no operator 'conv'") && says("matmul"));
}

TEST_CASE("shapes are inferred with no memory and no device", "[registry]") {
  const auto infer = [](const char* name, const std::map<std::string, Argument>& given) {
    const Operator& op = find_operator(name);
    return to_string(op.infer(Arguments(op.schema, given)).outputs.at(0));
  };
  const Tensor rows = placeholder(DType::bf16, {1000, 24});
  const Tensor offsets = placeholder(DType::i32, {9});
  CHECK(infer("matmul", {{"a", rows}, {"b", placeholder(DType::bf16, {24, 5})}}) ==
        "bf16[1000, 5] on cuda:5");
  CHECK(infer("sll_jagged_softmax", {{"x", rows}, {"x_offsets", offsets}, {"max_seq_len", 4}}) ==
        "bf16[1000, 24] on cuda:5");
}

} // namespace serra::test
