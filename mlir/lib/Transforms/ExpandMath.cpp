// Transcendental functions of f32 scalars and vectors, as straight-line arithmetic. Each is a
// range reduction and a truncated series whose first omitted term is near the last place.

#include "mlir/lib/Transforms/Series.h"
#include "serra/mlir/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

namespace mlir::tile {
#define GEN_PASS_DEF_EXPANDMATH
#include "serra/mlir/Passes.h.inc"

namespace {

class Expander : public Series {
public:
  Expander(Emitter& b, Type type, const ExpandMathOptions& options)
      : Series(b, type), gpu(options.gpu),
        avx512(options.avx512 && type == VectorType::get(16, b.getF32Type())) {}

  /// Results too small to be normal are 0.
  Value exp(Value x) override {
    if (gpu)
      return exp2(b.mulf(x, real(std::numbers::log2e)));
    x = clamped(x, -88, 89);
    Value n = math::FloorOp::create(b, b.mulf(x, real(std::numbers::log2e)));
    // The first part of ln 2 has so few bits that its product with n is exact.
    constexpr double kLn2High = 355.0 / 512;
    Value r = b.multiplyAdd(n, real(-kLn2High), x);
    r = b.multiplyAdd(n, real(kLn2High - std::numbers::ln2), r);
    return powerOfTwo(n, r, std::numbers::log2e);
  }

  Value exp2(Value x) {
    if (gpu)
      return intrinsic("llvm.nvvm.ex2.approx.ftz.f32", x);
    x = clamped(x, -127, 128);
    Value n = math::FloorOp::create(b, x);
    return powerOfTwo(n, b.subf(x, n), 1);
  }

  Value log(Value x, double unit, double perDoubling) override {
    Value subnormal = b.compare(Compare::OLT, x, real(0x1p-126));
    Value bits = toBits(b.select(subnormal, b.mulf(x, real(0x1p24)), x));
    // x = m * 2^e with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh((m - 1) / (m + 1)).
    constexpr int32_t kRootHalfBits = 0x3f3504f3;
    Value exponent = b.bitAnd(b.add(bits, -kRootHalfBits), -(1 << 23));
    Value m = b.bitcast(b.sub(bits, exponent), type);
    Value e = b.multiplyAdd(arith::SIToFPOp::create(b, type, exponent), real(0x1p-23),
                            b.select(subnormal, real(-24), real(0)));
    Value s = b.divf(b.subf(m, real(1)), b.addf(m, real(1)));
    Value series = polynomial(b.mulf(s, s), 5, [&](int k) { return 2 * unit / (2 * k + 1); });
    return finishLog(x, b.multiplyAdd(e, real(perDoubling), b.mulf(s, series)));
  }

  Value tanh(Value x) {
    // Near 0 the formula in exp cancels, so use a convergent of Lambert's continued fraction.
    Value a = math::AbsFOp::create(b, x);
    Value square = b.mulf(a, a);
    Value isSmall = b.compare(Compare::OLT, a, real(0.75));
    Value top = b.select(isSmall, b.mulf(a, polynomial(square, {945, 105, 1})), real(2));
    Value bottom =
        b.select(isSmall, polynomial(square, {945, 420, 15}), b.addf(exp(b.addf(a, a)), real(1)));
    Value ratio = b.divf(top, bottom);
    return math::CopySignOp::create(b, b.select(isSmall, ratio, b.subf(real(1), ratio)), x);
  }

  Value erf(Value x) {
    Value a = math::AbsFOp::create(b, x);
    Value square = b.mulf(a, a);
    Value near = b.mulf(a, polynomial(square, 11, [](int k) {
                          return 2 * std::numbers::inv_sqrtpi * alternating(k, k) / (2 * k + 1);
                        }));
    // Abramowitz and Stegun's formula 7.1.26.
    Value t = b.divf(real(1), b.multiplyAdd(a, real(0.3275911), real(1)));
    Value tail =
        polynomial(t, {0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429});
    Value far = b.subf(real(1), b.mulf(tail, exp(arith::NegFOp::create(b, square))));
    return math::CopySignOp::create(b, b.select(b.compare(Compare::OLT, a, real(1)), near, far), x);
  }

