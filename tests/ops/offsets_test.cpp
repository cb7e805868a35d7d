// What every jagged operator must do with awkward offsets.

#include "serra/serra.h"
#include "tests/ops/reference.h"
#include "tests/support/devices.h"

using namespace serra;
using namespace serra::test;

namespace {

constexpr i64 many = 80000;

} // namespace

DEVICE_TEST_CASE("80,000 segments of one row", "[offsets][many]") {
  // This is slow to simulate, and both architectures get the same code and grid limits.
  if (device == Device::sim(1))
    return;
  Tensor x = random_tensor(stream, DType::bf16, {many, 1}, 1);
  Tensor offsets = offsets_of(stream, Lengths(many, 1));
  CHECK((download(jagged_softmax(stream, {x, offsets}, 1)) == Values(many, 1)));
  CHECK((download(jagged_flash_attention_basic(stream, x, x, x, offsets, 1)) == download(x)));
}

TEST_CASE("threads that share a check miss no element") {
  constexpr i64 count = 300000;
  const Tensor lengths = Tensor::full({}, DType::i64, {count}, 1);
  const Tensor offsets = lengths_to_offsets({}, lengths);
  CHECK(download(offsets) == iota(count + 1));
  const i64 at = GENERATE(1, 65535, 65536, 65537, 299999);
  static_cast<i64*>(lengths.data())[at] = -1;
  CHECK_THROWS_WITH(lengths_to_offsets({}, lengths), says("[" + std::to_string(at) + "] is -1"));
  static_cast<i64*>(offsets.data())[at + 1] = 0;
  CHECK_THROWS_WITH(validate_offsets({}, offsets, count),
                    says("[" + std::to_string(at + 1) + "] is 0"));
}

DEVICE_TEST_CASE("bad offsets are named, and never lead outside a buffer", "[offsets]") {
  Tensor x = random_tensor(stream, DType::f32, {6, 16}, 1);
  for (const Values& values :
       {Values{0, 2, -3, 6}, {0, 5, 2, 6}, {0, 2, 7, 7}, {0, 2, 0x1p62, -0x1p62}}) {
    CAPTURE(values);
    Tensor offsets = upload(stream, DType::i64, values);
    CHECK_THROWS_WITH(validate_offsets(stream, {x, offsets}), says("offsets[2]"));
    // The simulator checks every access of the kernels that find the fault.
    CHECK_THROWS_WITH(download(jagged_softmax(stream, {x, offsets}, 9)), says("offsets[2]"));
    CHECK_THROWS_WITH(download(jagged_flash_attention_basic(stream, x, x, x, offsets, 9)),
                      says("offsets[2]"));
  }
}
