#include "serra/serra.h"
#include "tests/ops/reference.h"
#include "tests/support/devices.h"

#include <cmath>

using namespace serra;
using namespace serra::test;

namespace {

void check(const Stream& stream, const Tensor& x, const Lengths& lengths, i64 bound,
           DType offsets = DType::i64) {
  CAPTURE(to_string(x), bound);
  Tensor out = poisoned(stream, x.dtype(), x.shape());
  jagged_softmax_into(stream, out, {x, offsets_of(stream, lengths, offsets)}, bound);
  Values expected = softmax_reference(download(x), lengths, x.size(1), bound);
  CHECK(relative_error(download(out), expected) <= tolerance(x.dtype()));
}

} // namespace

DEVICE_TEST_CASE("softmax matches float64 at any width", "[softmax]") {
  Lengths lengths = {0, 1, 31, 33, 0, 200};
  for (i64 width : {1, 5, 64, 200})
    check(stream, random_tensor(stream, DType::f32, {total(lengths), width}, 1, -8, 8), lengths,
          200);
  for (DType dtype : {DType::f16, DType::bf16})
    check(stream, random_tensor(stream, dtype, {total(lengths), 24}, 2, -8, 8), lengths, 999,
          DType::i32);
}

TEST_CASE("softmax agrees on both sides of the longest segment that one tile holds") {
  const Lengths lengths = {511, 512, 513};
  check({}, random_tensor({}, DType::f32, {total(lengths), 130}, 1, -8, 8), lengths, 999);
}

DEVICE_TEST_CASE("softmax zeroes clipped rows and rows past the last offset", "[softmax]") {
  check(stream, random_tensor(stream, DType::f32, {300, 5}, 1), {100, 3, 11}, 10);
}

DEVICE_TEST_CASE("softmax takes huge and infinite logits", "[softmax]") {
  Values logits(3000, -INFINITY);
  logits.insert(logits.end(),
                {-3e38, -3e38, /**/ 1e30, 3e38, /**/ -INFINITY, /**/ NAN, 1, /**/ 2, 2});
  check(stream, upload(stream, DType::f32, logits).unsqueeze(1), {3002, 2, 1, 2, 2}, 4000);
}

DEVICE_TEST_CASE("softmax reads strided and misaligned views", "[softmax]") {
  check(stream, random_tensor(stream, DType::f32, {40, 32}, 1).slice(1, 0, 32, 2), {9, 31}, 40);
  check(stream, random_tensor(stream, DType::f16, {641}, 2).slice(0, 1, 641).reshape({40, 16}),
        {9, 31}, 40);
  check(stream, random_tensor(stream, DType::f32, {16, 40}, 3).transpose(0, 1), {9, 31}, 40);
}

DEVICE_TEST_CASE("softmax on nothing launches nothing", "[softmax]") {
  auto before = jit_statistics().traced;
  check(stream, Tensor::zeros(stream, DType::f32, {0, 7}), {0, 0}, 3);
  check(stream, Tensor::zeros(stream, DType::f32, {0, 7}), {}, 3);
  check(stream, Tensor::zeros(stream, DType::f32, {5, 0}), {2, 3}, 3);
  CHECK(jit_statistics().traced == before);
}

DEVICE_TEST_CASE("a long softmax is accurate in the worst orders of its logits", "[softmax]") {
  const i64 rows = device.is_cpu() ? 1 << 21 : 1 << 19;
  // After the first, each tile adds less than the sum's last place. Or each has a new peak.
  Values tail(rows, -22), rising(rows);
  tail[0] = 0;
  for (i64 i = 0; i < rows; ++i)
    rising[i] = static_cast<double>(i) * 3e-10;
  for (const Values& logits : {tail, rising})
    check(stream, upload(stream, DType::f32, {rows, 1}, logits), {rows}, rows);
}
