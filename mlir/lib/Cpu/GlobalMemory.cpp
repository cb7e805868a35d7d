// The CPU's accesses to a kernel's arguments: windows, gathers and scatters.

#include "mlir/lib/Cpu/ListedRows.h"
#include "mlir/lib/Cpu/VectorLowering.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

/// In a wider tile, most vectors are wholly inside or outside their array.
constexpr int64_t kMaxMaskedWidth = 128;

/// `address` is where the first element is, or a vector of where each one is.
Value loadMasked(Emitter& b, Value address, Value mask, Value fill) {
  Value others = b.toStored(fill);
  Type type = others.getType();
  Value loaded;
  if (isa<VectorType>(address.getType()))
    loaded = LLVM::masked_gather::create(b, type, address, mask, others, elementBytes(type));
  else
    loaded = LLVM::MaskedLoadOp::create(b, type, address, mask, others, elementBytes(type), false);
  return b.fromStored(loaded, getElementTypeOrSelf(fill));
}

void storeMasked(Emitter& b, Value address, Value mask, Value value) {
  value = b.toStored(value);
  if (isa<VectorType>(address.getType()))
    LLVM::masked_scatter::create(b, value, address, mask, elementBytes(value.getType()));
  else
    LLVM::MaskedStoreOp::create(b, value, address, mask, elementBytes(value.getType()));
}

} // namespace

/// One vector of a window. Most lie wholly inside the array, and need no mask.
struct VectorLowering::WindowAccess {
  Value address;
  Value rowInside;     ///< On every axis but the inner one.
  Value columnsInside; ///< All of them.
  Value first, low, high;
  /// Whether a mask is cheaper than a test of the columns. With AVX-512 it is free to apply.
  bool masksAlways = false;

  bool isContiguous() const { return !isa<VectorType>(address.getType()); }
  Value isUsual(Emitter& b) const {
    return b.likely(masksAlways ? rowInside : b.bitAnd(rowInside, columnsInside));
  }
  /// Whether some elements may be inside though the access is not the usual one.
  bool mayBePartial(unsigned width) const {
    return width > 1 && !masksAlways && !matchPattern(columnsInside, m_One());
  }

  Value columnMask(VectorLowering& lowering, unsigned width, Value end = {}) const {
    Emitter& b = lowering.b;
    auto lanes = [&](Value bound) { return b.splat(b.resize(bound, b.getI32Type()), width); };
    Value columns = lowering.countFrom(b.resize(first, b.getI32Type()), width);
    Value mask = b.less(columns, lanes(end ? end : high));
    return matchPattern(low, m_Zero()) ? mask : b.bitAnd(mask, b.atLeast(columns, lanes(low)));
  }
  Value mask(VectorLowering& lowering, unsigned width) const {
    return columnMask(lowering, width, lowering.b.select(rowInside, high, lowering.b.i64(0)));
  }
};

Value VectorLowering::addressIn(WindowOpInterface op, const Position& at) {
  Type element = lowerType(op.getTileType().getElementType());
  Value corner = scalar(op.getBase());
  Values strides;
  for (auto [start, stride] : llvm::zip(op.getIndex(), op.getStrides())) {
    strides.push_back(scalar(stride));
    corner = b.advance(corner, element, b.mul(scalar(start), strides.back()));
  }
  return offsetBy(corner, element, at.index, strides);
}

Values VectorLowering::locate(WindowOpInterface op, const Position& at, WindowVisitor visit) {
  ArrayRef<int64_t> shape = op.getTileType().getShape();
  Type element = lowerType(op.getTileType().getElementType());
  unsigned inner = innerAxis(shape);
  WindowAccess access{addressIn(op, at), b.boolean(true)};
  for (unsigned axis = 0; axis < shape.size(); ++axis) {
    Value start = scalar(op.getIndex()[axis]);
    if (shape[axis] == 1 && axis != inner) {
      // One comparison tests both ends, since a negative start is a large unsigned one.
      Value end = b.max(scalar(op.getShape()[axis]), b.i64(0));
      access.rowInside =
          b.bitAnd(access.rowInside, b.compare(arith::CmpIPredicate::ult, start, end));
      continue;
    }
    // A sum that stays within a loop has not overflowed.
    Value least = op.getIndex()[axis];
    if (auto sum = least.getDefiningOp<arith::AddIOp>();
        sum && staysWithinLoop({least, op.getShape()[axis]}, shape[axis]))
      least = sum.getLhs();
    Value low = isNonNegative(least) ? b.i64(0) : b.clamp(b.sub(b.i64(0), start), 0, shape[axis]);
    Value high = count({{op.getIndex()[axis], op.getShape()[axis]}}, shape[axis]);
    Value inside = b.boolean(true);
    if (!matchPattern(low, m_Zero()))
      inside = b.atLeast(at.index[axis], low);
    if (getConstantIntValue(high) != shape[axis])
      inside =
          b.bitAnd(inside, b.atLeast(high, b.add(at.index[axis], axis == inner ? at.width : 1)));
    if (axis == inner)
      access = {access.address, access.rowInside, inside, at.index[axis], low, high};
    else
      access.rowInside = b.bitAnd(access.rowInside, inside);
  }
  // A masked load waits for its line even if no lane is wanted, and what follows a listed row has
  // not been prefetched.
  access.masksAlways = target.has("avx512bw") && access.mayBePartial(at.width) &&
                       shape[inner] <= kMaxMaskedWidth && !listEntryOf(op);
  Value stride = op.getStrides()[inner];
  if (at.width == 1 || matchPattern(stride, m_One()))
    return visit(access);
  auto strided = [&] {
    Value steps = b.mul(countFrom(b.i64(0), at.width), b.splat(scalar(stride), at.width));
    access.address = b.advance(access.address, element, steps);
    return visit(access);
  };
  // A view's stride of 1 is a constant, but one that was passed as a number is not.
  if (!op->hasAttr(kRecoveredAttr) || matchPattern(stride, m_Constant()))
    return strided();
  Value isUnit = b.compare(arith::CmpIPredicate::eq, scalar(stride), b.i64(1));
  return b.branch(b.likely(isUnit), [&] { return visit(access); }, strided);
}

