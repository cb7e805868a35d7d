#include "serra/mlir/Analysis/IndexAnalysis.h"

#include "serra/mlir/Analysis/Flow.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

/// The trailing zeros of 0, and of a value that the fixed point has not reached yet.
constexpr unsigned kAllZeros = 64;

unsigned pointeeBytes(Value pointer) {
  return elementBytes(cast<PointerType>(pointer.getType()).getElementType());
}

constexpr unsigned kSignBit = 63;
constexpr unsigned kModestBits = 56;

constexpr unsigned kUnknown = kSignBit + 1;
/// No machine makes 2^46 trips of a loop.
constexpr unsigned kTripBits = 46;
constexpr unsigned kDepth = 8;

unsigned boundBits(Value index, unsigned depth);

/// A number of low bits outside which `index` is zero; kUnknown if it may be negative.
unsigned activeBits(Value index, unsigned depth) {
  unsigned bits = boundBits(index, depth);
  return bits < getElementTypeOrSelf(index).getIntOrFloatBitWidth() ? bits : kUnknown;
}

/// The dividend and the divisor, if `op` is the language's remainder, which allows any divisor.
std::optional<std::pair<Value, Value>> asRemainder(Operation* op) {
  if (auto plain = dyn_cast<arith::RemSIOp>(op))
    return std::pair(plain.getLhs(), plain.getRhs());
  auto select = dyn_cast<arith::SelectOp>(op);
  auto remainder = select ? select.getFalseValue().getDefiningOp<arith::RemSIOp>() : nullptr;
  auto safe = remainder ? remainder.getRhs().getDefiningOp<arith::SelectOp>() : nullptr;
  if (!safe || remainder.getLhs() != select.getTrueValue() ||
      !matchPattern(safe.getTrueValue(), m_One()))
    return std::nullopt;
  auto either = safe.getCondition().getDefiningOp<arith::OrIOp>();
  auto negates = either ? either.getRhs().getDefiningOp<arith::CmpIOp>() : nullptr;
  APInt constant;
  if (!negates || either.getLhs() != select.getCondition() ||
      negates.getPredicate() != arith::CmpIPredicate::eq ||
      negates.getLhs() != safe.getFalseValue() ||
      !matchPattern(negates.getRhs(), m_ConstantInt(&constant)) || !constant.isAllOnes())
    return std::nullopt;
  return std::pair(remainder.getLhs(), safe.getFalseValue());
}

unsigned boundBits(Value index, unsigned depth) {
  APInt constant;
  if (matchPattern(index, m_ConstantInt(&constant)))
    return constant.getActiveBits();
  if (depth == 0)
    return kUnknown;
  if (scf::ForOp loop = loopCountedBy(index)) {
    unsigned first = activeBits(loop.getLowerBound(), depth - 1);
    unsigned reach = std::max(first, kTripBits + activeBits(loop.getStep(), depth - 1)) + 1;
    return std::max(first, std::min(reach, kSignBit));
  }
  Operation* op = index.getDefiningOp();
  if (isa_and_present<ProgramIdOp, NumProgramsOp>(op))
    return 32;
  if (isa_and_present<arith::ExtUIOp>(op))
    return getElementTypeOrSelf(op->getOperand(0)).getIntOrFloatBitWidth();
  if (isa_and_present<IotaOp>(op))
    return llvm::Log2_64(shapeOf(index)[0]);
  if (isa_and_present<arith::ExtSIOp, SplatOp, BroadcastOp, ReshapeOp, ConvertLayoutOp>(op))
    return activeBits(op->getOperand(0), depth - 1);
  if (!isa_and_present<arith::AddIOp, arith::MulIOp, arith::AndIOp, arith::MinSIOp, arith::MaxSIOp,
                       arith::DivSIOp, arith::RemSIOp>(op))
    return kUnknown;
  auto [low, high] = std::minmax(
      {activeBits(op->getOperand(0), depth - 1), activeBits(op->getOperand(1), depth - 1)});
  if (isa<arith::AndIOp>(op))
    return low;
  // A remainder has its dividend's sign, and is no larger.
  if (isa<arith::RemSIOp>(op))
    return activeBits(op->getOperand(0), depth - 1) < kUnknown ? low : kUnknown;
  if (isa<arith::MaxSIOp>(op) && low < kUnknown)
    return std::min(high, kSignBit);
  if (isa<arith::MinSIOp>(op) && high < kUnknown)
    return low;
  if (auto sum = dyn_cast<arith::AddIOp>(op); sum && sum.hasNoSignedWrap() && high < kUnknown)
    return std::min(high + 1, kSignBit);
  // A sum or a product that may wrap around reaches the sign bit.
  return std::min(isa<arith::AddIOp>(op)   ? high + 1
                  : isa<arith::MulIOp>(op) ? low + high
                                           : high,
                  kUnknown);
}

} // namespace

