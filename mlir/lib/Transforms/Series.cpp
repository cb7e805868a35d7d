#include "mlir/lib/Transforms/Series.h"

#include <numbers>

namespace mlir::tile {

Value Series::polynomial(Value x, int terms, function_ref<double(int)> coefficient) {
  Value sum = real(coefficient(terms - 1));
  for (int k = terms - 2; k >= 0; --k)
    sum = b.multiplyAdd(sum, x, real(coefficient(k)));
  return sum;
}

Value Series::polynomial(Value x, ArrayRef<double> coefficients) {
  return polynomial(x, coefficients.size(), [&](int k) { return coefficients[k]; });
}

Value Series::finishLog(Value x, Value result) {
  result = b.select(b.compare(Compare::OLT, x, real(kInfinity)), result, x);
  result = b.select(b.compare(Compare::OLT, x, real(0)), real(std::nan("")), result);
  return b.select(b.compare(Compare::OEQ, x, real(0)), real(-kInfinity), result);
}

Value Series::finishSine(Value quadrant, Value rest, int terms) {
  Value square = b.mulf(rest, rest);
  Value odd =
      b.mulf(rest, polynomial(square, terms, [](int k) { return alternating(k, 2 * k + 1); }));
  Value even = polynomial(square, terms + 1, [](int k) { return alternating(k, 2 * k); });
  Value result = b.select(b.isZero(b.bitAnd(quadrant, 1)), odd, even);
  Value sign = b.shiftLeft(b.bitAnd(quadrant, 2), 8 * elementBytes(type) - 2);
  return b.bitcast(b.bitXor(toBits(result), sign), type);
}

Value Series::expm1(Value x) {
  int terms = elementBytes(type) == 8 ? 18 : 10;
  Value near = b.mulf(x, polynomial(x, terms, [](int k) { return alternating(0, k + 1); }));
  return b.select(b.compare(Compare::OLT, abs(x), real(1)), near, b.subf(exp(x), real(1)));
}

/// What the sum rounds away changes its logarithm by that share of it.
Value Series::log1p(Value x) {
  Value sum = b.addf(x, real(1));
  Value lost = b.divf(b.subf(x, b.subf(sum, real(1))), sum);
  lost = b.select(b.compare(Compare::ORD, lost, lost), lost, real(0));
  Value result = b.addf(log(sum, 1, std::numbers::ln2), lost);
  return b.select(b.compare(Compare::OEQ, sum, real(1)), x, result);
}

Value Series::finishPower(Value x, Value y, Value magnitude) {
  auto isWhole = [&](Value z) { return b.compare(Compare::OEQ, math::FloorOp::create(b, z), z); };
  Value isUnit = b.bitAnd(b.compare(Compare::OEQ, abs(x), real(1)), b.compare(Compare::ORD, y, y));
  Value result = b.select(isUnit, real(1), magnitude);
  Value isEven = isWhole(b.mulf(y, real(0.5)));
  Value ofWhole = b.select(isEven, result, math::CopySignOp::create(b, result, x));
  Value hasNoRoot =
      b.bitAnd(b.compare(Compare::OLT, x, real(0)), b.compare(Compare::OGT, x, real(-kInfinity)));
  result = b.select(isWhole(y), ofWhole, b.select(hasNoRoot, real(std::nan("")), result));
  Value isOne = b.bitOr(b.compare(Compare::OEQ, y, real(0)), b.compare(Compare::OEQ, x, real(1)));
  return b.select(isOne, real(1), result);
}

} // namespace mlir::tile
