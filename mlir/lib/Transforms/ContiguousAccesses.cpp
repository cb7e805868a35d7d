// Rewrites accesses so that neighbours along a tile's last axis are neighbours in memory.

#include "mlir/lib/Analysis/Polynomial.h"
#include "mlir/lib/Transforms/RecoverWindows.h"
#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Analysis/IndexAnalysis.h"

namespace mlir::tile {
namespace {

/// Transposes a matrix by computing it from transposed rows and columns, so that the analyses can
/// still see how it is made.
class Transposer {
public:
  Value operator()(Value matrix, unsigned depth = 16) {
    if (Value known = made.lookup(matrix))
      return known;
    Emitter b(matrix.getLoc(), matrix.getContext());
    b.setInsertionPointAfterValue(matrix);
    ArrayRef<int64_t> shape = shapeOf(matrix);
    RankedTensorType type = tileType(matrix).clone({shape[1], shape[0]});
    Operation* op = matrix.getDefiningOp();
    if (shape[0] == 1 || shape[1] == 1)
      return made[matrix] = b.createOrFold<ReshapeOp>(type, matrix);
    if (depth == 0 || (!isElementwise(op) && !isa_and_present<BroadcastOp, SplatOp>(op)))
      return made[matrix] = b.createOrFold<TransposeOp>(matrix, ArrayRef<int64_t>{1, 0});
    Operation* copy = b.clone(*op);
    for (OpOperand& use : copy->getOpOperands())
      if (isTile(use.get()))
        use.set((*this)(use.get(), depth - 1));
    copy->getResult(0).setType(type);
    return made[matrix] = copy->getResult(0);
  }

private:
  DenseMap<Value, Value> made;
};

/// How far the base of `second` is past that of `first`, if they are alike in all else.
std::optional<int64_t> distance(Algebra& algebra, WindowOpInterface first, Operation* other) {
  auto second = dyn_cast<WindowOpInterface>(other);
  if (!second || first->getName() != second->getName() ||
      first.getTileType() != second.getTileType() ||
      !llvm::all_of_zip(first->getOperands().drop_front(), second->getOperands().drop_front(),
                        [](Value x, Value y) { return x == y || isTile(x); }))
    return std::nullopt;
  auto [root, offset] = algebra.ofPointer(first.getBase());
  auto [otherRoot, otherOffset] = algebra.ofPointer(second.getBase());
  return root == otherRoot ? (otherOffset - offset).constant() : std::nullopt;
}

/// Whether an access of `window` cannot move past `op`.
bool conflicts(WindowOpInterface window, Operation* op) {
  auto check = [&](Operation* inner) {
    bool meets = (writesGlobal(inner) || writesGlobal(window)) && mayReach(inner, window.getBase());
    return meets || isOpaque(inner) || isa<AtomicOp>(inner) ? WalkResult::interrupt()
                                                            : WalkResult::advance();
  };
  return op->walk(check).wasInterrupted();
}

void merge(WindowOpInterface first, WindowOpInterface second, bool isFirstOdd) {
  bool loads = isa<LoadOp>(first);
  Emitter b(loads ? first : second);
  Value base = first.getBase();
  base = b.createOrFold<AdvanceOp>(base.getType(), base, b.i64(isFirstOdd ? -1 : 0));
  Values index = first.getIndex(), sizes = first.getShape(), strides = first.getStrides();
  index.back() = b.mul(index.back(), 2);
  sizes.back() = b.mul(b.clamp(sizes.back(), 0, int64_t{1} << 61), 2);
  strides.back() = b.i64(1);
  RankedTensorType half = first.getTileType();
  SmallVector<int64_t> shape(half.getShape()), columns = shape, pairs = shape;
  shape.back() *= 2;
  columns.push_back(1);
  pairs.push_back(2);
  std::array<Operation*, 2> parts = {first, second};
  if (isFirstOdd)
    std::swap(parts[0], parts[1]);

  Operation* merged = nullptr;
  if (loads) {
    merged = LoadOp::create(b, half.clone(shape), base, index, sizes, strides,
                            cast<LoadOp>(parts[0]).getFill());
    Value both = ReshapeOp::create(b, half.clone(pairs), merged->getResult(0));
    for (auto [side, part] : llvm::enumerate(parts))
      part->replaceAllUsesWith(
          ReshapeOp::create(b, half, SliceOp::create(b, both, half.getRank(), side, 1)));
  } else {
    Values sides = llvm::map_to_vector<4>(parts, [&](Operation* part) -> Value {
      return ReshapeOp::create(b, half.clone(columns), cast<StoreOp>(part).getValue());
    });
    Value both = ConcatOp::create(b, sides[0], sides[1], half.getRank());
    merged = StoreOp::create(b, base, index, sizes, strides,
                             ReshapeOp::create(b, half.clone(shape), both));
  }
  merged->setDiscardableAttrs(first->getDiscardableAttrDictionary());
  first->erase();
  second->erase();
}

} // namespace

void gatherInMemoryOrder(func::FuncOp kernel) {
  constexpr unsigned kRun = 4;
  SmallVector<Operation*> candidates;
  kernel.walk([&](Operation* op) {
    Value offsets = isa<GatherOp, ScatterOp>(op) ? op->getOperand(1) : Value();
    if (offsets && isTile(offsets) && shapeOf(offsets).size() == 2 &&
        *llvm::min_element(shapeOf(offsets)) >= kRun)
      candidates.push_back(op);
  });
  for (Operation* op : candidates) {
    Transposer transposed;
    Value offsets = transposed(op->getOperand(1));
    IndexAnalysis indices(kernel);
    if (indices.adjacency(offsets, kRun) <= indices.adjacency(op->getOperand(1), kRun))
      continue;
    // A scatter's value is left as it is computed.
    Emitter b(op);
    Value value = op->getOperand(3);
    value = isa<GatherOp>(op) ? transposed(value)
                              : TransposeOp::create(b, value, ArrayRef<int64_t>{1, 0});
    Operation* copy = b.clone(*op);
    copy->setOperands({op->getOperand(0), offsets, transposed(op->getOperand(2)), value});
    for (Value result : copy->getResults()) {
      result.setType(value.getType());
      op->replaceAllUsesWith(TransposeOp::create(b, result, ArrayRef<int64_t>{1, 0}));
    }
    op->erase();
  }
}

void pairWindows(func::FuncOp kernel) {
  Algebra algebra;
  SetVector<Operation*> windows;
  std::optional<IndexAnalysis> indices;
  // With an odd step between rows, the two stores could meet, and their order would matter.
  auto keepsParity = [&](WindowOpInterface window) {
    if (!indices)
      indices.emplace(kernel);
    return llvm::all_of_zip(
        window.getStrides(), window.getTileType().getShape(),
        [&](Value stride, int64_t size) { return size == 1 || indices->isMultiple(stride, 2); });
  };
  kernel.walk([&](WindowOpInterface window) {
    if (isa<LoadOp, StoreOp>(window) && getConstantIntValue(window.getStrides().back()) == 2 &&
        isModest(window.getIndex().back()) &&
        2 * window.getTileType().getNumElements() <= kMaxTileElements &&
        window.getTileType().getShape().back() > 1 && (isa<LoadOp>(window) || keepsParity(window)))
      windows.insert(window);
  });
  DenseSet<Operation*> merged;
  for (Operation* op : windows) {
    if (merged.contains(op))
      continue;
    auto first = cast<WindowOpInterface>(op);
    for (Operation* later = op->getNextNode(); later; later = later->getNextNode()) {
      int64_t apart = distance(algebra, first, later).value_or(0);
      if (apart == 1 || apart == -1) {
        merged.insert(later);
        merge(first, cast<WindowOpInterface>(later), apart < 0);
        break;
      }
      if (conflicts(first, later))
        break;
    }
  }
}

} // namespace mlir::tile
