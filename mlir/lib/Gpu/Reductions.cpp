// Reductions and scans on a GPU. Each bit of the axis belongs to a slot, a lane or a warp, and is
// crossed within the thread, by a shuffle, or through shared memory. Threads that hold copies have
// a basis of 0, which is on no axis, so every element is counted once.

#include "mlir/lib/Gpu/SharedAccess.h"
#include "mlir/lib/Gpu/ThreadLowering.h"

#include <numeric>

namespace mlir::tile {
namespace {

Values shuffleEach(Emitter& b, const Values& values, unsigned distance) {
  return llvm::map_to_vector<4>(values, [&](Value v) { return shuffleAcross(b, v, distance); });
}

Values selectEach(Emitter& b, Value condition, const Values& then, const Values& otherwise) {
  Values results;
  for (auto [first, second] : llvm::zip(then, otherwise))
    results.push_back(b.select(condition, first, second));
  return results;
}

/// The bits of a thread's number whose basis is 0.
unsigned zeroMask(const Bases& threads) {
  return LinearLayout{{}, threads}.copyMask();
}

} // namespace

/// The cells through which warps exchange one scalar of each source.
class ThreadLowering::Scratch {
public:
  template <class Op>
  Scratch(ThreadLowering& lowering, Op op)
      : b(lowering.b), cells(ScratchCells::of(op, op.getAxis())),
        base(op.getScratch() ? lowering.scalar(op.getScratch()) : Value()),
        types(llvm::map_to_vector(op.getResults(),
                                  [](Value v) { return getElementTypeOrSelf(v); })) {}

  void write(Value cell, unsigned offset, const Values& values) {
    for (auto [source, value] : llvm::enumerate(values))
      b.store(value, address(source, cell, offset), cells.bytes);
  }

  Values read(Value cell, unsigned offset) {
    Values values;
    for (auto [source, type] : llvm::enumerate(types))
      values.push_back(b.load(type, address(source, cell, offset), cells.bytes));
    return values;
  }

private:
  Value address(unsigned source, Value cell, unsigned offset) {
    Type type = b.getIntegerType(8 * cells.bytes);
    return b.advance(b.advance(base, type, cell), type, b.i32(source * cells.count + offset));
  }

