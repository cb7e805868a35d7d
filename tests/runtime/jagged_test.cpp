#include "serra/runtime/jagged.h"
#include "tests/support/devices.h"
#include "tests/support/tensors.h"

namespace serra::test {

DEVICE_TEST_CASE("bad offsets are named with their position", "[jagged]") {
  const DType dtype = GENERATE(DType::i32, DType::i64);
  const Tensor values = Tensor::empty(stream, DType::f32, {10, 2});
  const auto validate = [&](const Values& offsets) {
    validate_offsets(stream, JaggedTensor{values, upload(stream, dtype, offsets)}, "at");
  };
  CHECK_NOTHROW(validate({0}));
  CHECK_NOTHROW(validate({0, 0, 3, 3, 10}));
  CHECK_NOTHROW(validate({0, 4}));
  CHECK_THROWS_WITH(validate({-1, 4}), says("must start at 0, but at[0] is -1"));
  CHECK_THROWS_WITH(validate({0, -2, 4}), says("at[0] is 0 and at[1] is -2"));
  CHECK_THROWS_WITH(validate({0, 5, 4, 10}), says("at[1] is 5 and at[2] is 4"));
  CHECK_THROWS_WITH(validate({0, 5, 11}), says("10 rows of the values, but at[2] is 11"));
  CHECK_THROWS_WITH(validate({0, 2147483647, -2147483648, 0}), says("at[1] is 2147483647"));
}

DEVICE_TEST_CASE("strided offsets are read at their stride", "[jagged]") {
  const Tensor pairs = upload(stream, DType::i64, {3, 2}, {0, 0, 2, 9, 4, 1});
  CHECK_NOTHROW(validate_offsets(stream, pairs.select(1, 0), 9));
  CHECK_THROWS_WITH(validate_offsets(stream, pairs.select(1, 1), 9), says("offsets[2] is 1"));
}

TEST_CASE("offsets of the wrong form are refused, even as placeholders", "[jagged]") {
  const auto validate = [](DType dtype, const Dims& shape, Device device = Device::cpu()) {
    validate_offsets(Stream(), {Tensor::placeholder(Device::cpu(), DType::f32, {4}),
                                Tensor::placeholder(device, dtype, shape)});
  };
  CHECK_NOTHROW(validate(DType::i32, {3}));
  CHECK_THROWS_WITH(validate(DType::f32, {3}), says("i32 or i64 of shape [B + 1], but is f32[3]"));
  CHECK_THROWS_WITH(validate(DType::i64, {0}), says("but is i64[0]"));
  CHECK_THROWS_WITH(validate(DType::i64, {2, 2}), says("but is i64[2, 2]"));
  CHECK_THROWS_WITH(validate(DType::i64, {2}, Device::cuda()), says("on cuda:0, but its values"));
}

} // namespace serra::test
