// Compiles the kernel ahead of time, for serve.cpp.
//
//     save [EXPORT]

#include "pool.h"

#include <serra/jit/export.h>

using namespace serra;

int main(int argc, char** argv) {
  const JaggedTensor x{Tensor::placeholder({}, DType::f32, {1, 2}),
                       Tensor::placeholder({}, DType::i64, {2})};
  Exporter exporter({"cpu", "sm_80", "sm_90a"});
  exporter.add([&](const Stream& target) { consumer::pool.launch(target, 1, x, x.values, 2); });
  exporter.save(argc > 1 ? argv[1] : "pool.serra");
}
