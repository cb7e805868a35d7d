// Scalar instructions at their edges, with results worked out from the PTX ISA.

#include "tests/runtime/sim/formats.h"
#include "tests/runtime/sim/harness.h"
#include "tests/support/catch.h"

#include <bit>
#include <numeric>

namespace serra::test::sim {
namespace {

struct Case {
  /// Its result is the first of %h0, %r0, %d0 and %p0 that it names.
  std::string code;
  uint64_t expected;
};

void check(const std::vector<Case>& cases) {
  const Gpu gpu(1);
  const Array<uint64_t> out(1);
  for (const auto& [code, expected] : cases) {
    size_t at = std::string::npos;
    for (const char* name : {"%h0", "%r0", "%d0", "%p0"})
      at = std::min(at, code.find(name));
    const char kind = code.at(at + 1);
    const std::string widen = kind == 'h'   ? "cvt.u64.u16 %d0, %h0;"
                              : kind == 'r' ? "cvt.u64.u32 %d0, %r0;"
                              : kind == 'p' ? "selp.u64 %d0, 1, 0, %p0;"
                                            : "";
    CAPTURE(code);
    std::string body = code;
    body.append(";").append(widen).append("st.global.u64 [%ptr], %d0;");
    ok(Kernel(module_with(body, "sm_90")).run({1}, out));
    CHECK(out.read()[0] == expected);
  }
}

TEST_CASE("integer arithmetic") {
  check({
      {"add.u16 %h0, 0xFFFF, 2", 1},
      {"sub.s64 %d0, 0x100000000, 1", 0xFFFFFFFF},
      {"add.sat.s32 %r0, 0x7FFFFFFF, 1", 0x7FFFFFFF},
      {"sub.sat.s32 %r0, -2147483648, 1", 0x80000000},
      {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0", 6},
      {"sub.cc.u64 %d1, 0, 1; subc.u64 %d0, 5, 0", 4},
      {"mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, -1, -1, 0", 0xFFFFFFFF},
      {"mul.lo.u16 %h0, 0xFFFF, 0xFFFF", 1},
      {"mul.hi.s32 %r0, -2, 3", 0xFFFFFFFF},
      {"mul.hi.u32 %r0, -2, 3", 2},
      {"mul.hi.s64 %d0, -1, 5", UINT64_MAX},
      {"mul.wide.s16 %r0, -2, 3", 0xFFFFFFFA},
      {"mul.wide.u32 %d0, -1, 2", 0x1FFFFFFFE},
      {"mad.wide.s32 %d0, -3, 4, 0x100000000", 0xFFFFFFF4},
      {"mul24.lo.s32 %r0, 0x12FFFFFF, 5", 0xFFFFFFFB},
      {"mad24.hi.u32 %r0, 0x800000, 0x400, 1", 0x20001},
      {"div.s32 %r0, -7, 2", 0xFFFFFFFD},
      {"rem.s32 %r0, -7, 2", 0xFFFFFFFF},
      {"div.s32 %r0, -2147483648, -1", 0x80000000},
      {"div.u16 %h0, 0xFFFE, 0xFFFF", 0},
      {"div.u32 %r0, 1, 0", 0xFFFFFFFF},
      {"min.s16 %h0, -1, 1", 0xFFFF},
      {"min.u16 %h0, -1, 1", 1},
      {"max.relu.s32 %r0, -5, -3", 0},
      {"add.s16x2 %r0, 0x0001FFFF, 0x00020002", 0x00030001},
      {"min.s16x2 %r0, 0x0001FFFF, 0x80000002", 0x8000FFFF},
      {"max.u16x2 %r0, 0x0001FFFF, 0x80000002", 0x8000FFFF},
      {"abs.s32 %r0, -2147483648", 0x80000000},
      {"neg.s64 %d0, 1", UINT64_MAX},
      {"sad.s32 %r0, -3, 4, 10", 17},
      {"dp4a.s32.u32 %r0, 0x01FF0203, 0x0102FF04, 1", 12 + 510 - 2 + 1 + 1},
  });
}

TEST_CASE("logic, shifts and bit fields") {
  check({
      {"not.b64 %d0, 1", UINT64_MAX - 1},
      {"cnot.b32 %r0, 0", 1},
      {"mov.pred %p1, -1; xor.pred %p0, %p1, 1", 0},
      {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x1A", 0x1A},
      {"shl.b32 %r0, 1, 32", 0},
      {"shl.b16 %h0, 0x8001, 1", 2},
      {"shr.s32 %r0, -8, 99", 0xFFFFFFFF},
      {"shr.u64 %d0, -1, 64", 0},
      {"shr.s16 %h0, 0x8000, 3", 0xF000},
      {"shr.b16 %h0, 0x8000, 3", 0x1000},
      {"shf.l.wrap.b32 %r0, 0xA0000000, 1, 36", 0x1A},
      {"shf.r.clamp.b32 %r0, 1, 2, 36", 2},
      {"popc.b64 %r0, 0xF00000001", 5},
      {"clz.b32 %r0, 0", 32},
      {"brev.b64 %d0, 3", 0xC000000000000000},
      {"bfind.s32 %r0, -256", 7},
      {"bfind.shiftamt.u64 %r0, 1", 63},
      {"bfind.u32 %r0, 0", 0xFFFFFFFF},
      {"bfe.u32 %r0, 0xABCD, 4, 8", 0xBC},
      {"bfe.s32 %r0, 0xABCD, 4, 8", 0xFFFFFFBC},
      {"bfe.s32 %r0, 0x80000000, 40, 8", 0xFFFFFFFF},
      {"bfe.s64 %d0, -1, 3, 0", 0},
      {"bfi.b32 %r0, 0xFFF, 0x11111111, 28, 8", 0xF1111111},
      {"bmsk.wrap.b32 %r0, 1, 2", 6},
      {"szext.clamp.s32 %r0, 0x1A, 4", 0xFFFFFFFA},
      {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x7508", 0x775580FF},
      {"prmt.b32.f4e %r0, 0x33221100, 0x77665544, 1", 0x44332211},
      {"prmt.b32.b4e %r0, 0x33221100, 0x77665544, 0", 0x55667700},
      {"mov.b64 %d0, {1, 2}", 0x200000001},
      {"mov.b64 %d0, {1, 2, 3, 4}", 0x0004000300020001},
      {"mov.b64 {_, %r0}, 0x500000006", 5},
      {"mov.b64 {%h1, %h2, %h3, %h0}, 0x1234000000000000", 0x1234},
  });
}

TEST_CASE("floating-point arithmetic") {
  check({
      {"add.rn.f32 %r0, 0f3F800000, 0f33800000", 0x3F800000},
      {"add.rp.f32 %r0, 0f3F800000, 0f00000001", 0x3F800001},
      {"sub.rz.f32 %r0, 0f3F800000, 0f00000001", 0x3F7FFFFF},
      {"sub.rm.f64 %d0, 1.0, 1.0", 0x8000000000000000},
      {"add.f32 %r0, 0f00000001, 0f00000001", 2},
      {"add.ftz.f32 %r0, 0f80000001, 0f80000001", 0x80000000},
      {"mul.f32 %r0, 0f7F800000, 0.0", 0x7FFFFFFF},
      {"mul.sat.f32 %r0, 0f7F800000, 0.0", 0},
      {"add.sat.f32 %r0, 0.75, 0.5", 0x3F800000},
      {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
      {"div.rz.f32 %r0, 1.0, 3.0", 0x3EAAAAAA},
      {"div.full.f32 %r0, 0f7F000000, 0f7F000000", 0x3F800000},
      {"div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0},
      {"rcp.approx.ftz.f32 %r0, 0f80000001", 0xFF800000},
      {"sqrt.rp.f32 %r0, 2.0", 0x3FB504F4},
      {"rsqrt.approx.f64 %d0, 0.25", 0x4000000000000000},
      {"ex2.approx.f32 %r0, 0fFF800000", 0},
      {"ex2.approx.ftz.f32 %r0, -130.0", 0},
      {"ex2.approx.f32 %r0, 0f7FC00000", 0x7FFFFFFF},
      {"ex2.approx.f32 %r0, 128.0", 0x7F800000},
      {"lg2.approx.f32 %r0, 8.0", 0x40400000},
      {"sin.approx.f32 %r0, -0.0", 0x80000000},
      {"cos.approx.f32 %r0, 0.0", 0x3F800000},
      {"tanh.approx.f32 %r0, 0fFF800000", 0xBF800000},
      {"max.f32 %r0, 0f7FC00000, -1.0", 0xBF800000},
      {"max.NaN.f32 %r0, 1.0, 0f7FC00000", 0x7FFFFFFF},
      {"min.f32 %r0, 0.0, -0.0", 0x80000000},
      {"max.f64 %d0, -0.0, 0.0", 0},
      {"copysign.f32 %r0, -1.0, 2.0", 0xC0000000},
      {"testp.normal.f32 %p0, 0.0", 1},
      {"testp.subnormal.f64 %p0, 0d0000000000000001", 1},
      {"add.f16x2 %r0, 0x3C007BFF, 0x40007BFF", 0x42007C00},
      {"mul.f16 %h0, 0x0001, 0x3800", 0},
      {"neg.bf16x2 %r0, 0x3F80BF80", 0xBF803F80},
      {"fma.rn.relu.f16 %h0, 0x3C00, 0xBC00, 0", 0},
      {"ex2.approx.ftz.bf16x2 %r0, 0x40000000", 0x40803F80},
      // The product is a tie, which only the tiny addend breaks.
      {"fma.rn.bf16 %h0, 0x3F88, 0x3F88, 0x0001", 0x3F91},
      {"fma.rn.bf16 %h0, 0x3F88, 0x3F88, 0", 0x3F90},
  });
}

TEST_CASE("comparison and selection") {
  check({
      {"setp.lt.s32 %p0, -1, 0", 1},
      {"setp.lo.u32 %p0, -1, 0", 0},
      {"setp.ge.u64 %p0, 0x100000000, 5", 1},
      {"setp.ne.f32 %p0, 0f7FC00000, 1.0", 0},
      {"setp.neu.f32 %p0, 0f7FC00000, 1.0", 1},
      {"setp.num.f64 %p0, 1.0, 2.0", 1},
      {"setp.nan.f32 %p0, 1.0, 0f7FC00000", 1},
      {"setp.eq.ftz.f32 %p0, 0f00000001, -0.0", 1},
      {"mov.pred %p1, 0; setp.lt.and.s32 %p1|%p0, 2, 1, !%p1", 1},
      {"setp.gt.f16x2 %p1|%p0, 0x40003C00, 0x3C004000", 1},
      {"set.lt.f32.s32 %r0, 1, 2", 0x3F800000},
      {"set.eq.u32.bf16x2 %r0, 0x3F800000, 0x3F803F80", 0xFFFF0000},
      {"slct.b64.f32 %d0, 0x100000000, 2, -0.0", 0x100000000},
  });
}

TEST_CASE("conversions") {
  check({
      {"cvt.s64.s8 %d0, 0x180", 0xFFFFFFFFFFFFFF80},
      {"cvt.u64.s32 %d0, -1", UINT64_MAX},
      {"cvt.s64.u32 %d0, -1", 0xFFFFFFFF},
      {"cvt.s8.s32 %d0, 0x80", 0xFFFFFFFFFFFFFF80},
      {"cvt.u8.s32 %h0, -1", 0xFF},
      {"cvt.sat.u8.s32 %h0, -1", 0},
      {"cvt.sat.s16.u64 %h0, -1", 0x7FFF},
      {"cvt.rn.f32.s32 %r0, 16777217", 0x4B800000},
      {"cvt.rp.f32.u32 %r0, 16777217", 0x4B800001},
      {"cvt.rz.f32.u64 %r0, -1", 0x5F7FFFFF},
      {"cvt.rm.f64.u64 %d0, 0", 0},
      {"cvt.rn.bf16.s64 %h0, 0x4040000000000001", 0x5E81},
      {"cvt.rni.s32.f32 %r0, 2.5", 2},
      {"cvt.rmi.s32.f32 %r0, -0.5", 0xFFFFFFFF},
      {"cvt.rzi.u32.f32 %r0, -3.0", 0},
      {"cvt.rzi.s32.f32 %r0, 1e30", 0x7FFFFFFF},
      {"cvt.rzi.s8.f32 %h0, -1e3", 0xFF80},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rzi.s64.f32 %d0, 0f7FC00000", 0x8000000000000000},
      {"cvt.rpi.f32.f32 %r0, -0.5", 0x80000000},
      {"cvt.rzi.s16.f16 %h0, 0xC100", 0xFFFE},
      {"cvt.sat.f32.f32 %r0, 7.0", 0x3F800000},
      {"cvt.rp.f32.f64 %r0, 0d3FF0000000000001", 0x3F800001},
      {"cvt.rn.f16.f64 %h0, 0d3FF0020000000001", 0x3C01},
      {"cvt.rz.f16.f32 %h0, 1e9", 0x7BFF},
      {"cvt.rm.f16.f32 %h0, -1e-20", 0x8001},
      {"cvt.rn.satfinite.f16.f32 %h0, 1e9", 0x7BFF},
      {"cvt.rn.bf16x2.f32 %r0, 1.0, 2.0", 0x3F804000},
      {"cvt.rn.relu.f16x2.f32 %r0, -1.0, 2.0", 0x00004000},
      {"cvt.f64.bf16 %d0, 0x4000", 0x4000000000000000},
      {"cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F802000},
      {"cvt.rn.tf32.f32 %r0, 0f3F801000", 0x3F800000},
  });
}

TEST_CASE("ex2 is within a unit in the last place, down through the subnormals") {
  const Gpu gpu;
  std::vector<float> x = random_floats(1024, 1);
  for (float& value : x)
    value = value * 140 - 13;
  const Array memory(x);
  ok(Kernel(module_with(
                "ld.global.f32 %r0, [%mine]; ex2.approx.f32 %r0, %r0; st.global.f32 [%mine], %r0;"))
         .run({1024}, memory));
  const std::vector<float> y = memory.read();
  for (size_t i = 0; i < x.size(); ++i) {
    const auto nearest = static_cast<float>(std::exp2(double{x[i]}));
    REQUIRE(std::abs(std::bit_cast<int32_t>(y[i]) - std::bit_cast<int32_t>(nearest)) <= 1);
  }
}

TEST_CASE("every 16-bit value widens exactly, and each tie and its neighbours round correctly") {
  const Gpu gpu(1);
  const std::string type = GENERATE("f16", "bf16");
  const Format format = type == "f16" ? f16 : bf16;
  const auto apply = [&](const std::string& code, const std::vector<uint32_t>& values) {
    const Array memory(values);
    ok(Kernel(module_with("mov.u32 %r1, %ctaid.x; mad.wide.u32 %mine, %r1, 4096, %mine;"
                          "ld.global.b32 %r0, [%mine];" +
                              code + "st.global.b32 [%mine], %r0;",
                          "sm_90"))
           .run({1024, {static_cast<unsigned>(values.size() / 1024), 1, 1}}, memory));
    return memory.read();
  };

  std::vector<uint32_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  std::vector<uint32_t> widened;
  std::vector<uint32_t> inputs;
  std::vector<uint32_t> rounded;
  for (const uint32_t half : halves) {
    const double value = format.decode(half);
    widened.push_back(std::isnan(value) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(float(value)));
    // The step up from the largest value is as long as the step down.
    const double above = format.decode(half + 1);
    const double step = std::isinf(above) ? value - format.decode(half - 1) : above - value;
    const auto tie = std::bit_cast<uint32_t>(static_cast<float>(value + step / 2));
    for (const uint32_t bits : {widened.back(), tie - 1, tie, tie + 1}) {
      inputs.push_back(bits);
      rounded.push_back(format.encode(std::bit_cast<float>(bits)));
    }
  }
  CHECK((apply("cvt.u16.u32 %h0, %r0; cvt.f32." + type + " %r0, %h0;", halves) == widened));
  CHECK((apply("cvt.rn." + type + ".f32 %h0, %r0; cvt.u32.u16 %r0, %h0;", inputs) == rounded));
}

} // namespace
} // namespace serra::test::sim
