#include "serra/runtime/error.h"
#include "tests/support/devices.h"
#include "tests/support/tensors.h"

namespace serra::test {
namespace {

/// Passes requests on to another allocator while they fit a budget.
struct Budget final : Allocator {
  Budget(std::shared_ptr<Allocator> inner, std::size_t left)
      : inner(std::move(inner)), left(left) {}

  void* allocate(std::size_t bytes, const Stream& stream) override {
    if (bytes > left)
      throw OutOfMemory("over budget");
    left -= bytes;
    return inner->allocate(bytes, stream);
  }
  void deallocate(void* data, std::size_t bytes, const Stream& stream) noexcept override {
    left += bytes;
    freed_on = stream;
    inner->deallocate(data, bytes, stream);
  }

  std::shared_ptr<Allocator> inner;
  std::size_t left;
  Stream freed_on;
};

} // namespace

DEVICE_TEST_CASE("a failed allocation is typed, and the next one works", "[memory]") {
  const std::size_t before = memory_use(device).bytes;
  CHECK_THROWS_AS(Buffer(stream, std::size_t{1} << 50), OutOfMemory);
  CHECK_THROWS_WITH(Buffer(stream, std::size_t{1} << 62), says("4611686018427387904 bytes"));
  CHECK(memory_use(device).bytes == before);
  CHECK(download(Tensor::full(stream, DType::f32, {2}, 7)) == Values{7, 7});
}

DEVICE_TEST_CASE("memory goes back to the allocator and stream that it came from", "[memory]") {
  const auto budget = std::make_shared<Budget>(allocator(device), 100);
  set_allocator(device, budget);
  Tensor view = Tensor::empty(stream, DType::f32, {20}).slice(0, 5, 6);
  CHECK_THROWS_AS(Buffer(stream, 21), OutOfMemory);
  CHECK(Buffer(stream, 0).data() == nullptr);
  set_allocator(device, nullptr);

  CHECK(allocator(device) == budget->inner);
  CHECK(budget->left == 20);
  view = {};
  CHECK(budget->left == 100);
  CHECK(budget->freed_on == stream);
}

DEVICE_TEST_CASE("use and peak follow the live buffers", "[memory]") {
  reset_peak_memory(device);
  const MemoryUse before = memory_use(device);
  const Buffer kept(stream, 100);
  CHECK(Buffer(stream, 1 << 20).size() == 1 << 20);
  const MemoryUse after = memory_use(device);
  CHECK(after.bytes == before.bytes + 100);
  CHECK(after.peak_bytes == before.bytes + 100 + (1 << 20));
  CHECK(after.allocations == before.allocations + 2);
  CHECK(reinterpret_cast<std::uintptr_t>(kept.data()) % 16 == 0);
}

TEST_CASE("a large CPU block serves the next request of about its size", "[memory]") {
  const void* first = Buffer(Stream(), 1'000'000).data();
  const Buffer second(Stream(), 1'001'000);
  CHECK(second.data() == first);
  CHECK(Buffer(Stream(), 1'000'000).data() != first);
}

TEST_CASE("wrapped memory keeps its owner until the last view goes", "[memory]") {
  auto owner = std::make_shared<std::array<f32, 4>>();
  const std::weak_ptr<void> watch = owner;
  f32* data = owner->data();
  Tensor view = Tensor::wrap(Device::cpu(), data, DType::f32, {4}, {}, std::move(owner));
  view = view.slice(0, 1, 2);
  CHECK_FALSE(watch.expired());
  view = {};
  CHECK(watch.expired());
}

} // namespace serra::test