IndexAnalysis::IndexAnalysis(Operation* kernel) {
  // Start from the most optimistic guess, so that a loop keeps what all its inputs share.
  for (bool changed = true; changed;) {
    changed = false;
    forEachValue(kernel, [&](Value value) {
      if (!isa<IntegerType, PointerType>(getElementTypeOrSelf(value)))
        return;
      unsigned known = std::min(transfer(value), kAllZeros);
      unsigned& recorded = zeros.try_emplace(value, kAllZeros).first->second;
      changed |= known < recorded;
      recorded = std::min(recorded, known);
    });
  }
}

unsigned IndexAnalysis::trailingZeros(Value value) const {
  return zeros.lookup_or(value, kAllZeros);
}

unsigned IndexAnalysis::transfer(Value value) const {
  auto least = [&](ValueRange values) {
    return llvm::min_element(values,
                             [&](Value a, Value b) { return trailingZeros(a) < trailingZeros(b); });
  };
  auto common = [&](ValueRange values) { return trailingZeros(*least(values)); };
  APInt constant;
  if (matchPattern(value, m_ConstantInt(&constant)))
    return constant.isZero() ? kAllZeros : constant.countr_zero();
  if (auto incoming = incomingValues(value); !incoming.empty())
    return common(incoming);
  if (scf::ForOp loop = loopCountedBy(value))
    return common({loop.getLowerBound(), loop.getStep()});

  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto kernel = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
    if (!kernel)
      return 0;
    if (auto given =
            kernel.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(), kDivisibilityAttr))
      return given.getValue().countr_zero();
    return isa<PointerType>(value.getType()) ? llvm::Log2_32(pointeeBytes(value)) : 0;
  }

  Operation* op = value.getDefiningOp();
  if (auto advance = dyn_cast<AdvanceOp>(op))
    return std::min(trailingZeros(advance.getBase()),
                    trailingZeros(advance.getOffset()) + llvm::Log2_32(pointeeBytes(value)));
  if (auto pointer = dyn_cast<IntToPtrOp>(op))
    return std::max(trailingZeros(pointer.getAddress()), llvm::Log2_32(pointeeBytes(value)));
  if (isa<arith::MulIOp>(op))
    return trailingZeros(op->getOperand(0)) + trailingZeros(op->getOperand(1));
  if (isa<arith::ShLIOp>(op)) {
    bool known = matchPattern(op->getOperand(1), m_ConstantInt(&constant));
    return trailingZeros(op->getOperand(0)) + (known ? constant.getLimitedValue(kAllZeros) : 0);
  }
  if (isa<arith::AndIOp>(op))
    return std::max(trailingZeros(op->getOperand(0)), trailingZeros(op->getOperand(1)));
  if (isa<arith::SelectOp>(op))
    return common(op->getOperands().drop_front());
  if (isa<arith::AddIOp, arith::SubIOp, arith::OrIOp, arith::XOrIOp, arith::MinSIOp, arith::MaxSIOp,
          arith::MinUIOp, arith::RemSIOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp, SplatOp,
          BroadcastOp, ReshapeOp, TransposeOp, ConvertLayoutOp>(op))
    return common(op->getOperands());
  return 0;
}

