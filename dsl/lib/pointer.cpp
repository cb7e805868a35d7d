#include "serra/dsl/pointer.h"

#include "dsl/lib/convert.h"
#include "serra/dsl/math.h"
#include "serra/dsl/shape.h"

namespace serra {
namespace {

using namespace detail;
namespace tile = mlir::tile;

/// The operands of an access by address, all of one shape.
struct Access {
  Access(Trace& trace, const Pointer& pointer, const Operand& mask_operand,
         const Operand& value_operand, Shape at_least = {})
      : base(trace.base(pointer)) {
    require_bool(trace, mask_operand, "a mask");
    Operand steps = Trace::offsets(pointer).defined() ? Operand(Trace::offsets(pointer)) : 0;
    shape = common_shape(trace, {steps, mask_operand, value_operand, zeros<bool>(at_least)});
    offsets = to_value(trace, steps, DType::i64, shape);
    mask = to_value(trace, mask_operand, DType::boolean, shape);
    value = to_value(trace, value_operand, dtype_of_value(base), shape);
  }

  Shape shape;
  mlir::Value base, offsets, mask, value;
};

Tile update(tile::AtomicKind kind, const Pointer& pointer, const Operand& value,
            const Operand& mask, MemoryOrder order, const Operand* expected = nullptr) {
  At at(value);
  DType dtype = pointer.dtype();
  if (!tile::supportsAtomic(kind, to_type(at->b.getContext(), dtype)))
    at->fail("there is no atomic {} of {}", stringifyAtomicKind(kind).str(), to_string(dtype));
  // The IR updates only tiles, so a scalar goes as a tile of one element.
  Shape compared = expected ? shape_of_operand(*at, *expected) : Shape();
  Shape shape = Access(*at, pointer, mask, value, compared).shape;
  Access access(*at, pointer, mask, value, shape.empty() ? Shape{1} : shape);
  if (is_unsigned(dtype) && (kind == tile::AtomicKind::Min || kind == tile::AtomicKind::Max))
    kind = kind == tile::AtomicKind::Min ? tile::AtomicKind::UMin : tile::AtomicKind::UMax;
  if (order == MemoryOrder::automatic)
    order = llvm::product_of(shape) == 1 ? MemoryOrder::acq_rel : MemoryOrder::relaxed;
  const auto has = [&](MemoryOrder half) { return order == half || order == MemoryOrder::acq_rel; };
  mlir::Value old = tile::AtomicOp::create(
      at->b, access.value.getType(), access.base, access.offsets, access.mask, access.value,
      expected ? to_value(*at, *expected, dtype, access.shape) : mlir::Value(), kind,
      has(MemoryOrder::acquire), has(MemoryOrder::release) && kind != tile::AtomicKind::Load);
  return at->tile(reshape_value(*at, old, shape));
}

} // namespace

DType Pointer::dtype(SourceLocation where) const {
  return dtype_of_value(At(where)->base(*this));
}

Pointer Pointer::operator+(const Operand& offsets) const {
  At at(offsets);
  if (!is_integer(dtype_of_operand(*at, offsets)))
    at->fail("a pointer moves by integers, not by {}", describe(to_value(*at, offsets)));
  mlir::Value base = at->base(*this);
  Pointer moved = *this;
  Tile steps = cast<i64>(offsets);
  if (steps.rank() == 0)
    at->bind(moved.base_, tile::AdvanceOp::create(at->b, base.getType(), base, at->value(steps)));
  else
    moved.offsets_ = offsets_.defined() ? offsets_ + steps : steps;
  return moved;
}

Pointer Pointer::operator-(const Operand& offsets) const {
  At at(offsets);
  return *this + (scalar<i64>(0) - offsets);
}

Pointer pointer_at(const Operand& address, DType dtype) {
  At at(address);
  if (size_of(dtype_of_operand(*at, address)) != 8)
    at->fail("an address is u64 or i64, but this is {}", describe(to_value(*at, address)));
  auto type = tile::PointerType::get(at->b.getContext(), to_type(at->b.getContext(), dtype));
  return at->pointer(tile::IntToPtrOp::create(at->b, type, to_index(*at, address, "an address")));
}

Tile load(const Pointer& pointer, const Operand& mask, const Operand& other, SourceLocation where) {
  At at(where);
  Access access(*at, pointer, mask, other);
  return at->tile(tile::GatherOp::create(at->b, access.value.getType(), access.base, access.offsets,
                                         access.mask, access.value));
}

void store(const Pointer& pointer, const Operand& value, const Operand& mask) {
  At at(value);
  Access access(*at, pointer, mask, value);
  tile::ScatterOp::create(at->b, access.base, access.offsets, access.mask, access.value);
}

Tile load(const Pointer& pointer, const Operand& mask, const Operand& other, Cache hint,
          SourceLocation where) {
  At at(where);
  Tile loaded = load(pointer, mask, other);
  add_hint(*at, hint);
  return loaded;
}

void store(const Pointer& pointer, const Operand& value, const Operand& mask, Cache hint) {
  At at(value);
  store(pointer, value, mask);
  add_hint(*at, hint);
}

Tile load_volatile(const Pointer& pointer, const Operand& mask, MemoryOrder order,
                   SourceLocation where) {
  return update(tile::AtomicKind::Load, pointer, {0, where}, mask, order);
}

Tile atomic_add(const Pointer& pointer, const Operand& value, const Operand& mask,
                MemoryOrder order) {
  return update(tile::AtomicKind::Add, pointer, value, mask, order);
}

Tile atomic_min(const Pointer& pointer, const Operand& value, const Operand& mask,
                MemoryOrder order) {
  return update(tile::AtomicKind::Min, pointer, value, mask, order);
}

Tile atomic_max(const Pointer& pointer, const Operand& value, const Operand& mask,
                MemoryOrder order) {
  return update(tile::AtomicKind::Max, pointer, value, mask, order);
}

Tile atomic_and(const Pointer& pointer, const Operand& value, const Operand& mask,
                MemoryOrder order) {
  return update(tile::AtomicKind::And, pointer, value, mask, order);
}

Tile atomic_or(const Pointer& pointer, const Operand& value, const Operand& mask,
               MemoryOrder order) {
  return update(tile::AtomicKind::Or, pointer, value, mask, order);
}

Tile atomic_xor(const Pointer& pointer, const Operand& value, const Operand& mask,
                MemoryOrder order) {
  return update(tile::AtomicKind::Xor, pointer, value, mask, order);
}

Tile atomic_exchange(const Pointer& pointer, const Operand& value, const Operand& mask,
                     MemoryOrder order) {
  return update(tile::AtomicKind::Exchange, pointer, value, mask, order);
}

Tile atomic_cas(const Pointer& pointer, const Operand& expected, const Operand& value,
                const Operand& mask, MemoryOrder order) {
  return update(tile::AtomicKind::CompareExchange, pointer, value, mask, order, &expected);
}

Tile draw_ticket(const Pointer& counter, SourceLocation where) {
  At at(where);
  const auto argument = mlir::dyn_cast<mlir::BlockArgument>(to_counter(*at, counter));
  mlir::Block* entry = &at->entry();
  if (!argument || argument.getOwner() != entry)
    at->fail("draw a ticket outside any loop, from a parameter of the kernel with no offset");
  if (!entry->getOps<tile::TicketOp>().empty())
    at->fail("a program draws only one ticket");
  mlir::OpBuilder first(at->b.getContext());
  first.setInsertionPointToStart(entry);
  return at->tile(tile::TicketOp::create(first, at->b.getLoc(), first.getI32Type(), argument));
}

} // namespace serra
