// Compiles the kernel on first use, and runs it.
//
//     run [DEVICE]

#include "pool.h"

#include <cstdio>

using namespace serra;

int main(int argc, char** argv) {
  const Stream stream = argc > 1 ? Device::parse(argv[1]) : Device::best();
  const JaggedTensor x{Tensor::from_vector<f32>(stream, {1, 2, 3, 4, 5, 6}, {3, 2}),
                       Tensor::from_vector<i64>(stream, {0, 2, 3})};
  const Tensor out = Tensor::empty(stream, DType::f32, {2, 2});
  consumer::pool.launch(stream, 2, x, out, 2);
  for (const f32 value : out.to_vector<f32>())
    std::printf("%g ", value);
  std::printf("\n");
}