bool IndexAnalysis::isMultiple(Value value, uint64_t n) const {
  return zeros.lookup(value) >= llvm::Log2_64(n);
}

bool IndexAnalysis::isConstant(Value tile, unsigned n) {
  if (auto known = constants.find({tile, n}); known != constants.end())
    return known->second;
  bool result = n == 1 || !isTile(tile) || computeConstant(tile, n);
  return constants[{tile, n}] = result;
}

bool IndexAnalysis::computeConstant(Value tile, unsigned n) {
  Operation* op = tile.getDefiningOp();
  SplatElementsAttr uniform;
  if (isa_and_present<SplatOp>(op) || matchPattern(tile, m_Constant(&uniform)))
    return true;
  if (isa_and_present<ReshapeOp, ConvertLayoutOp>(op))
    return isConstant(op->getOperand(0), n);
  if (auto broadcast = dyn_cast_if_present<BroadcastOp>(op)) {
    unsigned kept = broadcastMask(shapeOf(broadcast.getSource()), shapeOf(tile));
    return isConstant(broadcast.getSource(), extractBits(n - 1, kept) + 1);
  }
  if (auto compare = dyn_cast_if_present<arith::CmpIOp>(op)) {
    // A run lies wholly on one side of a multiple of its length.
    bool splits = compare.getPredicate() == arith::CmpIPredicate::slt ||
                  compare.getPredicate() == arith::CmpIPredicate::sge;
    if (splits && isRun(compare.getLhs(), n) && isConstant(compare.getRhs(), n) &&
        isMultiple(compare.getRhs(), n))
      return true;
  }
  return isElementwise(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) { return isConstant(operand, n); });
}

bool IndexAnalysis::isRun(Value tile, unsigned n) {
  if (auto known = runs.find({tile, n}); known != runs.end())
    return known->second;
  bool result = n == 1 || (isTile(tile) && computeRun(tile, n));
  return runs[{tile, n}] = result;
}

bool IndexAnalysis::computeRun(Value tile, unsigned n) {
  Operation* op = tile.getDefiningOp();
  // A run starts at a multiple of its length, so it cannot wrap around unless it fills its type.
  unsigned bits = getElementTypeOrSelf(tile).getIntOrFloatBitWidth();
  if (!op || llvm::Log2_32(n) >= bits)
    return false;
  if (isa<IotaOp>(op))
    return true;
  if (isa<ReshapeOp, ConvertLayoutOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op))
    return isRun(op->getOperand(0), n);
  if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    unsigned kept = broadcastMask(shapeOf(broadcast.getSource()), shapeOf(tile));
    return (kept & (n - 1)) == n - 1 && isRun(broadcast.getSource(), n);
  }
  if (auto remainder = asRemainder(op)) {
    auto [dividend, divisor] = *remainder;
    return isRun(dividend, n) && isConstant(divisor, n) && isMultiple(divisor, n) &&
           isNonNegative(dividend);
  }
  auto shifts = [&](unsigned run, unsigned by) {
    return isRun(op->getOperand(run), n) && isConstant(op->getOperand(by), n) &&
           isMultiple(op->getOperand(by), n);
  };
  if (isa<arith::AddIOp>(op))
    return shifts(0, 1) || shifts(1, 0);
  return isa<arith::SubIOp>(op) && shifts(0, 1);
}

IndexAnalysis::Adjacency IndexAnalysis::adjacency(Value offsets, unsigned n) {
  if (auto known = adjacencies.find({offsets, n}); known != adjacencies.end())
    return known->second;
  Adjacency result = isRun(offsets, n) ? Adjacency::Certain : computeAdjacency(offsets, n);
  return adjacencies[{offsets, n}] = result;
}

