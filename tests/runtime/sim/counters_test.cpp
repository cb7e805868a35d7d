// The counts of instructions, sectors and bank conflicts, on accesses with obvious answers.

#include "tests/runtime/sim/harness.h"
#include "tests/support/catch.h"

namespace serra::test::sim {
namespace {

const SerraSimKernelProfile& profile(const std::string& body, const Shape& shape = {},
                                     int launches = 1) {
  const Gpu gpu;
  serraSimResetProfile();
  const Kernel kernel(module_with(body));
  for (int i = 0; i < launches; ++i)
    ok(kernel.run(shape, Array<uint32_t>(4096)));
  size_t count = 0;
  const SerraSimKernelProfile* kernels = serraSimProfile(&count);
  REQUIRE(count == 1);
  return *kernels;
}

/// Sectors moved, and the minimum.
std::pair<int, int> sectors(int stride, const std::string& load) {
  const auto total =
      profile("mad.wide.u32 %d0, %t, " + std::to_string(stride) + ", %ptr;" + load).total;
  return {total.globalSectors, total.minimumGlobalSectors};
}

uint64_t conflicts(int stride, const std::string& access) {
  return profile("mov.u32 %r1, tile; mad.lo.u32 %r1, %t, " + std::to_string(stride) + ", %r1;" +
                 access)
      .total.bankConflicts;
}

TEST_CASE("global sectors") {
  const std::string word = "ld.global.u32 %r0, [%d0];";
  CHECK(sectors(4, word) == std::pair(4, 4));
  CHECK(sectors(0, word) == std::pair(1, 1));
  CHECK(sectors(128, word) == std::pair(32, 4));
  CHECK(sectors(4, "st.global.u32 [%d0+4], 0;") == std::pair(5, 4));
  CHECK(sectors(8, "xor.b64 %d0, %d0, 40;" + word) == std::pair(8, 4));
  CHECK(sectors(16, "ld.v4.u32 {%r0, %r1, %r2, %r3}, [%d0];") == std::pair(16, 16));
  CHECK(sectors(4, "setp.lt.u32 %p0, %t, 9; @%p0 " + word) == std::pair(2, 2));
  CHECK(sectors(4, "cp.async.ca.shared.global [%cell], [%d0], 4, 0;") == std::pair(0, 0));
}

TEST_CASE("bank conflicts") {
  const std::string word = "st.shared.u32 [%r1], 0;";
  const std::string quad = "st.shared.v4.u32 [%r1], {0, 0, 0, 0};";
  CHECK(conflicts(4, word) == 0);
  CHECK(conflicts(0, word) == 0);
  CHECK(conflicts(8, word) == 1);
  CHECK(conflicts(128, word) == 31);
  CHECK(conflicts(132, word) == 0);
  CHECK(conflicts(1, "st.shared.u8 [%r1], 0;") == 0);
  CHECK(conflicts(8, "st.shared.u64 [%r1], 0;") == 0);
  CHECK(conflicts(16, quad) == 0);
  CHECK(conflicts(128, quad) == 4 * 7);
  CHECK(conflicts(128, quad + "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];") ==
        4 * 7 + 2 * 7);
}

TEST_CASE("instructions are counted once a warp, by source line") {
  const SerraSimKernelProfile& kernel = profile(R"(
    .loc 1 10 1
    mov.u32 %r0, 0;
    .loc 1 11 1
    again:
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r4, %r5, %r6, %r7}, {%t, %t}, {%t},
      {%r4, %r5, %r6, %r7};
    add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 5; @%p0 bra again;
    .loc 1 10 9
    ret;)",
                                                {64, {3, 1, 1}}, 2);
  const uint64_t warps = 2 * 3 * 2;
  CHECK(kernel.name == std::string("test"));
  CHECK(kernel.launches == 2);
  CHECK(kernel.total.warpInstructions == warps * (5 + 2 + 5 * 4));
  REQUIRE(kernel.lineCount == 3);
  CHECK(kernel.lines[0].line == 0);
  CHECK(kernel.lines[1].counters.warpInstructions == warps * 2);
  CHECK(kernel.lines[2].file == std::string("user.cpp"));
  CHECK(kernel.lines[2].line == 11);
  CHECK(kernel.lines[2].counters.tensorCoreInstructions == warps * 5);
}

} // namespace
} // namespace serra::test::sim
