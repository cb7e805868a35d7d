#include "mlir/lib/Analysis/Polynomial.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

bool isNarrow(Value value) {
  return getElementTypeOrSelf(value).isInteger(32);
}

/// Of `op` on two polynomials, if it is one.
std::optional<Polynomial> apply(Operation* op, const Polynomial& x, const Polynomial& y) {
  if (isa<arith::AddIOp>(op))
    return x + y;
  if (isa<arith::SubIOp>(op))
    return x - y;
  if (isa<arith::MulIOp>(op))
    return x * y;
  int64_t bits = y.constant().value_or(-1);
  return bits >= 0 && bits < 31 ? std::optional(x * (int64_t{1} << bits)) : std::nullopt;
}

bool isRingOp(Operation* op) {
  return isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp>(op);
}

} // namespace

void Polynomial::add(const Monomial& monomial, uint64_t coefficient) {
  if ((terms[monomial] += coefficient) == 0)
    terms.erase(monomial);
}

Polynomial Polynomial::symbol(unsigned number) {
  Polynomial result;
  result.add({number}, 1);
  return result;
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  Polynomial sum = *this;
  for (const auto& [monomial, coefficient] : other.terms)
    sum.add(monomial, coefficient);
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  Polynomial product;
  for (const auto& [left, x] : terms)
    for (const auto& [right, y] : other.terms) {
      Monomial monomial;
      std::ranges::merge(left, right, std::back_inserter(monomial));
      product.add(monomial, x * y);
    }
  return product;
}

std::optional<int64_t> Polynomial::constant() const {
  if (terms.empty())
    return 0;
  const auto& [last, coefficient] = *terms.rbegin();
  return last.empty() ? std::optional<int64_t>(coefficient) : std::nullopt;
}

std::optional<Polynomial> Polynomial::dividedBy(int64_t divisor) const {
  Polynomial quotient;
  for (const auto& [monomial, coefficient] : terms) {
    if (static_cast<int64_t>(coefficient) % divisor != 0)
      return std::nullopt;
    quotient.add(monomial, static_cast<int64_t>(coefficient) / divisor);
  }
  return quotient;
}

Polynomial Polynomial::termsWith(function_ref<bool(unsigned)> test) const {
  Polynomial part = *this;
  std::erase_if(part.terms, [&](const auto& term) { return llvm::none_of(term.first, test); });
  return part;
}

bool Polynomial::isSmall() const {
  return terms.size() <= 12 &&
         llvm::all_of(terms, [](const auto& term) { return term.first.size() <= 4; });
}

bool Affine::isUniform() const {
  return llvm::all_of(steps, [](const Polynomial& step) { return step == 0; });
}

Polynomial Algebra::symbolFor(Value scalar) {
  APInt constant;
  if (matchPattern(scalar, m_ConstantInt(&constant)))
    return constant.getSExtValue();
  symbols.insert(scalar);
  return Polynomial::symbol(llvm::find(symbols, scalar) - symbols.begin());
}

Polynomial Algebra::of(Value scalar, unsigned depth) {
  if (auto known = scalars.find(scalar); known != scalars.end())
    return known->second;
  Operation* op = scalar.getDefiningOp();
  std::optional<Polynomial> result;
  if (isa_and_present<arith::ExtSIOp>(op) && isNarrow(op->getOperand(0))) {
    result = symbolFor(op->getOperand(0));
  } else if (isRingOp(op) && depth > 0) {
    Polynomial first = of(op->getOperand(0), depth - 1);
    result = apply(op, first, of(op->getOperand(1), depth - 1));
  }
  Polynomial sum = result && result->isSmall() ? *result : symbolFor(scalar);
  return scalars[scalar] = sum;
}

std::optional<Affine> Algebra::affine(Value tile, unsigned depth) {
  if (auto known = tiles.find(tile); known != tiles.end())
    return known->second;
  std::optional<Affine> result;
  if (depth > 0 && tile.getDefiningOp() && elementBytes(tile.getType()) >= 4)
    result = computeAffine(tile, depth - 1);
  if (result)
    for (auto [step, size] : llvm::zip(result->steps, shapeOf(tile)))
      step = size == 1 ? 0 : step;
  return tiles[tile] = result;
}