/// Offsets are taken not to wrap around within a group, as they then leave any array.
IndexAnalysis::Adjacency IndexAnalysis::computeAdjacency(Value offsets, unsigned n) {
  Operation* op = offsets.getDefiningOp();
  if (!op || !isTile(offsets) || elementBytes(offsets.getType()) < 4)
    return Adjacency::Unlikely;
  if (isa<ReshapeOp, arith::ExtSIOp>(op))
    return adjacency(op->getOperand(0), n);
  if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    unsigned kept = broadcastMask(shapeOf(broadcast.getSource()), shapeOf(offsets));
    return (kept & (n - 1)) == n - 1 ? adjacency(broadcast.getSource(), n) : Adjacency::Unlikely;
  }
  if (auto remainder = asRemainder(op))
    return std::min(adjacency(remainder->first, n), Adjacency::Likely);
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MinSIOp, arith::MaxSIOp>(op))
    return Adjacency::Unlikely;
  Value varying = op->getOperand(0), fixed = op->getOperand(1);
  if (!isa<arith::SubIOp>(op) && !isConstant(fixed, n))
    std::swap(varying, fixed);
  // A factor that is known only when the kernel runs is a stride, and most often 1.
  if (!isConstant(fixed, n) || (isa<arith::MulIOp>(op) && matchPattern(fixed, m_Constant())))
    return Adjacency::Unlikely;
  return std::min(adjacency(varying, n),
                  isa<arith::AddIOp, arith::SubIOp>(op) ? Adjacency::Certain : Adjacency::Likely);
}

unsigned IndexAnalysis::accessLength(WindowOpInterface op) {
  ArrayRef<int64_t> shape = op.getTileType().getShape();
  unsigned inner = innerAxis(shape);
  if (!matchPattern(op.getStrides()[inner], m_One()))
    return 1;
  unsigned bytes = pointeeBytes(op.getBase());
  auto isAligned = [&](unsigned n) {
    for (auto [axis, stride] : llvm::enumerate(op.getStrides()))
      if (axis != inner && !isMultiple(stride, n))
        return false;
    return isMultiple(op.getBase(), n * bytes) && isMultiple(op.getIndex()[inner], n);
  };
  unsigned n = std::min<int64_t>(kMaxAccessBytes / bytes, shape[inner]);
  while (n > 1 && !isAligned(n))
    n /= 2;
  return n;
}

unsigned IndexAnalysis::accessLength(Value base, Value offsets) {
  if (!isTile(offsets))
    return 1;
  unsigned bytes = pointeeBytes(base);
  unsigned n = std::min<int64_t>(kMaxAccessBytes / bytes, tileType(offsets).getNumElements());
  while (n > 1 && !(isMultiple(base, n * bytes) && isRun(offsets, n)))
    n /= 2;
  return n;
}

bool isNonNegative(Value index) {
  return activeBits(index, kDepth) <= kSignBit;
}

bool isModest(Value index) {
  if (scf::ForOp loop = loopCountedBy(index))
    return isFarFromOverflow(loop) && isModest(loop.getLowerBound());
  APInt constant;
  if (matchPattern(index, m_ConstantInt(&constant)))
    return constant.getSignificantBits() <= kModestBits;
  return index.getDefiningOp<arith::ExtSIOp>() || activeBits(index, kDepth) <= kModestBits;
}

bool isFarFromOverflow(scf::ForOp loop) {
  // With steps of a tile's size, the counter would need more trips than kTripBits allows.
  unsigned stepBits = activeBits(loop.getStep(), kDepth);
  return loop->hasAttr(kModestAttr) ||
         (stepBits <= llvm::Log2_64(kMaxTileElements) + 1 && isModest(loop.getLowerBound())) ||
         (stepBits <= kModestBits && isModest(loop.getUpperBound()));
}

} // namespace mlir::tile
