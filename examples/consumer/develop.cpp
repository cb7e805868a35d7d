// Defines a kernel, runs it, and exports it for serve.cpp.
//
//     develop EXPORT [DEVICE]

#include <serra/serra.h>

#include <cstdio>

using namespace serra;

// The sum of each segment's rows; one program for each segment.
const Kernel pool("pool", [](const Jagged<f32>& x, const Dense<f32>& out, Const<int> BD) {
  const View rows = x.segment(program_id(0));
  Tile total = zeros<f32>({BD});
  for (const Tile& row : range(0, rows.rows(), 16))
    total += sum(load(rows, {row, 0}, {16, BD}), 0);
  store(out[program_id(0)], {0}, total);
});

int main(int argc, char** argv) {
  const Stream stream = argc > 2 ? Device::parse(argv[2]) : Device::best();
  const JaggedTensor x{Tensor::from_vector<f32>(stream, {1, 2, 3, 4, 5, 6}, {3, 2}),
                       Tensor::from_vector<i64>(stream, {0, 2, 3})};
  const Tensor out = Tensor::empty(stream, DType::f32, {2, 2});
  pool.launch(stream, 2, x, out, 2);
  for (const f32 value : out.to_vector<f32>())
    std::printf("%g ", value);
  std::printf("\n");

  Exporter exporter({"cpu", "sm_80", "sm_90a"});
  exporter.add([&](const Stream& target) { pool.launch(target, 2, x, out, 2); });
  exporter.save(argc > 1 ? argv[1] : "pool.serra");
}
