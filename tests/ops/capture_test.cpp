// Operators inside CUDA graphs.

#include "runtime/lib/graph_builder.h"
#include "serra/serra.h"
#include "tests/ops/reference.h"
#include "tests/support/devices.h"

#include <cmath>
#include <utility>

using namespace serra;
using namespace serra::test;

GPU_TEST_CASE("captured operators replay on new values and lengths", "[capture]") {
  constexpr i64 rows = 24, width = 8, bound = 16;
  const Tensor x = poisoned(stream, DType::f32, {rows, width});
  const Tensor offsets = offsets_of(stream, {0, 0, 0});
  const std::size_t before = memory_use(device).bytes;
  {
    Tensor result;
    const auto graph = CapturedWork::capture(stream, [&] {
      CHECK(stream.is_capturing());
      const Tensor weights = jagged_softmax(stream, {x, offsets}, bound);
      result = jagged_flash_attention_basic(stream, x, x, weights, offsets, bound, false, false);
    });
    CHECK_FALSE(stream.is_capturing());

    const Stream other = Stream::create(device);
    for (const Lengths& lengths : {Lengths{3, 0, 21}, Lengths{9, 5, 1}}) {
      const Values values = random_values(DType::f32, rows * width, lengths[0]);
      copy(other, x, upload({}, DType::f32, {rows, width}, values));
      copy(other, offsets, offsets_of({}, lengths));
      const std::uint64_t allocations = memory_use(device).allocations;
      graph.launch(other);
      CHECK(memory_use(device).allocations == allocations);
      const Values weights = softmax_reference(values, lengths, width, bound);
      const Values expected =
          attention_reference(values, values, weights, lengths, width, bound, false);
      CHECK(relative_error(download(result), expected) <= tolerance(DType::f32));
    }
    // Its memory must outlast a replay that is still queued.
    graph.launch(other);
  }
  CHECK(memory_use(device).bytes == before);
}

GPU_TEST_CASE("a graph keeps a tensor that is dropped during its capture", "[capture]") {
  Tensor source = upload(stream, DType::f32, {1, 2});
  const Tensor out = poisoned(stream, DType::f32, {2});
  const auto graph =
      CapturedWork::capture(stream, [&] { copy(stream, out, std::exchange(source, {})); });
  CHECK(std::isnan(download(out)[0]));
  graph.launch(stream);
  CHECK(download(out) == Values{1, 2});
}

GPU_TEST_CASE("a capture that fails leaves its stream usable", "[capture]") {
  const Tensor x = upload(stream, DType::f32, {1, 2});
  CHECK_THROWS_AS(CapturedWork::capture(stream, [&] { download(x); }), DeviceError);
  CHECK_THROWS_WITH(CapturedWork::capture(stream, [&] { CapturedWork::capture(stream, [] {}); }),
                    says("being captured already"));
  CHECK_THROWS_WITH(CapturedWork::capture(device, [] {}), says("use Stream::create"));
  CHECK_THROWS_WITH(CapturedWork::capture(stream, [] {}).launch(Device::cpu()),
                    says("but the stream belongs to cpu"));
  CHECK_FALSE(stream.is_capturing());
  CHECK(download(x) == Values{1, 2});
}

GPU_TEST_CASE("a built graph keeps its work's order, whoever waits for the device", "[capture]") {
  const Tensor x = upload(stream, DType::f32, {16, 16}, Values(256, 1));
  const std::size_t before = memory_use(device).bytes;
  {
    std::vector<Tensor> filled;
    Tensor product;
    const CapturedWork graph = GraphBuilder(device).build([&](const Stream& built) {
      CHECK(built.is_capturing());
      const Tensor twos = Tensor::full(built, DType::f32, {16, 16}, 2);
      device.synchronize();
      product = matmul(built, matmul(built, x, twos), twos);
      for (const DType dtype : {DType::i8, DType::bf16, DType::i32, DType::i64})
        filled.push_back(Tensor::full(built, dtype, {3}, -1));
    });
    for (const double value : {3.0, -1.0}) {
      copy(stream, x, upload({}, DType::f32, {16, 16}, Values(256, value)));
      for (const Tensor& each : filled)
        copy(stream, each, Tensor::zeros({}, each.dtype(), {3}));
      graph.launch(stream);
      CHECK(download(product) == Values(256, 1024 * value));
      for (const Tensor& each : filled)
        CHECK(download(each) == Values(3, -1));
    }
  }
  CHECK(memory_use(device).bytes == before);
}

GPU_TEST_CASE("a built graph refuses work that its replays would lack", "[capture]") {
  const Tensor x = upload(stream, DType::f32, {1, 2}), y = upload(stream, DType::f32, {3, 4});
  const GraphBuilder builder(device);
  const std::array<std::function<void(const Stream&)>, 5> refused{
      [&](const Stream& built) { copy(built, x, y); }, [&](const Stream& built) { built.record(); },
      [&](const Stream& built) { built.wait(stream.record()); },
      [&](const Stream& built) { built.synchronize(); },
      [&](const Stream& built) { CapturedWork::capture(stream, [] {}).launch(built); }};
  for (const auto& work : refused)
    CHECK_THROWS_WITH(builder.build(work), says("takes only launches and fills"));
  builder.build([](const Stream&) {}).launch(stream);
  CHECK(download(x) == Values{1, 2});
}
