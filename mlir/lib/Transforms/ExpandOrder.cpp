// Writes tickets and ordered additions as the atomics, loads and stores that every target has:
//
//     while acquire(counter) != place: wait
//     window = (place == 0 ? 0 : window) + value
//     release(counter, place + 1)
//
// On a GPU this follows the choice of a producer, so its tiles already have layouts.

#include "mlir/lib/Gpu/StageAtomics.h"
#include "mlir/lib/Lowering/Emitter.h"
#include "serra/mlir/Passes.h"

namespace mlir::tile {
#define GEN_PASS_DEF_EXPANDORDER
#include "serra/mlir/Passes.h.inc"

namespace {

class Expander {
public:
  Expander(Operation* op, bool hasLayouts) : b(op), op(op), hasLayouts(hasLayouts) {}

  void expand(TicketOp ticket) {
    ticket.replaceAllUsesWith(oldValue(update(AtomicKind::Add, ticket.getCounter(), b.i32(1))));
    finish();
  }

  void expand(OrderedAddOp add) {
    Value place = add.getPlace();
    auto wait = scf::WhileOp::create(b, TypeRange(), ValueRange(), nullptr, nullptr);
    b.setInsertionPointToStart(wait.getBeforeBody());
    Value done = oldValue(update(AtomicKind::Load, add.getCounter(), b.i32(0)));
    scf::ConditionOp::create(b, b.isNonZero(b.sub(done, place)), ValueRange());
    b.setInsertionPointToStart(wait.getAfterBody());
    scf::YieldOp::create(b);

    b.setInsertionPointAfter(wait);
    Type element = add.getTileType().getElementType();
    Values shape = add.getShape();
    shape.front() = b.select(b.isZero(place), b.i64(0), shape.front());
    Value nothing = element.isFloat() ? b.real(element, -0.0) : b.integer(element, 0);
    Value old = LoadOp::create(b, add.getTileType(), add.getBase(), add.getIndex(), shape,
                               add.getStrides(), nothing);
    StoreOp::create(b, add.getBase(), add.getIndex(), add.getShape(), add.getStrides(),
                    element.isFloat() ? b.addf(old, add.getValue()) : b.add(old, add.getValue()));
    update(AtomicKind::Exchange, add.getCounter(), b.add(place, 1));
    finish();
  }

private:
  /// A load acquires, and an exchange releases.
  AtomicOp update(AtomicKind kind, Value counter, Value number) {
    auto one = [&](Value scalar) -> Value {
      auto type = RankedTensorType::get({1}, scalar.getType());
      return SplatOp::create(
          b, hasLayouts ? withLayout(type, LinearLayout::blocked(1, 1, numWarps(op))) : type,
          scalar);
    };
    Value offset = one(b.i64(0)), mask = one(b.boolean(true)), value = one(number);
    return atomics.emplace_back(AtomicOp::create(b, value.getType(), counter, offset, mask, value,
                                                 Value(), kind, kind == AtomicKind::Load,
                                                 kind == AtomicKind::Exchange));
  }

  Value oldValue(AtomicOp atomic) { return ExtractOp::create(b, b.getI32Type(), atomic); }

  void finish() {
    op->erase();
    if (hasLayouts)
      llvm::for_each(atomics, stageAtomic);
  }

  Emitter b;
  Operation* op;
  bool hasLayouts;
  SmallVector<AtomicOp> atomics;
};

struct ExpandOrder : impl::ExpandOrderBase<ExpandOrder> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](Operation* op) {
      if (auto add = dyn_cast<OrderedAddOp>(op))
        Expander(op, gpu).expand(add);
      else if (isa<TicketOp>(op) && !op->getParentOfType<PartitionsOp>())
        Expander(op, gpu).expand(cast<TicketOp>(op));
    });
  }
};

} // namespace
} // namespace mlir::tile
