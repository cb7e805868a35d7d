#include "tests/fuzz/program.h"

#include <fmt/format.h>

namespace serra::fuzz {

void Block::trace(Traced& state) const {
  for (const Step& step : steps)
    step.trace(state);
}

void Block::evaluate(Evaluated& state) const {
  for (const Step& step : steps)
    if (!state.exited)
      step.evaluate(state);
}

Kernel Program::kernel() const {
  return {"fuzzed", [this](const DenseList<>& views) {
            Traced state{std::vector<Tile>(variables), views};
            body.trace(state);
          }};
}

Program::Tensors Program::upload(const Stream& stream) const {
  Tensors tensors;
  for (const Memory& each : memory) {
    std::vector<double> values(each.storage.begin(), each.storage.end());
    Tensor storage = Tensor::from_doubles(stream, each.dtype, {std::ssize(values)}, values);
    tensors.views.push_back(storage.as_strided(each.sizes, each.strides, each.offset));
    tensors.storage.push_back(storage);
  }
  return tensors;
}

std::vector<Memory> Program::evaluate() const {
  std::vector<Memory> result = memory;
  for (i64 program = 0; program < programs; ++program) {
    Evaluated state{std::vector<Array>(variables), result, program};
    body.evaluate(state);
  }
  return result;
}

std::string Program::compare(const Kernel& kernel, Device device,
                             const std::vector<Memory>& expected) const {
  Stream stream(device);
  Tensors tensors = upload(stream);
  kernel.launch(stream, programs, options, tensors.views);
  for (std::size_t number = 0; number < expected.size(); ++number) {
    const Tensor& storage = tensors.storage[number];
    std::vector<i64> exact =
        storage.dtype() == DType::i64 ? storage.to_vector<i64>() : std::vector<i64>();
    std::vector<double> actual = storage.to_doubles();
    for (std::size_t i = 0; i < actual.size(); ++i) {
      i64 wanted = expected[number].storage[i];
      if (exact.empty() ? actual[i] != static_cast<double>(wanted) : exact[i] != wanted)
        return fmt::format("tensor {}, {} with strides {}, holds {} and not {} at offset {}",
                           number, to_string(tensors.views[number]),
                           to_string(tensors.views[number].strides()), actual[i], wanted,
                           static_cast<i64>(i) - expected[number].offset);
    }
  }
  return "";
}

} // namespace serra::fuzz
