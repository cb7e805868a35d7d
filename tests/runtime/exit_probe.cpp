// A program that exits while globals still hold a device's memory, stream, event and kernel.

#include "tests/runtime/kernels.h"

#include <cstdio>
#include <optional>

using namespace serra;

namespace {

struct Globals {
  Stream stream;
  Tensor counts;
  std::optional<Event> event;
  std::optional<cuda::Function> function;

  ~Globals() {
    // Being made before anything in the runtime, this is destroyed after it all.
    const Tensor late = Tensor::zeros(Device::cpu(), DType::i32, {1 << 16});
    test::count(late, {1 << 16, 1, 1}, 1024);
    std::printf("late launch gave %d\n", late.to_vector<i32>().back());
  }
} globals;

} // namespace

int main(int, char** argv) {
  const Device device = Device::parse(argv[1]);
  globals.stream = Stream::create(device);
  globals.counts = Tensor::zeros(globals.stream, DType::i32, {1 << 16});
  if (device.is_cpu()) {
    test::count(globals.counts, {1 << 16, 1, 1}, 64);
  } else {
    globals.function.emplace(device, test::count_ptx, "count", 1, 0);
    test::count(*globals.function, globals.stream, globals.counts, {4, 1, 1});
  }
  globals.event = globals.stream.record();
}
