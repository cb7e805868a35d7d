// Slices, concatenations, flips, sorts, gathers and histograms within a tile, on a GPU.

#include "mlir/lib/Gpu/SharedMemory.h"
#include "mlir/lib/Lowering/Atomics.h"

namespace mlir::tile {

/// Gives each slot the element whose index differs from its own by a mask. That is in another slot,
/// another lane, or another warp, which passes it through a cell of the scratch.
class ThreadLowering::Exchange {
public:
  Exchange(ThreadLowering& lowering, Value tile, Value scratch)
      : layout(lowering.layoutFor(tile)), lowering(lowering),
        cells(scratch ? lowering.scalar(scratch) : Value()) {}

  /// The bits of a thread's number that move those of an index in `mask`.
  unsigned threadsOf(unsigned mask) const {
    unsigned distance = 0;
    for (auto [bit, basis] : llvm::enumerate(layout.threads()))
      if (basis & mask)
        distance |= 1U << bit;
    return distance;
  }

  Values operator()(Values slots, unsigned mask) {
    unsigned distance = threadsOf(mask);
    if (distance >= kWarpSize)
      crossWarps(slots, distance);
    else if (distance > 0)
      for (Value& slot : slots)
        slot = shuffleAcross(lowering.b, slot, distance);
    return llvm::map_to_vector<4>(llvm::seq(layout.numSlots()),
                                  [&](unsigned slot) { return slots[slot ^ layout.slotOf(mask)]; });
  }

  const LinearLayout layout;

private:
  void crossWarps(Values& slots, unsigned distance) {
    Emitter& b = lowering.b;
    Type type = slots.front().getType();
    auto cell = [&](Value thread, size_t slot) {
      return b.advance(b.advance(cells, type, thread), type,
                       b.i32(slot << layout.threads().size()));
    };
    if (std::exchange(isUsed, true))
      lowering.synchronize();
    for (auto [slot, value] : llvm::enumerate(slots))
      b.store(value, cell(lowering.thread, slot), elementBytes(type));
    lowering.synchronize();
    Value partner = b.bitXor(lowering.thread, b.i32(distance));
    for (auto [slot, value] : llvm::enumerate(slots))
      value = b.load(type, cell(partner, slot), elementBytes(type));
  }

  ThreadLowering& lowering;
  Value cells;
  bool isUsed = false;
};

void ThreadLowering::lowerSlice(SliceOp op) {
  LinearLayout from = layoutFor(op.getSource());
  Values source = slotsOf(op.getSource());
  unsigned parts = op.getPartMask(), first = depositBits(op.getPart(), parts);
  defineEach(
      op, [&](unsigned index) { return source[from.slotOf(first | depositBits(index, ~parts))]; });
}

void ThreadLowering::lowerConcat(ConcatOp op) {
  LinearLayout from = layoutFor(op.getFirst());
  std::array<Values, 2> parts = {slotsOf(op.getFirst()), slotsOf(op.getSecond())};
  unsigned side = op.getPartMask();
  defineEach(op, [&](unsigned index) {
    return parts.at((index & side) != 0)[from.slotOf(extractBits(index, ~side))];
  });
}

void ThreadLowering::lowerFlip(FlipOp op) {
  Exchange exchange(*this, op, op.getScratch());
  define(op, exchange(slotsOf(op.getSource()), axisMask(shapeOf(op), op.getAxis())));
}

void ThreadLowering::lowerSort(SortOp op) {
  Exchange exchange(*this, op, op.getScratch());
  Values keys = slotsOf(op.getSource());
  for (unsigned mask : op.getNetwork()) {
    Values others = exchange(keys, mask);
    unsigned top = llvm::bit_floor(mask), upperSlots = exchange.layout.slotOf(top);
    Value isLower = isFirstThread(exchange.threadsOf(top));
    for (auto [slot, key, other] : llvm::enumerate(keys, others)) {
      if (upperSlots)
        key = slot & upperSlots ? b.max(key, other) : b.min(key, other);
      else
        key = b.select(b.bitXor(isLower, b.less(key, other)), other, key);
    }
  }
  define(op, keys);
}

void ThreadLowering::lowerTake(TakeOp op) {
  storeToShared(op.getSource(), op.getScratch());
  synchronize();
  Type element = op.getType().getElementType();
  define(op, llvm::map_to_vector<4>(slotsOf(op.getIndices()), [&](Value index) {
           Value place = b.bitAnd(index, op.getSource().getType().getNumElements() - 1);
           return b.load(element, b.advance(scalar(op.getScratch()), element, place),
                         elementBytes(element));
         }));
}

void ThreadLowering::lowerHistogram(HistogramOp op) {
  defineEach(op, [&](unsigned) { return b.i32(0); });
  storeToShared(op, op.getScratch());
  synchronize();
  Value owner = isFirstThread(layoutFor(op.getSource()).copyMask());
  for (Value bin : slotsOf(op.getSource())) {
    Value isBin = b.compare(arith::CmpIPredicate::ult, bin, b.i32(op.getType().getNumElements()));
    b.when(b.bitAnd(owner, isBin), [&] {
      updateAtomically(b, AtomicKind::Add, b.advance(scalar(op.getScratch()), b.getI32Type(), bin),
                       b.i32(1), "block");
    });
  }
  synchronize();
  SharedReader counts(*this, op.getScratch(), nullptr, layoutFor(op));
  defineEach(op, [&](unsigned index) { return counts.element(index); });
}

} // namespace mlir::tile