  /// `sin(x + quarterTurns * pi / 2)`. Reducing in f64 is accurate up to 2^25.
  Value sin(Value x, int quarterTurns) {
    Value wide = b.resize(x, b.getF64Type());
    auto real64 = [&](double value) { return b.real(wide.getType(), value); };
    Value shifted = b.multiplyAdd(wide, real64(2 * std::numbers::inv_pi), real64(0x1.8p52));
    Value n = b.subf(shifted, real64(0x1.8p52));
    Value rest = b.multiplyAdd(n, real64(-std::numbers::pi / 2), wide);
    Value r = b.resize(rest, b.getF32Type());
    Value quadrant = b.resize(b.bitcastEach(shifted, b.getI64Type()), b.getI32Type());
    Value isLarge = b.compare(Compare::OGE, math::AbsFOp::create(b, x), real(0x1p25));
    auto [largeQuadrant, largeRest] = reduceLarge(x);
    quadrant = b.add(b.select(isLarge, largeQuadrant, quadrant), quarterTurns);
    return finishSine(quadrant, b.select(isLarge, largeRest, r), 5);
  }

  Value rsqrt(Value x) {
    return gpu ? intrinsic("llvm.nvvm.rsqrt.approx.f", x)
               : b.divf(real(1), math::SqrtOp::create(b, x));
  }

  /// Within two units in the last place, where the quotient is normal. Null on a CPU.
  Value roughQuotient(Value x, Value y) {
    return gpu ? b.mulf(x, intrinsic("llvm.nvvm.rcp.approx.ftz.f", y)) : Value();
  }

  /// One instruction passes over NaN, where LLVM would take three. Null if there is none.
  Value extreme(Value x, Value y, bool greatest) {
    constexpr int kKeepSign = 4;
    return avx512 ? masked("range",
                           {x, y, b.i32(kKeepSign + greatest), x, b.integer(b.getI16Type(), -1)})
                  : Value();
  }

private:
  /// Adding this rounds an f32 to an integer, and leaves that in the low bits.
  static constexpr double kRounder = 0x1.8p23;

  /// The nearest number of quarter turns, and what is left, by Payne and Hanek's method. From 2^25
  /// on, x is an integer times 2^e, and only 64 bits of 2 / pi reach the product modulo 4.
  std::pair<Value, Value> reduceLarge(Value x) {
    constexpr std::array<uint64_t, 3> kTwoOverPi = {0xa2f9836e4e441529, 0xfc2757d1f534ddc0,
                                                    0xdb6295993c439041};
    Value bits = toBits(x);
    auto wide = [&](Value value) { return b.resize(value, b.getI64Type()); };
    Type words = wide(bits).getType();
    // Its first e - 2 bits give multiples of 4.
    Value skipped = b.add(b.bitAnd(b.shiftRight(bits, 23), 0xff), -152);
    Value isEarly = b.less(skipped, b.integer(bits.getType(), 64));
    auto word = [&](int first) {
      return b.select(isEarly, b.integer(words, static_cast<int64_t>(kTwoOverPi.at(first))),
                      b.integer(words, static_cast<int64_t>(kTwoOverPi.at(first + 1))));
    };
    Value by = wide(b.bitAnd(skipped, 63));
    Value window = arith::ShLIOp::create(b, word(0), by);
    Value later = b.shiftRight(word(1), 1);
    window = b.bitOr(window, arith::ShRUIOp::create(b, later, b.sub(b.integer(words, 63), by)));
    Value turns = b.mul(wide(b.add(b.bitAnd(bits, 0x7fffff), 0x800000)), window);
    // The top two bits count quarter turns.
    turns = b.resize(b.shiftRight(turns, 32), b.getI32Type());
    Value zero = b.integer(bits.getType(), 0);
    turns = b.select(b.less(bits, zero), b.sub(zero, turns), turns);
    Value fraction = arith::SIToFPOp::create(b, type, b.shiftLeft(turns, 2));
    // Infinity and NaN give NaN.
    Value rest = b.multiplyAdd(fraction, real(std::numbers::pi * 0x1p-33), b.subf(x, x));
    return {b.shiftRight(b.add(turns, 1 << 29), 30), rest};
  }

  /// An AVX-512 instruction in the current rounding mode.
  Value masked(StringRef name, Values operands) {
    constexpr int kCurrentRounding = 4;
    operands.push_back(b.i32(kCurrentRounding));
    return intrinsic(("llvm.x86.avx512.mask." + name + ".ps.512").str(), operands);
  }

  /// NaN stays. AVX-512 masks what is too low instead.
  Value clamped(Value x, double low, double high) {
    x = b.select(b.compare(Compare::OLT, real(high), x), real(high), x);
    return avx512 ? x : b.select(b.compare(Compare::OGT, real(low), x), real(low), x);
  }

  Value intrinsic(StringRef name, ValueRange x) {
    return LLVM::CallIntrinsicOp::create(b, type, b.getStringAttr(name), x).getResult(0);
  }

