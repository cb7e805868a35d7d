// Transcendental functions of f64 scalars and vectors, as straight-line arithmetic.

#include "mlir/lib/Transforms/Series.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

namespace mlir::tile {
namespace {

/// The first part has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
/// Adding this rounds to an integer, and leaves that in the low bits.
constexpr double kRounder = 0x1.8p52;

/// The binary digits of 2 / pi, after a word of zeros.
constexpr auto kTwoOverPi = std::to_array<uint64_t>(
    {0, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
     0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
     0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
     0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
     0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08});

/// erfc(x) * exp(x^2) for 1 <= x <= 6, as a polynomial in (x - 3) / (x + 3) that interpolates it at
/// Chebyshev's nodes.
constexpr auto kScaledErfc = std::to_array(
    {0.17900115118138996, -0.3262335600430372, 0.24560380171233093, -0.15011593650077582,
     0.07166583719797331, -0.024392499318790735, 0.004269136333077869, 0.0007077464435611972,
     -0.0005970619531815352, 4.525520140579536e-05, 6.405657794051666e-05, -1.2859347351455289e-05,
     -7.977696579644072e-06, 2.1124428949403864e-06, 1.2459620847174093e-06,
     -2.6915157592850126e-07, -2.0355575642200858e-07});

class Doubles : public Series {
public:
  using Series::Series;

  Value exp(Value x) override { return expOfSum(x, real(0)); }

  Value exp2(Value x) {
    x = clamp(x, 1100);
    Value shifted = b.addf(x, real(kRounder));
    Value rest = b.subf(x, b.subf(shifted, real(kRounder)));
    return scaleExp(b.mulf(rest, real(std::numbers::ln2)), shifted);
  }

  Value log(Value x, double unit, double perDoubling) override {
    auto [exponent, m] = splitExponent(x);
    Value s = b.divf(b.subf(m, real(1)), b.addf(m, real(1)));
    Value series = polynomial(b.mulf(s, s), 11, [&](int k) { return 2 * unit / (2 * k + 1); });
    return finishLog(x, b.multiplyAdd(exponent, real(perDoubling), b.mulf(s, series)));
  }

  /// `|x|^y`. The exponential multiplies the logarithm's error by up to 700, so that is carried as
  /// the sum of two numbers.
  Value power(Value x, Value y) {
    x = abs(x);
    auto [exponent, m] = splitExponent(x);
    Value top = b.subf(m, real(1)), bottom = b.addf(m, real(1)), s = b.divf(top, bottom);
    Value bottomLow = b.subf(m, b.subf(bottom, real(1)));
    Value sLow = b.divf(b.subf(fused(negate(s), bottom, top), b.mulf(s, bottomLow)), bottom);
    Pair square = times({s, sLow}, {s, sLow}), cube = times(square, {s, sLow});
    Pair third = times(cube, {real(2.0 / 3), real(0x1.5555555555555p-55)});
    Value tail = b.mulf(b.mulf(cube.high, square.high),
                        polynomial(square.high, 11, [](int k) { return 2.0 / (2 * k + 5); }));
    Pair sum = {b.mulf(exponent, real(kLn2High)), b.mulf(exponent, real(kLn2Low))};
    sum = plus(plus(plus(sum, {b.addf(s, s), b.addf(sLow, sLow)}), third), {tail, real(0)});
    sum = plus({sum.high, real(0)}, {sum.low, real(0)});
    Pair product = times({finishLog(x, sum.high), sum.low}, {y, real(0)});
    Value isFinite = b.compare(Compare::OLT, abs(product.high), real(1000));
    return expOfSum(product.high, b.select(isFinite, product.low, real(0)));
  }

  Value tanh(Value x) {
    Value grown = expm1(b.mulf(clamp(abs(x), 20), real(2)));
    return math::CopySignOp::create(b, b.divf(grown, b.addf(grown, real(2))), x);
  }