std::optional<Affine> Algebra::wideAffine(Value tile, unsigned depth) {
  if (auto known = widened.find(tile); known != widened.end())
    return known->second;
  std::optional<Affine> result = affine(tile, depth);
  if (!result || !isNarrow(tile))
    return result;
  constexpr int64_t kFarFromTheEnds = 1 << 30;
  std::optional<int64_t> first = result->start.constant();
  result->mayWrap =
      !result->isUniform() && (!first || *first < -kFarFromTheEnds || *first > kFarFromTheEnds);
  Emitter b(tile.getLoc(), tile.getContext());
  b.setInsertionPointAfterValue(tile);
  result->start = symbolFor(emit(b, result->start, b.getI32Type()));
  for (Polynomial& step : result->steps)
    step = symbolFor(emit(b, step, b.getI32Type()));
  return widened[tile] = result;
}

std::optional<Affine> Algebra::computeAffine(Value tile, unsigned depth) {
  Operation* op = tile.getDefiningOp();
  SmallVector<Polynomial, 2> steps(shapeOf(tile).size());
  APInt constant;
  if (matchPattern(tile, m_ConstantInt(&constant)))
    return Affine{constant.getSExtValue(), steps};
  if (auto splat = dyn_cast<SplatOp>(op))
    return Affine{of(splat.getSource()), steps};
  if (isa<IotaOp>(op))
    return Affine{0, {1}};
  if (isa<arith::ExtSIOp>(op))
    return wideAffine(op->getOperand(0), depth);
  if (!isRingOp(op) && !isa<BroadcastOp, ReshapeOp, TransposeOp>(op))
    return std::nullopt;

  std::optional<Affine> source = affine(op->getOperand(0), depth);
  if (!source || isa<BroadcastOp>(op))
    return source;
  if (isRingOp(op)) {
    std::optional<Affine> other = affine(op->getOperand(1), depth);
    return other ? combine(op, *source, *other) : std::nullopt;
  }
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    for (auto [step, axis] : llvm::zip(steps, transpose.getOrder()))
      step = source->steps[axis];
    return Affine{source->start, steps, source->mayWrap};
  }
  // Each new axis must lie within an old one.
  ArrayRef<int64_t> from = shapeOf(op->getOperand(0)), to = shapeOf(tile);
  for (auto [axis, step] : llvm::enumerate(steps)) {
    auto holds = [&](unsigned old) { return (axisMask(to, axis) & ~axisMask(from, old)) == 0; };
    auto olds = llvm::seq<unsigned>(from.size());
    auto old = llvm::find_if(olds, holds);
    if (old == olds.end())
      return std::nullopt;
    step = source->steps[*old] * (axisStride(to, axis) / axisStride(from, *old));
  }
  return Affine{source->start, steps, source->mayWrap};
}

std::optional<Affine> Algebra::combine(Operation* op, const Affine& x, const Affine& y) {
  bool scales = isa<arith::MulIOp, arith::ShLIOp>(op);
  if (scales && !y.isUniform())
    return isa<arith::MulIOp>(op) && x.isUniform() ? combine(op, y, x) : std::nullopt;
  std::optional<Polynomial> start = apply(op, x.start, y.start);
  if (!start || !start->isSmall())
    return std::nullopt;
  Affine result{*start, {}, x.mayWrap || y.mayWrap};
  for (auto [first, second] : llvm::zip(x.steps, y.steps))
    if (!result.steps.emplace_back(*apply(op, first, scales ? y.start : second)).isSmall())
      return std::nullopt;
  return result;
}

std::pair<Value, Polynomial> Algebra::ofPointer(Value pointer) {
  Polynomial distance;
  while (auto advance = pointer.getDefiningOp<AdvanceOp>()) {
    distance = distance + of(advance.getOffset());
    pointer = advance.getBase();
  }
  return {pointer, distance};
}

Polynomial Algebra::varyingIn(const Polynomial& sum, scf::ForOp loop) const {
  return sum.termsWith(
      [&](unsigned symbol) { return loop && !loop.isDefinedOutsideOfLoop(symbols[symbol]); });
}

Value Algebra::emit(Emitter& b, const Polynomial& sum, Type type) const {
  Value total = b.integer(type, 0);
  for (const auto& [monomial, coefficient] : sum.terms) {
    Value term = b.integer(type, 1);
    for (unsigned symbol : monomial)
      term = b.mul(b.resize(symbols[symbol], type), term);
    total = b.add(b.mul(term, static_cast<int64_t>(coefficient)), total);
  }
  return total;
}

} // namespace mlir::tile
