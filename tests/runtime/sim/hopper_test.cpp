// Mbarriers, bulk copies and register hand-overs: libcu++'s code runs, and each rule catches a
// fault.

#include "tests/runtime/sim/fixtures.h"
#include "tests/runtime/sim/harness.h"
#include "tests/support/catch.h"

#include <numeric>

namespace serra::test::sim {
namespace {

CUresult encode(CUtensorMap& map, CUdeviceptr address, cuuint64_t rows, cuuint64_t columns,
                cuuint64_t stride, std::array<cuuint32_t, 2> box = {32, 8}) {
  const cuuint64_t sizes[] = {columns, rows};
  const cuuint32_t steps[] = {1, 1};
  return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2,
                                reinterpret_cast<void*>(address), sizes, &stride, box.data(), steps,
                                CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

TEST_CASE("a bulk load fills with zeros outside its tensor, and a bulk store is clipped") {
  const Gpu gpu(1);
  std::vector<int> numbers(5 * 24);
  std::iota(numbers.begin(), numbers.end(), 100);
  const Array in(numbers), out(std::vector<int>(8 * 32, -1));
  CUtensorMap from, to;
  ok(encode(from, in.address, 5, 21, 96));
  ok(encode(to, out.address, 7, 30, 128));
  ok(Kernel(Fixture("sm_90a", "hopper").ptx, "through_maps").run({128}, from, to, -4, -1));
  std::vector<int> expected;
  for (int row = -1; row < 7; ++row)
    for (int column = -4; column < 28; ++column) {
      const bool is_loaded = row >= 0 && row < 5 && column >= 0 && column < 21;
      expected.push_back(row >= 6 || column >= 26 ? -1
                                                  : 1 + (is_loaded ? 100 + 24 * row + column : 0));
    }
  CHECK(out.read() == expected);

  CHECK(encode(to, out.address + 8, 7, 30, 128) == CUDA_ERROR_INVALID_VALUE);
  CHECK(encode(to, out.address, 7, 30, 120) == CUDA_ERROR_INVALID_VALUE);
  CHECK(encode(to, out.address, 0, 30, 128) == CUDA_ERROR_INVALID_VALUE);
  CHECK(encode(to, out.address, 7, 30, 128, {32, 257}) == CUDA_ERROR_INVALID_VALUE);
  CHECK(encode(to, out.address, 7, 30, 128, {64, 8}) == CUDA_ERROR_INVALID_VALUE);
  CHECK_THAT(last_fault(), says("its swizzle spans 128"));
}

TEST_CASE("libcu++'s barrier waits for bulk copies and for cp.async") {
  const Gpu gpu(1);
  std::vector<int64_t> numbers(5 * 64), expected;
  std::iota(numbers.begin(), numbers.end(), 0);
  for (const int64_t number : numbers)
    expected.push_back(number ^ 63);
  const Array<int64_t> out(numbers.size());
  serraSimShuffle(GENERATE(0, 1, 2));
  const CUresult status =
      Kernel(Fixture("sm_90a", "hopper").ptx, "reverse_runs").run({64}, Array(numbers), out, 5);
  serraSimShuffle(0);
  ok(status);
  CHECK(out.read() == expected);
}

/// A map with no swizzle. The strides are in bytes, from axis 1 on.
CUtensorMap plain_map(CUtensorMapDataType type, CUdeviceptr address,
                      const std::vector<cuuint64_t>& sizes, const std::vector<cuuint64_t>& strides,
                      const std::vector<cuuint32_t>& box) {
  CUtensorMap map;
  const std::vector<cuuint32_t> steps(sizes.size(), 1);
  ok(cuTensorMapEncodeTiled(&map, type, sizes.size(), reinterpret_cast<void*>(address),
                            sizes.data(), strides.data(), box.data(), steps.data(),
                            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                            CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

TEST_CASE("blocks that take turns add floats to a tensor and to a run, by bulk reductions") {
  const Gpu gpu(1);
  const unsigned blocks = 3, count = 300;
  const std::vector<float> terms = random_floats(count, 1);
  std::vector<float> in_box = random_floats(128, 2), in_run = in_box;
  const Array box(in_box), run(in_run);
  const Array turn(std::vector<uint32_t>{0});
  const CUtensorMap map =
      plain_map(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, box.address, {30, 3}, {128}, {32, 4});
  ok(Kernel(Fixture("sm_90a", "hopper").ptx, "add_in_turn")
         .run({128, {blocks, 1, 1}}, map, run, Array(terms), count, turn));
  for (unsigned i = 0; i < count; ++i) {
    in_run[i % 128] += terms[i];
    in_box[i % 128] += i % 32 < 30 && i % 128 < 96 ? terms[i] : 0;
  }
  CHECK(box.read() == in_box);
  CHECK(run.read() == in_run);
  CHECK(turn.read()[0] == blocks);
}

TEST_CASE("tensors of every rank are loaded, stored and added to") {
  const Gpu gpu(1);
  const int rank = GENERATE(1, 2, 3, 4, 5);
  // The box overhangs every axis but the first, on which it stops short.
  std::vector<cuuint64_t> sizes{8}, strides;
  std::vector<cuuint32_t> box{4};
  unsigned count = 8, bytes = 16;
  for (int axis = 1; axis < rank; ++axis, count *= 2, bytes *= 3) {
    sizes.push_back(2);
    strides.push_back(4 * count);
    box.push_back(3);
  }
  std::vector<int> numbers(count), expected;
  std::iota(numbers.begin(), numbers.end(), 0);
  for (const int number : numbers)
    expected.push_back(number % 8 < 4 ? 2 * number : -1);
  const Array in(numbers), out(std::vector<int>(count, -1));
  const auto map = [&](const Array<int>& array) {
    return plain_map(CU_TENSOR_MAP_DATA_TYPE_INT32, array.address, sizes, strides, box);
  };
  ok(Kernel(Fixture("sm_90a", "hopper").ptx, "double_box")
         .run({1}, map(in), map(out), rank, bytes));
  CHECK(out.read() == expected);
}

TEST_CASE("a bulk reduction of a tensor takes its type from the map") {
  const auto doubled = [](CUtensorMapDataType type, cuuint32_t width, uint32_t word) {
    const Array in(std::vector<uint32_t>(4, word)), out(std::vector<uint32_t>(4));
    const auto map = [&](const Array<uint32_t>& array) {
      return plain_map(type, array.address, {16 / width}, {}, {16 / width});
    };
    const Kernel kernel(Fixture("sm_90a", "hopper").ptx, "double_box");
    const CUresult status = kernel.run({1}, map(in), map(out), 1, 16);
    return std::pair(status, status == CUDA_SUCCESS ? out.read()[1] : 0);
  };
  const Gpu gpu(1);
  CHECK(doubled(CU_TENSOR_MAP_DATA_TYPE_UINT32, 4, 0x80000001).second == 2);
  CHECK(doubled(CU_TENSOR_MAP_DATA_TYPE_UINT64, 8, 0x80000001).second == 3);
  CHECK(doubled(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 4, 0x3F800000).second == 0x40000000);
  CHECK(doubled(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 4, 0x80000001).second == 0x80000000);
  CHECK(doubled(CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, 0x3C000001).second == 0x40000002);
  CHECK(doubled(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, 0x3F800001).second == 0x40000002);
  const auto [status, report] =
      forked([&] { return doubled(CU_TENSOR_MAP_DATA_TYPE_UINT8, 1, 0).first; });
  CHECK(status == CUDA_ERROR_ILLEGAL_INSTRUCTION);
  CHECK_THAT(report, says("no bulk reduction .add of .u8"));
}

TEST_CASE("each block is a cluster of one") {
  const Gpu gpu(1);
  const Kernel kernel(Fixture("sm_90a", "hopper").ptx, "in_cluster");
  const Array<uint32_t> out(2 * 64);
  const auto run = [&](unsigned rank) {
    return kernel.run({64, {2, 1, 1}}, CUtensorMap{}, out, rank);
  };
  ok(run(0));
  std::vector<uint32_t> expected(out.size);
  for (size_t i = 0; i < expected.size(); ++i)
    expected[i] = 63 - i % 64;
  CHECK(out.read() == expected);

  const auto [status, report] = forked([&] { return run(1); });
  CHECK(status == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_THAT(report, says("out-of-bounds write of 4 bytes of shared memory"));
}

/// Runs a body on two warpgroups that start with 128 registers each, and a page of zeros. %p7 holds
/// in the first thread, and %p6 in the first warpgroup.
Ending run(const std::string& body, const std::string& directives = ".maxnreg 128") {
  std::string ptx =
      module_with("setp.eq.u32 %p7, %t, 0; setp.lt.u32 %p6, %t, 128;" + body, "sm_90a");
  ptx.insert(ptx.find('{', ptx.find(".entry")), directives + " ");
  return forked([&] {
    const Gpu gpu(1);
    return Kernel(ptx).run({256}, Array(std::vector<uint32_t>(1024)));
  });
}

void passes(const std::string& body) {
  const auto [status, report] = run(body);
  CAPTURE(body, report);
  CHECK(status == CUDA_SUCCESS);
}

void faults(const std::string& body, const std::string& problem) {
  const auto [status, report] = run(body);
  CAPTURE(body);
  CHECK(status != CUDA_SUCCESS);
  CHECK_THAT(report, says(problem));
}

const std::string sync = "bar.sync 0;", fence = "fence.proxy.async.shared::cta;";
const std::string arrive = "@%p7 mbarrier.arrive.shared.b64 _, [tile+8192];";
const std::string read = "ld.shared.u32 %r0, [tile];";
const std::string copy = "@%p7 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                         "[tile], [%ptr], 128, [tile+8192];";

std::string init(int count = 1) {
  return "@%p7 mbarrier.init.shared.b64 [tile+8192], " + std::to_string(count) + ";";
}
std::string expect(int bytes = 128) {
  return "@%p7 mbarrier.arrive.expect_tx.shared.b64 _, [tile+8192], " + std::to_string(bytes) + ";";
}
std::string wait(int parity = 0) {
  return "{ again: mbarrier.try_wait.parity.shared.b64 %p0, [tile+8192], " +
         std::to_string(parity) + "; @!%p0 bra again; }";
}

/// Traps unless the first thread finds this in the page's first word.
std::string finds(uint32_t value) {
  return "ld.global.u32 %r0, [%ptr]; setp.ne.and.u32 %p0, %r0, " + std::to_string(value) +
         ", %p7; @%p0 trap;";
}

TEST_CASE("an mbarrier is initialised, published and invalidated before other use") {
  const std::string inval = "@%p7 mbarrier.inval.shared.b64 [tile+8192];";
  const std::string reuse = "@%p7 st.shared.u32 [tile+8192], 0;";
  passes(init() + sync + arrive + wait() + sync + inval + reuse);
  faults(arrive, "no mbarrier.init");
  faults(init() + arrive + wait(), "mbarrier.init is not published");
  faults(init(0), "count must be from 1");
  faults(init() + sync + reuse, "write before mbarrier.inval");
  faults(init() + init(), "write before mbarrier.inval");
  faults(init() + sync + wait(1) + inval, "mbarrier.init");
}

TEST_CASE("an mbarrier's phases are waited for in turn") {
  passes(init() + sync + wait(1));
  passes(init() + sync + arrive + wait(0) + sync + arrive + wait(1));
  faults(init() + sync + wait(2), "parity must be 0 or 1");
  faults(init(2) + sync + arrive + wait(),
         "deadlock: phase 0 of the mbarrier at byte 8192 lacks 1");
  faults(init() + sync + arrive + arrive, "no thread has seen end");
  faults(init() + "@%p7 mbarrier.arrive.shared.b64 _, [tile+8192], 2;", "more arrivals");
  // A phase orders what came before its arrivals.
  const std::string write = "@%p7 st.shared.u32 [tile], 1;";
  passes(init() + sync + write + arrive + wait() + read);
  faults(init() + sync + arrive + write + wait() + read, "read-after-write race");
}

TEST_CASE("a bulk load's bytes are expected in time, and waited for") {
  const std::string start = init() + sync;
  passes(start + expect() + copy + wait() + read);
  passes(start + copy + expect() + wait() + read);
  faults(start + expect() + copy + sync + read, "read before mbarrier wait");
  faults(start + copy + arrive, "before the bytes of its bulk copy were expected");
  faults(start + expect(64) + copy + wait(), "64 more bytes than the mbarrier expects");
  faults(start + expect(256) + copy + wait(), "lacks 0 arrivals and 128 bytes");
  faults(start + expect() + copy, "the block ends before any thread has waited");
  // Threads that have read a stage fence before it is loaded again.
  const std::string once = start + expect() + copy + wait() + read;
  passes(once + fence + sync + expect() + copy + wait(1));
  faults(once + sync + expect() + copy + wait(1), "missing fence.proxy.async");
}

TEST_CASE("a stage that wgmma has read is released by each warp") {
  // The first warpgroup multiplies by the tile, and a thread of the second then overwrites it.
  const auto released_by = [](int threads) {
    return init(threads) + "st.shared.u32 [%cell], 0;" + fence + sync + R"(
      @!%p6 bra produce;
      mov.u32 %r0, tile; shr.u32 %r0, %r0, 4; cvt.u64.u32 %d0, %r0;
      wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r4, %r5, %r6, %r7},
        {%r8, %r9, %r10, %r11}, %d0, 0, 1, 1, 0;
      wgmma.commit_group.sync.aligned;
      wgmma.wait_group.sync.aligned 0;
      rem.u32 %r0, %t, )" +
           std::to_string(128 / threads) + R"(; setp.eq.u32 %p1, %r0, 0;
      @%p1 mbarrier.arrive.shared.b64 _, [tile+8192];
      ret;
      produce:)" +
           wait() + "setp.eq.u32 %p1, %t, 128; @%p1 st.shared.u32 [tile], 1;";
  };
  passes(released_by(128));
  passes(released_by(4));
  faults(released_by(1), "write-after-read race");
}

TEST_CASE("cp.async uses up an arrival only with .noinc") {
  const std::string start = init() + sync + "@%p7 cp.async.ca.shared.global [tile], [%ptr], 4;";
  const std::string report = "@%p7 cp.async.mbarrier.arrive";
  passes(start + report + ".noinc.shared.b64 [tile+8192];" + wait() + read);
  passes(start + report + ".shared.b64 [tile+8192];" + arrive + wait() + read);
  faults(start + report + ".shared.b64 [tile+8192];" + wait(), "lacks 1 arrivals");
}

TEST_CASE("a bulk store needs a fence, and writes only when it is waited for in full") {
  const std::string write = "st.shared.u32 [%cell], 7;";
  const std::string store = "@%p7 cp.async.bulk.global.shared::cta.bulk_group [%ptr], [tile], 128;"
                            "cp.async.bulk.commit_group;";
  const std::string start = write + fence + sync + store;
  passes(start + "cp.async.bulk.wait_group 0;" + finds(7));
  passes(start + "cp.async.bulk.wait_group.read 0;" + finds(0) + sync + write);
  faults(write + sync + store, "missing fence.proxy.async");
  faults(start + sync + "st.shared.u32 [%cell], 8;", "is still being read");
  faults(start, "the block ends before the thread has waited");
}

std::string reduce(const std::string& how) {
  return "@%p7 cp.reduce.async.bulk.global.shared::cta.bulk_group." + how +
         " [%ptr], [tile], 128; cp.async.bulk.commit_group;";
}

TEST_CASE("a bulk reduction needs a fence, and reads global memory only when it writes it") {
  const std::string write = "st.shared.u32 [%cell], 7;", add = reduce("add.u32");
  const std::string start = write + fence + sync + add;
  passes(start + add + "cp.async.bulk.wait_group 1;" + finds(7) + "cp.async.bulk.wait_group 0;" +
         finds(14));
  passes(start + "cp.async.bulk.wait_group.read 0;" + finds(0) + sync + write);
  faults(write + sync + add, "missing fence.proxy.async");
  faults(start + sync + "st.shared.u32 [%cell], 8;", "is still being read");
  faults(start, "the block ends before the thread has waited");
}

TEST_CASE("bulk reductions have the ISA's operations, and only those of f32 flush subnormals") {
  const auto gives = [](const std::string& how, uint32_t old, uint32_t value, uint32_t result) {
    passes("@%p7 st.global.u32 [%ptr], " + std::to_string(old) + "; st.shared.u32 [%cell], " +
           std::to_string(value) + "; fence.proxy.async;" + sync + reduce(how) +
           "cp.async.bulk.wait_group 0;" + finds(result));
  };
  gives("add.f32", 0x00800000, 0x00000001, 0x00800000);
  gives("add.f32", 0x80800001, 0x00800000, 0x80000000);
  gives("add.noftz.f16", 0x3C000001, 0x3C000002, 0x40000003);
  gives("max.bf16", 0xBF803F80, 0xC0004000, 0xBF804000);
  gives("min.s32", 1, UINT32_MAX, UINT32_MAX);
  gives("min.u32", 1, UINT32_MAX, 1);
  gives("inc.u32", 5, 5, 0);
  gives("xor.b64", 6, 3, 5);

  const Gpu gpu(1);
  const auto load = [](const std::string& how) { Kernel(module_with(reduce(how), "sm_90a")); };
  CHECK_THROWS_WITH(load("max.f32"), says("no bulk reduction .max of .f32"));
  CHECK_THROWS_WITH(load("add.f16"), says("expected .noftz"));
}

TEST_CASE("a kernel's own tensor map is valid, acquired, and left alone while it is used") {
  const auto set = [](const std::string& field, const std::string& value, int bits = 32) {
    return "@%p7 tensormap.replace.tile." + field + ".global.b1024.b" + std::to_string(bits) +
           " [%ptr+2048], " + value + ";";
  };
  const std::string map =
      set("global_address", "%ptr", 64) + set("rank", "1") + set("global_dim", "0, 64") +
      set("global_dim", "1, 4") + set("global_stride", "0, 64", 64) + set("box_dim", "0, 32") +
      set("box_dim", "1, 4") + set("element_stride", "0, 1") + set("element_stride", "1, 1");
  const std::string acquire = "@%p7 fence.proxy.tensormap::generic.acquire.gpu [%ptr+2048], 128;";
  const auto load = [&](const std::string& to = "tile", int column = 0) {
    return init() + sync + expect() +
           "@%p7 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [" +
           to + "], [%ptr+2048, {" + std::to_string(column) + ", 0}], [tile+8192];";
  };
  passes(map + acquire + load() + wait() + set("global_dim", "1, 3"));
  faults(map + load() + wait(), "missing fence.proxy.tensormap");
  faults(map + acquire + load() + set("global_dim", "1, 3"), "rewritten while a copy");
  faults(map + set("global_dim", "1, 0") + acquire + load(), "its size 0");
  faults(map + set("box_dim", "0, 24") + acquire + load(), "rows of 24 bytes");
  faults(map + acquire + load("tile+64"), "not a multiple of 128");
  faults(map + set("swizzle_mode", "1") + acquire + load("tile+128"), "not a multiple of 256");
  faults(map + acquire + load("tile", 8), "first column's offset");
  faults(map + acquire +
             "@%p7 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%ptr+2048, {0, -1}], "
             "[tile];",
         "negative coordinate");
}

TEST_CASE("warpgroups share out only the registers that the block has") {
  const auto ask = [](const std::string& guard, const std::string& how, int count) {
    return guard + " setmaxnreg." + how + ".sync.aligned.u32 " + std::to_string(count) + ";";
  };
  passes(ask("@%p6", "inc", 232) + ask("@!%p6", "dec", 24));
  faults(ask("@%p6", "inc", 240) + ask("@!%p6", "dec", 24), "deadlock: setmaxnreg waits for 112");
  faults(ask("", "dec", 136), "the wrong way");
  const std::string first_warp = "setp.lt.u32 %p0, %t, 32;";
  faults(first_warp + ask("@%p0", "dec", 24), "skipped a setmaxnreg");
  faults(first_warp + ask("@%p0", "dec", 24) + ask("@!%p0", "dec", 32), "of its warpgroup");

  const Gpu gpu(1);
  const auto load = [](const std::string& body) { Kernel(module_with(body, "sm_90a")); };
  CHECK_THROWS_WITH(load(ask("", "dec", 36)), says("a multiple of 8"));
  CHECK_THROWS_WITH(load(ask("", "dec", 32)), says("ptxas ignores it"));
}

} // namespace
} // namespace serra::test::sim
