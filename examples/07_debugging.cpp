// Lesson 7: a bug, and how the simulator finds it. docs/debugging.md walks through this.

#include "lesson.h"

using namespace serra;

const Kernel difference("difference", [](const Ptr<f32>& x, const Ptr<f32>& y,
                                         const Scalar<i64>& n) {
  Tile i = program_id(0) * 128 + arange(128);
  Tile here = load(x + i, i < n);
  Tile next = load(x + i + 1, i < n); // The bug: this mask should be i + 1 < n.
  store(y + i, next - here, i < n);
});

int main() {
  // Other devices would read a neighbour's memory and say nothing, so this one is always simulated.
  Stream stream(Device::sim());
  constexpr int n = 200;
  Tensor x = Tensor::zeros(stream, DType::f32, {n}), y = Tensor::empty(stream, DType::f32, {n});
  try {
    difference.launch(stream, ceil_div(n, 128), x, y, n);
    stream.synchronize();
  } catch (const DeviceError& error) {
    std::puts(error.what());
    return std::string_view(error.what()).find("07_debugging.cpp:11") == std::string_view::npos;
  }
  return 1;
}