  Value erf(Value x) {
    Value a = clamp(abs(x), 6), square = b.mulf(a, a);
    Value near = b.mulf(a, polynomial(square, 19, [](int k) {
                          return 2 * std::numbers::inv_sqrtpi * alternating(k, k) / (2 * k + 1);
                        }));
    Value tail = polynomial(b.divf(b.subf(a, real(3)), b.addf(a, real(3))), kScaledErfc);
    Value far = b.subf(real(1), b.mulf(tail, exp(negate(square))));
    return math::CopySignOp::create(b, b.select(b.compare(Compare::OLT, a, real(1)), near, far), x);
  }

  /// `sin(x + quarterTurns * pi / 2)`.
  Value sin(Value x, int quarterTurns) {
    Value shifted = b.multiplyAdd(x, real(2 * std::numbers::inv_pi), real(kRounder));
    Value n = b.subf(shifted, real(kRounder)), rest = x;
    for (double part : {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110})
      rest = fused(n, real(-part), rest);
    Value isLarge = b.compare(Compare::OGE, abs(x), real(0x1p30));
    Value turns = reduceLarge(x);
    Value fraction = arith::SIToFPOp::create(b, type, b.shiftLeft(turns, 2));
    // Infinity and NaN give NaN.
    Value largeRest = b.multiplyAdd(fraction, real(std::numbers::pi * 0x1p-65), b.subf(x, x));
    Value largeQuadrant = b.shiftRight(b.add(turns, int64_t{1} << 61), 62);
    Value quadrant = b.add(b.select(isLarge, largeQuadrant, toBits(shifted)), quarterTurns);
    return finishSine(quadrant, b.select(isLarge, largeRest, rest), 9);
  }

  Value rsqrt(Value x) { return b.divf(real(1), math::SqrtOp::create(b, x)); }

private:
  struct Pair {
    Value high, low;
  };

  Value negate(Value x) { return arith::NegFOp::create(b, x); }
  Value fused(Value x, Value y, Value z) { return math::FmaOp::create(b, x, y, z); }

  Pair times(Pair x, Pair y) {
    Value high = b.mulf(x.high, y.high), low = fused(x.high, y.high, negate(high));
    return {high, b.multiplyAdd(x.high, y.low, b.multiplyAdd(x.low, y.high, low))};
  }

  /// `x.high` is 0, or at least as large as `y.high`.
  Pair plus(Pair x, Pair y) {
    Value high = b.addf(x.high, y.high), lost = b.subf(y.high, b.subf(high, x.high));
    return {high, b.addf(lost, b.addf(x.low, y.low))};
  }

  /// To within `bound` of 0. NaN stays.
  Value clamp(Value x, double bound) {
    return b.select(b.compare(Compare::OGT, abs(x), real(bound)),
                    math::CopySignOp::create(b, real(bound), x), x);
  }

  Value expOfSum(Value x, Value small) {
    x = clamp(x, 750);
    Value shifted = b.multiplyAdd(x, real(std::numbers::log2e), real(kRounder));
    Value n = b.subf(shifted, real(kRounder));
    Value rest = b.multiplyAdd(n, real(-kLn2High), x);
    return scaleExp(b.addf(rest, b.multiplyAdd(n, real(-kLn2Low), small)), shifted);
  }

  /// `e^rest * 2^n`, with n in the low bits of `shifted`. Two factors reach the subnormal numbers.
  Value scaleExp(Value rest, Value shifted) {
    Value result = polynomial(rest, 14, [](int k) { return alternating(0, k); });
    Value biased = b.bitAnd(b.add(toBits(shifted), 2 * 1023), 0xfff),
          half = b.shiftRight(biased, 1);
    for (Value exponent : {half, b.sub(biased, half)})
      result = b.mulf(result, b.bitcast(b.shiftLeft(exponent, 52), type));
    return result;
  }

