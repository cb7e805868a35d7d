// What the expansions of math functions share, for f32 and for f64.
#pragma once

#include "mlir/lib/Lowering/Emitter.h"

#include <cmath>

namespace mlir::tile {

/// Arithmetic on scalars or vectors of one floating type.
class Series {
public:
  Series(Emitter& b, Type type) : b(b), type(type) {}
  virtual ~Series() = default;

  virtual Value exp(Value x) = 0;
  /// `unit * ln x`, where `perDoubling` is `unit * ln 2`.
  virtual Value log(Value x, double unit, double perDoubling) = 0;

  Value expm1(Value x);
  Value log1p(Value x);
  /// From `|x|^y`, which is NaN for 1 to an infinite power and for 0 or infinity to the power 0.
  Value finishPower(Value x, Value y, Value magnitude);

protected:
  using Compare = arith::CmpFPredicate;
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  /// (-1)^k / n!
  static double alternating(int k, int n) { return (k % 2 ? -1 : 1) / std::tgamma(n + 1); }

  Value real(double value) { return b.real(type, value); }
  Value abs(Value x) { return math::AbsFOp::create(b, x); }
  Value toBits(Value x) { return b.bitcastEach(x, b.getIntegerType(8 * elementBytes(type))); }
  Value polynomial(Value x, int terms, function_ref<double(int)> coefficient);
  Value polynomial(Value x, ArrayRef<double> coefficients);
  /// Completes a logarithm for what is not positive and finite.
  Value finishLog(Value x, Value result);
  /// The sine of `quadrant * pi / 2 + rest`, from this many terms of the rest's series.
  Value finishSine(Value quadrant, Value rest, int terms);

  Emitter& b;
  Type type;
};

/// The expansion of a math op on f64, or null if the machine has it.
Value expandDouble(Operation* op);

/// `|x|^y` for f32, by way of f64.
Value powerOfSingles(Emitter& b, Value x, Value y);

} // namespace mlir::tile
