#include "serra/serra.h"
#include "tests/ops/reference.h"
#include "tests/support/devices.h"

using namespace serra;
using namespace serra::test;

namespace {

void check(const Stream& stream, const Tensor& a, const Tensor& b, bool tf32 = false) {
  CAPTURE(to_string(a), a.strides(), to_string(b), b.strides(), tf32);
  Tensor out = poisoned(stream, a.dtype(), {a.size(0), b.size(1)});
  matmul_into(stream, out, a, b, tf32);
  Values expected = matmul_reference(download(a), download(b), a.size(0), a.size(1), b.size(1));
  CHECK(relative_error(download(out), expected) <= tolerance(a.dtype(), tf32));
}

} // namespace

DEVICE_TEST_CASE("matmul matches float64 with either operand transposed", "[matmul]") {
  for (auto [dtype, tf32] :
       {std::pair{DType::f32, false}, {DType::f32, true}, {DType::bf16, false}}) {
    check(stream, random_tensor(stream, dtype, {136, 152}, 1),
          random_tensor(stream, dtype, {152, 72}, 2), tf32);
    check(stream, random_tensor(stream, dtype, {152, 40}, 3).transpose(0, 1),
          random_tensor(stream, dtype, {136, 152}, 4).transpose(0, 1), tf32);
  }
}

DEVICE_TEST_CASE("matmul takes odd and empty sizes", "[matmul]") {
  for (auto [m, k, n] : {std::array{1, 1, 1}, {131, 37, 5}, {3, 0, 5}, {0, 3, 5}})
    check(stream, random_tensor(stream, DType::f16, {m, k}, 1),
          random_tensor(stream, DType::f16, {k, n}, 2));
}

DEVICE_TEST_CASE("an f32 matmul keeps every bit unless TF32 is allowed", "[matmul]") {
  Tensor a = upload(stream, DType::f32, {1, 1}, {1 + 0x1p-20});
  CHECK(download(matmul(stream, a, upload(stream, DType::f32, {1, 1}, {2}))) ==
        Values{2 + 0x1p-19});
}

TEST_CASE("matmul names both shapes when they disagree", "[matmul]") {
  Stream stream;
  Tensor a = Tensor::zeros(stream, DType::f32, {2, 3});
  CHECK_THROWS_WITH(matmul(stream, a, a), says("matmul: cannot multiply [2, 3] by [2, 3]"));
}