  /// e and m, where `x = m * 2^e` and m is in [sqrt(1/2), sqrt(2)).
  std::pair<Value, Value> splitExponent(Value x) {
    constexpr int64_t kRootHalfBits = 0x3fe6a09e667f3bcd;
    Value subnormal = b.compare(Compare::OLT, x, real(0x1p-1022));
    Value bits = toBits(b.select(subnormal, b.mulf(x, real(0x1p54)), x));
    Value exponent = b.bitAnd(b.add(bits, -kRootHalfBits), -(int64_t{1} << 52));
    Value high = b.resize(b.shiftRight(exponent, 32), b.getI32Type());
    return {b.multiplyAdd(arith::SIToFPOp::create(b, type, high), real(0x1p-20),
                          b.select(subnormal, real(-54), real(0))),
            b.bitcast(b.sub(bits, exponent), type)};
  }

  /// `x / (2 pi)` modulo 1, in 64 bits, by Payne and Hanek's method: x is an integer times a power
  /// of two, which picks the 128 bits of 2 / pi that matter.
  Value reduceLarge(Value x) {
    Value bits = toBits(x);
    auto word = [&](uint64_t value) {
      return b.integer(bits.getType(), static_cast<int64_t>(value));
    };
    Value skipped = b.add(b.bitAnd(b.shiftRight(bits, 52), 0x7ff), -1013);
    Values words(3, word(0));
    for (size_t first = 0; first + words.size() <= kTwoOverPi.size(); ++first) {
      Value isReached = b.atLeast(skipped, word(64 * first));
      for (auto [i, chosen] : llvm::enumerate(words))
        chosen = b.select(isReached, word(kTwoOverPi.at(first + i)), chosen);
    }
    Value by = b.bitAnd(skipped, 63);
    auto window = [&](int i) {
      Value later = arith::ShRUIOp::create(b, b.shiftRight(words[i + 1], 1), b.sub(word(63), by));
      return b.bitOr(later, arith::ShLIOp::create(b, words[i], by));
    };
    Value digits = b.add(b.bitAnd(bits, (int64_t{1} << 52) - 1), int64_t{1} << 52);
    Value carried = arith::MulUIExtendedOp::create(b, digits, window(1)).getHigh();
    Value turns = b.add(b.mul(digits, window(0)), carried);
    return b.select(b.less(bits, word(0)), b.sub(word(0), turns), turns);
  }
};

} // namespace

Value expandDouble(Operation* op) {
  Emitter b(op);
  Value x = op->getOperand(0);
  Doubles doubles(b, x.getType());
  return TypeSwitch<Operation*, Value>(op)
      .Case([&](math::ExpOp) { return doubles.exp(x); })
      .Case([&](math::Exp2Op) { return doubles.exp2(x); })
      .Case([&](math::ExpM1Op) { return doubles.expm1(x); })
      .Case([&](math::LogOp) { return doubles.log(x, 1, std::numbers::ln2); })
      .Case([&](math::Log2Op) { return doubles.log(x, std::numbers::log2e, 1); })
      .Case([&](math::Log1pOp) { return doubles.log1p(x); })
      .Case([&](math::PowFOp power) {
        return doubles.finishPower(x, power.getRhs(), doubles.power(x, power.getRhs()));
      })
      .Case([&](math::TanhOp) { return doubles.tanh(x); })
      .Case([&](math::ErfOp) { return doubles.erf(x); })
      .Case([&](math::SinOp) { return doubles.sin(x, 0); })
      .Case([&](math::CosOp) { return doubles.sin(x, 1); })
      .Case([&](math::RsqrtOp) { return doubles.rsqrt(x); })
      .Default(Value());
}

Value powerOfSingles(Emitter& b, Value x, Value y) {
  Value base = b.resize(math::AbsFOp::create(b, x), b.getF64Type());
  Doubles doubles(b, base.getType());
  Value doublings = doubles.log(base, std::numbers::log2e, 1);
  return b.resize(doubles.exp2(b.mulf(doublings, b.resize(y, b.getF64Type()))), b.getF32Type());
}

} // namespace mlir::tile
