// The simulator is evidence only for instructions that it has run in other compilers' code.

#include "tests/fuzz/program.h"
#include "tests/runtime/sim/fixtures.h"
#include "tests/support/catch.h"

using namespace serra;

TEST_CASE("every instruction form that the compiler emits is calibrated") {
  std::set<std::string> emitted, missing;
  auto collect = [&] {
    for (const CompiledKernel& kernel : compiled_kernels()) {
      emitted.merge(test::sim::forms_in(kernel.ptx));
      missing.merge(test::sim::uncalibrated_forms(kernel.ptx));
    }
  };
  // These use each of the lowering's own instructions, in each width that it has.
  Kernel moves("moves", [](const Dense<>& x, const Dense<>& y) {
    for (int size : {32, 64, 128, 256, 512}) {
      Tile tile = load(x, {0, 0}, {4, size});
      store(y, {0, 0}, transpose(tile));
      store(y, {0, 0}, tile + max(tile, 1, keep_dims));
    }
  });
  Kernel products("products", [](const Dense<>& x, const Dense<>& y) {
    for (auto [n, k] : {std::pair{8, 16}, {16, 16}, {32, 64}}) {
      Tile a = load(x, {0, 0}, {16, k});
      store(y, {0, 0},
            dot(a, load(x, {0, 0}, {k, n})) + dot(a, transpose(load(x, {0, 0}, {n, k}))));
    }
    store(y, {0, 0}, dot(load(x, {0, 0}, {16, 8}), transpose(load(x, {0, 0}, {8, 8}))));
  });
  Kernel groups("groups", [](const Dense<>& x, const Dense<>& y) {
    Tile a = load(x, {0, 0}, {128, 32}), b = load(x, {0, 0}, {32, 32});
    store(y, {0, 0}, dot(cast(dot(a, b), b.dtype()), transpose(b)));
  });
  Kernel ordered("ordered", [](const Dense<>& x, const Dense<>& y, const Ptr<i32>& counters,
                               const Ptr<i32>& tickets, const Dense<f32>& bias) {
    const Tile ticket = draw_ticket(tickets);
    for (Tile k : range(0, x.size(1), 32)) {
      const Tile product = dot(load(x, {0, k}, {128, 32}), load(x, {k, 0}, {32, 32}));
      ordered_add(y, {k, 0}, product + load(bias, {k}, {32}), counters + k, ticket);
    }
  });
  Kernel updates("updates", [](const Ptr<>& x) {
    Tile value = atomic_add(x, 1);
    atomic_add(x, value);
    for (auto update : {atomic_min, atomic_max, atomic_and, atomic_or, atomic_xor})
      if (is_integer(x.dtype()) || update == atomic_min)
        update(x, update(x, value, true, MemoryOrder::acq_rel), true, MemoryOrder::relaxed);
    if (size_of(x.dtype()) >= 4)
      atomic_exchange(x, atomic_cas(x, 0, value));
    print("value", value);
    device_assert(value == 0, "zero");
  });
  Kernel others("others", [](const Dense<>& x, const Dense<>& y) {
    const Tile a = load(x, {0, 0}, {64, 32}), b = transpose(load(x, {0, 0}, {32, 32}));
    const Tile counts =
        histogram(cast<i32>(sort(a, 0)), 32) + multiple_of(cast<i32>(load_volatile(x.data())), 4);
    store(y, {0, 0}, dot(a, b) + dot(a, b, 0, fast_accumulation) + counts);
  });
  for (Device device : {Device::sim(0), Device::sim(1)}) {
    for (DType dtype : {DType::u32, DType::u64, DType::f64})
      updates.precompile(device, Tensor::placeholder(device, dtype, {1}));
    for (DType dtype : {DType::f8e4m3, DType::f8e5m2}) {
      Tensor x = Tensor::placeholder(device, dtype, {64, 64});
      others.precompile(device, x, x);
    }
    for (DType dtype : {DType::i8, DType::i32, DType::i64, DType::f16, DType::bf16, DType::f32}) {
      Tensor x = Tensor::placeholder(device, dtype, {64, 64});
      if (dtype != DType::i8)
        updates.precompile(device, x);
      if (device.index() > 0 && size_of(dtype) == 2)
        groups.precompile(device, {.warps = 8}, x, x);
      const auto of = [&](DType type, const Dims& shape) {
        return Tensor::placeholder(device, type, shape);
      };
      if (dtype == DType::f16)
        ordered.precompile(device, {.warps = 8}, x, of(DType::f32, {64, 64}), of(DType::i32, {64}),
                           of(DType::i32, {1}), of(DType::f32, {64}));
      // Nothing else differs between the architectures.
      if (device.index() > 0)
        continue;
      if (dtype != DType::i32 && dtype != DType::bf16)
        moves.precompile(device, x, x);
      if (is_floating(dtype))
        products.precompile(device, {.allow_tf32 = true}, x, x);
    }
  }
  collect();

  // And these show what LLVM makes of everything else.
  for (std::uint64_t seed = 1000; seed < 1030; ++seed) {
    fuzz::Program program = fuzz::Program::generate(seed);
    Kernel kernel = program.kernel();
    const fuzz::Program::Tensors tensors = program.upload({});
    kernel.precompile(Device::sim(static_cast<int>(seed % 2)), program.options, tensors.views,
                      tensors.matrices);
    collect();
  }
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    fuzz::Program program = fuzz::Program::generate(seed, /*of_products=*/true);
    Kernel kernel = program.kernel();
    const fuzz::Program::Tensors tensors = program.upload({});
    kernel.precompile(Device::sim("sm_90a"), program.options, tensors.views, tensors.matrices);
    collect();
  }
  CHECK(emitted.contains("setmaxnreg.inc.sync.aligned.u32"));
  CHECK(emitted.contains("bar.arrive"));
  CHECK(emitted.contains("ld.acquire.gpu.global.b32"));
  CAPTURE(missing);
  CHECK(emitted.size() > 100);
  CHECK(missing.empty());
}
