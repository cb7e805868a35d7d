#include "tests/support/devices.h"
#include "tests/support/tensors.h"

#include <fmt/format.h>

namespace serra::test {

TEST_CASE("devices are parsed and printed", "[device]") {
  for (const char* text : {"cpu", "cuda:0", "cuda:7", "sim:1"})
    CHECK(to_string(Device::parse(text)) == text);
  CHECK(Device::parse("cuda") == Device::cuda(0));
  CHECK(Device::parse("sim:sm_90a") == Device::sim(1));
  for (const char* text : {"", "gpu", "cuda:", "cuda:1x", "cpu:0"})
    CHECK_THROWS_WITH(Device::parse(text), says(fmt::format("'{}' is not a device", text)));
  CHECK_THROWS_WITH(Device::parse("cuda:-1"), says("but is -1"));
  CHECK_THROWS_WITH(Device::sim("sm_70"), says("no architecture 'sm_70'"));
}

TEST_CASE("the best device is a real one, and a missing one says why", "[device]") {
  CHECK(Device::best().available());
  CHECK(Device::best().kind() != DeviceKind::sim);
  CHECK_FALSE(Device::cuda(63).available());
  CHECK_THROWS_WITH(Stream::create(Device::cuda(63)),
                    says("CUDA driver is not available") || says("no device cuda:63"));
}

SIM_TEST_CASE("the simulator has the architecture that was asked for", "[device]") {
  CHECK(device.compute_capability() == (device == Device::sim("sm_80") ? 80 : 90));
  CHECK(device.shared_memory_limit() > 48 << 10);
  CHECK_FALSE(device.name().empty());
}

DEVICE_TEST_CASE("an event orders one stream after another", "[device]") {
  const Stream other = Stream::create(device);
  const Event start = stream.record();
  const Tensor source = Tensor::full(stream, DType::f32, {1000}, 3);
  const Event filled = stream.record();

  const Tensor target = Tensor::empty(other, DType::f32, {1000});
  other.wait(filled);
  copy(other, target, source);
  other.synchronize();
  CHECK(filled.ready());
  CHECK(download(target) == Values(1000, 3));
  CHECK(filled.milliseconds_since(start) >= 0);
}

GPU_TEST_CASE("a caller's own stream and memory are used as they are", "[device]") {
  const Tensor owner = Tensor::zeros(stream, DType::i32, {4});
  const Stream wrapped = Stream::wrap(device, stream.native());
  CHECK(wrapped == stream);
  copy(wrapped, Tensor::wrap(device, owner.data(), DType::i32, {2}),
       upload(wrapped, DType::i32, {5, 6}));
  CHECK(download(owner) == Values{5, 6, 0, 0});
  CHECK_THROWS_WITH(Stream::wrap(Device::cpu(), stream.native()), says("cannot belong to the cpu"));
  CHECK_THROWS_WITH(stream.record().milliseconds_since(Stream().record()), says("event on cpu"));
}

} // namespace serra::test
