// Measures how fast the simulator runs Triton's kernels, with every check on. It is not a test.

#include "serra/sim/extensions.h"
#include "tests/runtime/sim/fixtures.h"
#include "tests/runtime/sim/harness.h"

#include <algorithm>
#include <cstdio>
#include <ctime>

namespace serra::test::sim {
namespace {

Array<uint32_t> zeros(size_t count) {
  return Array(std::vector<uint32_t>(count));
}

template <class... Args>
void measure(const Gpu& gpu, const std::string& file, const std::string& name,
             std::array<unsigned, 3> grid, const Args&... args) {
  const Fixture fixture(gpu.architecture(), file);
  const Kernel kernel(fixture.ptx, name);
  ok(cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                        fixture.shared_bytes));
  std::array<double, 5> seconds{};
  for (double& time : seconds) {
    ok(cuCtxSynchronize());
    serraSimResetProfile();
    const std::clock_t start = std::clock();
    ok(kernel.run({128, grid, fixture.shared_bytes}, args...));
    time = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  const auto instructions = static_cast<double>(serraSimProfile(nullptr)->total.warpInstructions);
  std::printf("%-7s %-16s %7.1f ms of CPU  %5.1f million warp instructions a second\n",
              gpu.architecture(), file.c_str(), median * 1e3, instructions / median / 1e6);
}

} // namespace
} // namespace serra::test::sim

int main() {
  using namespace serra::test::sim;
  for (const CUdevice device : {0, 1}) {
    const Gpu gpu(device);
    constexpr int count = 1 << 22;
    const Array x(random_floats(count, 1));
    const auto a = zeros(count);
    const auto out = zeros(count);
    measure(gpu, "elementwise", "elementwise", {count / 512, 1, 1}, x, x, out, count);
    measure(gpu, "matmul_f16_wide", "matmul", {8, 4, 1}, a, a, out, 512, 512, 512);
    measure(gpu, "attention", "attention", {16, 1, 1}, a, a, a, out, 1024);
  }
}
