#include "serra/serra.h"
#include "tests/ops/reference.h"
#include "tests/support/devices.h"

using namespace serra;
using namespace serra::test;

DEVICE_TEST_CASE("lengths become offsets in any number of chunks", "[padding]") {
  for (DType dtype : {DType::i32, DType::i64})
    for (i64 batch : {0, 1, 1023, 1024, 16383, 16384, 80000}) {
      CAPTURE(dtype, batch);
      Values lengths = random_values(dtype, batch, batch, 0, dtype == DType::i32 ? 2e4 : 1e10);
      Tensor offsets = poisoned(stream, dtype, {batch + 1});
      lengths_to_offsets_into(stream, offsets, upload(stream, dtype, lengths));
      Tensor expected = offsets_of(Device::cpu(), Lengths(lengths.begin(), lengths.end()));
      CHECK((download(offsets) == download(expected)));
    }
}

TEST_CASE("lengths that make no offsets are named", "[padding]") {
  Stream stream;
  CHECK_THROWS_WITH(lengths_to_offsets(stream, upload(stream, DType::i32, {4, -1})),
                    says("t_in[1] is -1"));
  CHECK_THROWS_WITH(lengths_to_offsets(stream, upload(stream, DType::i32, {2e9, 1, 2e9})),
                    says("the sum up to t_in[2] does not fit i32"));
}

DEVICE_TEST_CASE("rows of any rank are padded and restored", "[padding]") {
  Tensor offsets = offsets_of(stream, {2, 0, 1});
  Tensor padded =
      jagged_to_padded_dense(stream, {upload(stream, DType::f32, {1, 2, 3}), offsets}, 2, 0.5);
  CHECK(padded.shape() == Dims{3, 2});
  CHECK(download(padded) == Values{1, 2, 0.5, 0.5, 3, 0.5});
  CHECK(download(dense_to_jagged(stream, padded, offsets)) == Values{1, 2, 3});
  CHECK(download(dense_to_jagged(stream, padded, offsets, 5)) == Values{1, 2, 3, 0, 0});

  Tensor heads = random_tensor(stream, DType::f32, {3, 2, 3}, 1);
  padded = jagged_to_padded_dense(stream, {heads, offsets}, 3);
  CHECK(padded.shape() == Dims{3, 3, 2, 3});
  Tensor restored = dense_to_jagged(stream, padded, offsets);
  CHECK(restored.shape() == heads.shape());
  CHECK(download(restored) == download(heads));
  CHECK_THROWS_WITH(jagged_to_padded_dense(stream, {heads.transpose(1, 2), offsets}, 3),
                    says("must have one stride"));
}

TEST_CASE("integer padding must be exact", "[padding]") {
  Stream stream;
  JaggedTensor x{upload(stream, DType::i32, {7}), offsets_of(stream, {1})};
  for (double padding : {0.5, 3e9, std::numeric_limits<double>::infinity()})
    CHECK_THROWS_WITH(jagged_to_padded_dense(stream, x, 2, padding), says("i32 cannot hold"));
}
