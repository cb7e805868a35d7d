// Runs the kernel that save.cpp exported. It links only the runtime.
//
//     serve [EXPORT [DEVICE]]

#include <serra/jit/export.h>

#include <cstdio>

using namespace serra;

int main(int argc, char** argv) {
  const Kernel pool = Export::load(argc > 1 ? argv[1] : "pool.serra").kernel("pool");
  const Stream stream = argc > 2 ? Device::parse(argv[2]) : Device::best();
  const JaggedTensor x{Tensor::full(stream, DType::f32, {100, 2}, 0.5),
                       Tensor::from_vector<i64>(stream, {0, 60, 60, 100})};
  const Tensor out = Tensor::empty(stream, DType::f32, {3, 2});
  pool.launch(stream, 3, x, out, 2);
  for (const f32 value : out.to_vector<f32>())
    std::printf("%g ", value);
  std::printf("\n");
}