Value VectorLowering::loadWindow(LoadOp op, const Position& at) {
  Value fill = b.splat(scalar(op.getFill()), at.width);
  return locate(op, at, [&](const WindowAccess& access) {
    auto masked = [&] {
      return Values{loadMasked(b, access.address, access.mask(*this, at.width), fill)};
    };
    // A dot's operands are read in long unrolled runs, whose branches take LLVM far longer to
    // compile than their masks take to run.
    if (!access.isContiguous() || (target.has("avx512bw") && precedesDot(op)))
      return masked();
    auto usual = [&] {
      prefetchAtAccess(op, access.address);
      if (!access.masksAlways)
        return Values{b.load(fill.getType(), access.address, elementBytes(op.getType()))};
      return Values{loadMasked(b, access.address, access.columnMask(*this, at.width), fill)};
    };
    auto outside = [&] { return Values{fill}; };
    // Even a load with an empty mask looks up its page.
    auto atEdge = [&] {
      Value touches = b.bitAnd(access.rowInside, b.less(access.first, access.high));
      return b.branch(touches, masked, outside);
    };
    return b.branch(access.isUsual(b), usual,
                    [&] { return access.mayBePartial(at.width) ? atEdge() : outside(); });
  })[0];
}

void VectorLowering::storeWindow(StoreOp op, const Position& at) {
  Value value = evaluateWide(op.getValue(), at);
  locate(op, at, [&](const WindowAccess& access) {
    auto masked = [&] { storeMasked(b, access.address, access.mask(*this, at.width), value); };
    if (!access.isContiguous()) {
      masked();
      return Values();
    }
    Value isUsual = access.isUsual(b);
    b.when(isUsual, [&] {
      prefetchAtAccess(op, access.address);
      if (access.masksAlways)
        return storeMasked(b, access.address, access.columnMask(*this, at.width), value);
      b.store(value, access.address, elementBytes(op.getTileType()));
    });
    if (access.mayBePartial(at.width))
      b.when(b.isZero(isUsual), masked);
    return Values();
  });
}

template <class Op>
Values VectorLowering::accessIndexed(Op op, const Position& at,
                                     function_ref<Values(Value, Value)> access) {
  using enum IndexAnalysis::Adjacency;
  Type element = lowerType(getElementTypeOrSelf(op.getValue()));
  auto addressOf = [&](Value offsets) { return b.advance(scalar(op.getBase()), element, offsets); };
  IndexAnalysis::Adjacency adjacency = indices.adjacency(op.getOffsets(), at.width);
  Value offsets = evaluate(op.getOffsets(), {at.index, adjacency == Certain ? 1 : at.width});
  Value mask = evaluate(op.getMask(), at), first = b.element(offsets, 0);
  auto scattered = [&] {
    return access(addressOf(b.splat(offsets, at.width)), b.splat(mask, at.width));
  };
  auto whole = [&] { return access(addressOf(first), Value()); };
  auto masked = [&] { return access(addressOf(first), b.splat(mask, at.width)); };
  if (adjacency == Unlikely)
    return scattered();
  if (adjacency == Certain && (at.width == 1 || target.has("avx512bw")))
    return masked();
  if (adjacency == Certain)
    return b.branch(b.likely(b.allLanes(mask)), whole, masked);
  Value inOrder =
      b.compare(arith::CmpIPredicate::eq, b.splat(offsets, at.width), countFrom(first, at.width));
  return b.branch(b.likely(b.bitAnd(b.allLanes(mask), b.allLanes(inOrder))), whole, scattered);
}

Value VectorLowering::gather(GatherOp op, const Position& at) {
  Value fill = evaluateWide(op.getValue(), at);
  return accessIndexed(op, at, [&](Value address, Value mask) {
    return Values{mask ? loadMasked(b, address, mask, fill)
                       : b.load(fill.getType(), address, elementBytes(fill.getType()))};
  })[0];
}

void VectorLowering::scatter(ScatterOp op, const Position& at) {
  Value value = evaluateWide(op.getValue(), at);
  accessIndexed(op, at, [&](Value address, Value mask) {
    if (mask)
      storeMasked(b, address, mask, value);
    else
      b.store(value, address, elementBytes(value.getType()));
    return Values();
  });
}

} // namespace mlir::tile
