// The CPU's accesses to a kernel's arguments: windows, gathers and scatters.

#include "mlir/lib/Cpu/ListedRows.h"
#include "mlir/lib/Cpu/VectorLowering.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

/// In a wider tile, most vectors are wholly inside or outside their array.
constexpr int64_t kMaxMaskedWidth = 128;
/// So few are quicker to move one by one than by a call.
constexpr unsigned kFewLanes = 4;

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

/// Of a power of two of equal vectors.
Value joined(Emitter& b, ArrayRef<Value> parts) {
  if (parts.size() == 1)
    return parts.front();
  size_t half = parts.size() / 2;
  Value low = joined(b, parts.take_front(half)), high = joined(b, parts.drop_front(half));
  return b.shuffle(low, high, llvm::to_vector(llvm::seq<int32_t>(2 * widthOf(low))));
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
  Value touches(Emitter& b) const { return b.bitAnd(rowInside, b.less(first, high)); }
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

  /// Calls `visit` with the address, the mask and the part of `vector` for each register. LLVM 22
  /// can lose the constant lanes of a mask that it has to split itself, and then loads them.
  void maskRegisters(VectorLowering& lowering, Value vector,
                     function_ref<void(Value, Value, Value)> visit) const {
    Emitter& b = lowering.b;
    int32_t width = widthOf(vector), lanes = lowering.target.vectorWidth();
    lanes = std::min(width, elementBytes(vector.getType()) > 4 ? lanes / 2 : lanes);
    for (int32_t offset = 0; offset < width; offset += lanes) {
      auto part = [&](Value whole) {
        return lanes == width
                   ? whole
                   : b.shuffle(whole, whole, llvm::to_vector(llvm::seq(offset, offset + lanes)));
      };
      WindowAccess piece = *this;
      piece.first = b.add(first, offset);
      visit(isContiguous() ? b.advance(address, getElementTypeOrSelf(vector), b.i64(offset))
                           : part(address),
            piece.mask(lowering, lanes), part(vector));
    }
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

VectorLowering::WindowAccess VectorLowering::findBounds(WindowOpInterface op, const Position& at,
                                                        const Detour* detour) {
  ArrayRef<int64_t> shape = op.getTileType().getShape();
  Type element = lowerType(op.getTileType().getElementType());
  unsigned inner = innerAxis(shape);
  WindowAccess access{detour ? offsetBy(detour->address, element, at.index[inner], b.i64(1))
                             : addressIn(op, at),
                      b.boolean(true)};
  for (unsigned axis = 0; axis < shape.size(); ++axis) {
    Value start = scalar(op.getIndex()[axis]);
    if (detour && axis != inner)
      continue;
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
    Value high =
        detour ? detour->high : count({{op.getIndex()[axis], op.getShape()[axis]}}, shape[axis]);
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
  access.masksAlways = target.hasFreeMasks() && access.mayBePartial(at.width) &&
                       shape[inner] <= kMaxMaskedWidth && !listEntryOf(op);
  return access;
}

Values VectorLowering::locate(WindowOpInterface op, const Position& at, WindowVisitor visit,
                              const Detour* detour) {
  WindowAccess access = findBounds(op, at, detour);
  Type element = lowerType(op.getTileType().getElementType());
  Value stride = op.getStrides()[innerAxis(op.getTileType().getShape())];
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

/// Without the instruction, LLVM masks with a branch for each lane. And on AMD's processors that
/// have it only for AVX, a masked store of each register takes longer than this call.
void VectorLowering::copyInside(const WindowAccess& access, Value spare, VectorType type,
                                bool isStore) {
  int64_t width = type.getNumElements(), bytes = elementBytes(type);
  Value first = b.clamp(b.sub(access.low, access.first), 0, width);
  Value end = b.max(b.min(b.sub(access.high, access.first), b.i64(width)), first);
  Value to = b.advance(access.address, type.getElementType(), first);
  Value from = b.advance(spare, type.getElementType(), first);
  if (!isStore)
    std::swap(to, from);
  LLVM::MemcpyOp::create(b, to, from, b.mul(b.sub(end, first), bytes), /*isVolatile=*/false);
}

Value VectorLowering::loadWindow(LoadOp op, const Position& at) {
  Value fill = b.splat(scalar(op.getFill()), at.width);
  return locate(op, at, [&](const WindowAccess& access) {
    auto masked = [&] {
      Values parts;
      access.maskRegisters(*this, fill, [&](Value address, Value mask, Value others) {
        parts.push_back(loadMasked(b, address, mask, others));
      });
      return Values{joined(b, parts)};
    };
    auto partial = [&] {
      if (at.width <= kFewLanes || target.hasMasksFor(elementBytes(op.getType())))
        return masked();
      Value spare = allocate(op.getType().clone({at.width}));
      b.store(fill, spare, 1);
      copyInside(access, spare, cast<VectorType>(fill.getType()), /*isStore=*/false);
      return Values{b.load(fill.getType(), spare, 1)};
    };
    // A dot's operands are read in long unrolled runs, whose branches take LLVM far longer to
    // compile than their masks take to run.
    if (!access.isContiguous() || (target.hasFreeMasks() && precedesDot(op)))
      return masked();
    auto usual = [&] {
      prefetchAtAccess(op, access.address, at.width);
      if (!access.masksAlways)
        return Values{b.load(fill.getType(), access.address, elementBytes(op.getType()))};
      return Values{loadMasked(b, access.address, access.columnMask(*this, at.width), fill)};
    };
    auto outside = [&] { return Values{fill}; };
    // Even a load with an empty mask looks up its page.
    auto atEdge = [&] { return b.branch(access.touches(b), partial, outside); };
    return b.branch(access.isUsual(b), usual,
                    [&] { return access.mayBePartial(at.width) ? atEdge() : outside(); });
  })[0];
}

void VectorLowering::storeWindow(StoreOp op, const Position& at, const Detour* detour) {
  Value value = evaluateWide(op.getValue(), at);
  locate(
      op, at,
      [&](const WindowAccess& access) {
        auto masked = [&] {
          access.maskRegisters(*this, value, [&](Value address, Value mask, Value part) {
            storeMasked(b, address, mask, part);
          });
        };
        if (!access.isContiguous()) {
          masked();
          return Values();
        }
        Value isUsual = access.isUsual(b);
        b.when(isUsual, [&] {
          prefetchAtAccess(op, access.address, at.width);
          if (access.masksAlways)
            return storeMasked(b, access.address, access.columnMask(*this, at.width), value);
          b.store(value, access.address, elementBytes(op.getTileType()));
        });
        auto partial = [&] {
          if (at.width <= kFewLanes || target.hasFreeMasks())
            return masked();
          Value spare = allocate(op.getTileType().clone({at.width}));
          b.store(value, spare, 1);
          copyInside(access, spare, cast<VectorType>(value.getType()), /*isStore=*/true);
        };
        if (access.mayBePartial(at.width))
          b.when(b.isZero(isUsual), [&] { b.when(access.touches(b), partial); });
        return Values();
      },
      detour);
}

void VectorLowering::lowerStore(StoreOp op) {
  Value tile = op.getValue();
  ArrayRef<int64_t> shape = shapeOf(tile);
  unsigned inner = innerAxis(shape);
  bool takesPairs = interleavingOf(tile) && !fusion.isStored(tile);
  unsigned width = takesPairs ? 2 * widthFor(shape.back() / 2) : sweepWidth(tile);
  int64_t step = takesPairs ? width : groupLength(shape);
  Extent extent = ExtentAnalysis::inside(op);
  Value columns = count(extent[inner], shape[inner]);
  auto writeRow = [&](const Position& start, const Detour* detour) {
    auto writeGroup = [&](Value column) {
      for (int64_t offset = 0; offset < step; offset += width)
        storeWindow(op, start.with(inner, b.add(column, offset)), detour);
    };
    if (step == shape[inner])
      return writeGroup(b.i64(0));
    b.loop(b.i64(0), columns, step, writeGroup);
  };
  SmallVector<int64_t> steps(shape.size(), 1);
  steps[inner] = shape[inner];
  forEachBlock(shape, extent, steps, [&](const Values& index) {
    Position start{index, width};
    if (!isStreamed(op))
      return writeRow(start, nullptr);
    // One loop serves both kinds of launch. A stream has room for whole vectors.
    WindowAccess row = findBounds(op, start, nullptr);
    Type element = lowerType(getElementTypeOrSelf(tile));
    b.when(b.bitAnd(row.rowInside, b.less(row.low, row.high)), [&] {
      streamRow(op, b.advance(row.address, element, row.low),
                b.mul(b.sub(row.high, row.low), elementBytes(element)),
                [&](Value isStreamed, Value address) {
                  Detour detour{b.advance(address, element, b.sub(b.i64(0), row.low)),
                                b.select(isStreamed, b.i64(shape[inner]), row.high)};
                  writeRow(start, &detour);
                });
    });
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
  if (adjacency == Certain && (at.width == 1 || target.hasFreeMasks()))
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