  Emitter& b;
  ScratchCells cells;
  Value base;
  SmallVector<Type> types;
};

SmallVector<Values> ThreadLowering::elementsBySlot(ValueRange sources) const {
  SmallVector<Values> elements(layoutFor(sources.front()).numSlots());
  for (Value source : sources)
    for (auto [element, value] : llvm::zip(elements, slotsOf(source)))
      element.push_back(value);
  return elements;
}

void ThreadLowering::defineBySlot(ValueRange results, ArrayRef<Values> elements) {
  for (auto [i, result] : llvm::enumerate(results))
    define(result, llvm::map_to_vector<4>(elements, [&](const Values& all) { return all[i]; }));
}

/// Both lanes must get the same bits, since a result may go on to decide a branch.
Values ThreadLowering::combineAcrossLanes(Region& combiner, const Values& own, unsigned distance) {
  Values other = shuffleEach(b, own, distance);
  Block& body = combiner.front();
  Operation& first = body.front();
  bool isSymmetric = first.hasTrait<OpTrait::IsCommutative>() &&
                     first.getNextNode() == &body.back() &&
                     llvm::equal(first.getOperands(), body.getArguments()) &&
                     llvm::equal(first.getResults(), body.back().getOperands());
  // Unlike arith's, this addition never fuses with the product that only this lane made.
  if (isSymmetric && isa<arith::AddFOp>(first))
    return {LLVM::FAddOp::create(b, own.front(), other.front())};
  if (isSymmetric)
    return combine(combiner, own, other);
  Value isLower = isFirstThread(distance);
  Values lower = selectEach(b, isLower, own, other);
  return combine(combiner, lower, selectEach(b, isLower, other, own));
}

void ThreadLowering::lowerReduce(ReduceOp op) {
  Region& combiner = op.getCombiner();
  LinearLayout from = layoutFor(op.getSources().front());
  LinearLayout to = layoutFor(op.getResult(0));
  unsigned folded = axisMask(shapeOf(op.getSources().front()), op.getAxis());

  SmallVector<Values> partials(to.numSlots()), blocks(to.numSlots());
  SmallVector<int64_t> taken(to.numSlots());
  int64_t each = from.numSlots() / to.numSlots();
  int64_t longest = roundsAsItFolds(op) ? std::min(each, kLongestFold) : each;
  auto foldInto = [&](Values& partial, const Values& next) {
    partial = partial.empty() ? next : combine(combiner, partial, next);
  };
  for (auto [slot, element] : llvm::enumerate(elementsBySlot(op.getSources()))) {
    unsigned line = to.slotOf(extractBits(from.indexAt(slot), ~folded));
    foldInto(blocks[line], element);
    if (++taken[line] % longest == 0)
      foldInto(partials[line], std::exchange(blocks[line], {}));
  }
  for (auto [bit, basis] : llvm::enumerate(from.lanes))
    if (basis & folded)
      for (Values& partial : partials)
        partial = combineAcrossLanes(combiner, partial, 1U << bit);

  // Each warp that shares a result writes a cell, and every thread then folds those alike. The
  // lanes of a warp take adjacent cells, so they meet no bank conflict. If all that they read fits
  // in the banks, each result's cells are adjacent instead, and take one load.
  unsigned shares =
      1U << llvm::count_if(from.warps, [&](unsigned basis) { return basis & folded; });
  if (shares > 1) {
    Scratch scratch(*this, op);
    unsigned inLanes = std::reduce(to.lanes.begin(), to.lanes.end(), 0U, std::bit_or());
    unsigned stride = 1U << llvm::popcount(inLanes);
    unsigned apart = stride * shares <= kWarpSize ? 1 : stride;
    LinearLayout cells = to.map([&](unsigned index) {
      return extractBits(index, inLanes) * (apart == 1 ? shares : 1) +
             extractBits(index, ~inLanes) * stride * shares;
    });
    Bases readers = cells.threads(), writers = readers;
    unsigned share = apart;
    for (auto [bit, basis] : llvm::enumerate(from.warps))
      if (basis & folded)
        writers[kLaneBits + bit] = std::exchange(share, 2 * share);
    b.when(isFirstThread(zeroMask(writers)), [&] {
      Value cell = emitLinearMap(b, writers, thread);
      for (auto [slot, partial] : llvm::enumerate(partials))
        scratch.write(cell, cells.indexAt(slot), partial);
    });
    synchronize();
    Value cell = emitLinearMap(b, readers, thread);
    for (auto [slot, partial] : llvm::enumerate(partials)) {
      partial = scratch.read(cell, cells.indexAt(slot));
      for (unsigned next = 1; next < shares; ++next)
        partial =
            combine(combiner, partial, scratch.read(cell, cells.indexAt(slot) + next * apart));
    }
  }
  defineBySlot(op.getResults(), partials);
}

/// Each bit of the axis, lowest first, joins pairs of blocks: the upper block's prefixes take in
/// the lower block's total. A block's total is kept only in its first slot.
void ThreadLowering::lowerScan(ScanOp op) {
  Region& combiner = op.getCombiner();
  Value source = op.getSources().front();
  LinearLayout layout = layoutFor(source);
  Bases threads = layout.threads();
  // In reverse, the slots of each bit change places, and so do its threads' roles.
  unsigned flipped = op.getReverse() ? layout.slotOf(axisMask(shapeOf(source), op.getAxis())) : 0;
  auto mirror = [&](ArrayRef<Values> elements) {
    return llvm::map_to_vector(llvm::seq(layout.numSlots()),
                               [&](unsigned slot) { return elements[slot ^ flipped]; });
  };
  SmallVector<Values> prefixes = mirror(elementsBySlot(op.getSources()));
  SmallVector<Values> totals = prefixes;
  Scratch scratch(*this, op);
  unsigned usedCells = 0;
  unsigned joined = 0;

  for (unsigned bit : bitsOf(axisMask(shapeOf(source), op.getAxis()))) {
    auto blockOf = [&](unsigned slot) { return layout.slotOf(layout.indexAt(slot) & ~joined); };
    auto blocks = llvm::filter_to_vector(llvm::seq(layout.numSlots()),
                                         [&](unsigned slot) { return blockOf(slot) == slot; });
    if (unsigned upper = layout.slotOf(bit)) {
      for (auto [slot, prefix] : llvm::enumerate(prefixes))
        if (slot & upper)
          prefix = combine(combiner, totals[blockOf(slot) ^ upper], prefix);
      for (unsigned block : blocks)
        if (!(block & upper))
          totals[block] = combine(combiner, totals[block], totals[block | upper]);
      joined |= bit;
      continue;
    }

    unsigned distance = 1U << (llvm::find(threads, bit) - threads.begin());
    SmallVector<Values> others(totals.size());
    if (distance < kWarpSize) {
      for (unsigned block : blocks)
        others[block] = shuffleEach(b, totals[block], distance);
    } else {
      Bases cells = layout.slice(~joined).threads();
      auto cellOf = [&](unsigned block) {
        return usedCells + extractBits(layout.indexAt(block), ~joined);
      };
      b.when(isFirstThread(zeroMask(cells)), [&] {
        Value own = emitLinearMap(b, cells, thread);
        for (unsigned block : blocks)
          scratch.write(own, cellOf(block), totals[block]);
      });
      synchronize();
      Value partner = emitLinearMap(b, cells, b.bitXor(thread, b.i32(distance)));
      for (unsigned block : blocks)
        others[block] = scratch.read(partner, cellOf(block));
      usedCells += tileType(source).getNumElements() >> llvm::popcount(joined);
    }
    Value isLower = op.getReverse() ? b.isZero(isFirstThread(distance)) : isFirstThread(distance);
    for (auto [slot, prefix] : llvm::enumerate(prefixes))
      prefix = selectEach(b, isLower, prefix, combine(combiner, others[blockOf(slot)], prefix));
    for (unsigned block : blocks) {
      Values lower = selectEach(b, isLower, totals[block], others[block]);
      totals[block] =
          combine(combiner, lower, selectEach(b, isLower, others[block], totals[block]));
    }
    joined |= bit;
  }
  defineBySlot(op.getResults(), mirror(prefixes));
}

} // namespace mlir::tile