  /// `2^(n + r * unit)`, for a fraction `r * unit`. With n as its exponent, -127 is the number 0
  /// and 128 is infinity, so neither end needs a test.
  Value powerOfTwo(Value n, Value r, double unit) {
    // Of the polynomials of its degree that are exact at 0 and 1, it has the least relative error,
    // 9e-8.
    constexpr std::array kTerms = {1.0,           0.6931517388,   0.2401592714,
                                   0.05581867608, 0.008990995071, 0.001879318622};
    Value power =
        polynomial(r, kTerms.size(), [&](int k) { return kTerms.at(k) * std::pow(unit, k); });
    if (avx512) {
      Value isNormal = b.bitcast(b.compare(Compare::UGE, n, real(-126)), b.getI16Type());
      return masked("scalef", {power, n, real(0), isNormal});
    }
    return b.mulf(power, b.bitcast(b.shiftLeft(toBits(b.addf(n, real(kRounder + 127))), 23), type));
  }

  bool gpu;
  bool avx512; ///< And the value fills a register.
};

Value expand(Operation* op, const ExpandMathOptions& options) {
  Emitter b(op);
  Value x = op->getOperand(0);
  if (isa<MulHighOp>(op))
    return arith::MulUIExtendedOp::create(b, x, op->getOperand(1)).getHigh();
  if (!getElementTypeOrSelf(x).isF32())
    return getElementTypeOrSelf(x).isF64() ? expandDouble(op) : Value();
  Expander expander(b, x.getType(), options);
  return TypeSwitch<Operation*, Value>(op)
      .Case([&](math::ExpOp) { return expander.exp(x); })
      .Case([&](math::Exp2Op) { return expander.exp2(x); })
      .Case([&](math::LogOp) { return expander.log(x, 1, std::numbers::ln2); })
      .Case([&](math::Log2Op) { return expander.log(x, std::numbers::log2e, 1); })
      .Case([&](math::ExpM1Op) { return expander.expm1(x); })
      .Case([&](math::Log1pOp) { return expander.log1p(x); })
      .Case([&](math::PowFOp power) {
        return expander.finishPower(x, power.getRhs(), powerOfSingles(b, x, power.getRhs()));
      })
      .Case([&](math::TanhOp) { return expander.tanh(x); })
      .Case([&](math::ErfOp) { return expander.erf(x); })
      .Case([&](math::SinOp) { return expander.sin(x, 0); })
      .Case([&](math::CosOp) { return expander.sin(x, 1); })
      .Case([&](math::RsqrtOp) { return expander.rsqrt(x); })
      .Case([&](arith::DivFOp quotient) {
        bool isRough = bitEnumContainsAny(quotient.getFastmath(), arith::FastMathFlags::afn);
        return isRough ? expander.roughQuotient(x, quotient.getRhs()) : Value();
      })
      .Case<arith::MaxNumFOp, arith::MinNumFOp>(
          [&](auto) { return expander.extreme(x, op->getOperand(1), isa<arith::MaxNumFOp>(op)); })
      .Default(Value());
}

/// LLVM may redo a product that is rounded to 16 bits in those, and then fuse it with a 16-bit sum.
/// That would skip the rounding, and with it an overflow.
bool mayFuse(Operation* op) {
  auto roundsToHalf = [](Operation* user) {
    return isa<arith::TruncFOp>(user) && elementBytes(user->getResult(0).getType()) == 2;
  };
  return isa<arith::AddFOp, arith::SubFOp>(op) ||
         (isa<arith::MulFOp>(op) && !llvm::all_of(op->getUsers(), roundsToHalf));
}

struct ExpandMath : impl::ExpandMathBase<ExpandMath> {
  using Base::Base;

  void runOnOperation() override {
    auto contract = arith::FastMathFlagsAttr::get(&getContext(), arith::FastMathFlags::contract);
    getOperation().walk([&](Operation* op) {
      if (mayFuse(op))
        op->setAttr(cast<arith::ArithFastMathInterface>(op).getFastMathAttrName(), contract);
      bool isMath = isa_and_present<math::MathDialect>(op->getDialect()) ||
                    isa<arith::DivFOp, arith::MaxNumFOp, arith::MinNumFOp, MulHighOp>(op);
      if (!isMath || isTile(op->getResult(0)))
        return;
      if (Value expanded = expand(op, {gpu, avx512})) {
        op->getResult(0).replaceAllUsesWith(expanded);
        op->erase();
      }
    });
  }
};

} // namespace
} // namespace mlir::tile
