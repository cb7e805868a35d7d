#include "mlir/lib/Lowering/Emitter.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tile {
namespace {

Value constant(Emitter& b, Type type, TypedAttr scalar) {
  if (auto shaped = dyn_cast<ShapedType>(type))
    return arith::ConstantOp::create(b, DenseElementsAttr::get(shaped, Attribute(scalar)));
  return arith::ConstantOp::create(b, scalar);
}

} // namespace

Value Emitter::integer(Type type, int64_t value) {
  Type element = getElementTypeOrSelf(type);
  APInt bits = APInt(64, value, /*isSigned=*/true).sextOrTrunc(element.getIntOrFloatBitWidth());
  return constant(*this, type, getIntegerAttr(element, bits));
}

Value Emitter::real(Type type, double value) {
  return constant(*this, type, getFloatAttr(getElementTypeOrSelf(type), value));
}

Value Emitter::multiplyAdd(Value a, Value b, Value c) {
  if (getElementTypeOrSelf(a).isInteger())
    return add(mul(a, b), c);
  return LLVM::FMulAddOp::create(*this, a, b, c);
}

Value Emitter::resize(Value value, Type element) {
  Type from = getElementTypeOrSelf(value);
  if (from == element)
    return value;
  Type type = withElementType(value.getType(), element);
  bool widens = from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth();
  if (from.isFloat())
    return widens ? createOrFold<arith::ExtFOp>(type, value)
                  : createOrFold<arith::TruncFOp>(type, value);
  if (from.isInteger(1))
    return createOrFold<arith::ExtUIOp>(type, value);
  return widens ? createOrFold<arith::ExtSIOp>(type, value)
                : createOrFold<arith::TruncIOp>(type, value);
}

Value Emitter::resizeUnsigned(Value value, Type element) {
  if (getElementTypeOrSelf(value).getIntOrFloatBitWidth() >= element.getIntOrFloatBitWidth())
    return resize(value, element);
  return createOrFold<arith::ExtUIOp>(withElementType(value.getType(), element), value);
}

Value Emitter::resizeBoolean(Value value, Type element) {
  return getElementTypeOrSelf(value).isInteger(1) ? resize(value, element) : value;
}

Value Emitter::bitcast(Value value, Type type) {
  return createOrFold<LLVM::BitcastOp>(type, value);
}

Type Emitter::storedType(Type type) {
  return getElementTypeOrSelf(type).isInteger(1) ? withElementType(type, getI8Type()) : type;
}

Value Emitter::splat(Value value, unsigned width) {
  if (!isa<VectorType>(value.getType()))
    value = pack(value);
  if (widthOf(value) == width)
    return value;
  // LLVM would build a mask from a shuffle one bit at a time.
  if (getElementTypeOrSelf(value).isInteger(1)) {
    Value bits = arith::ExtSIOp::create(*this, getIntegerType(width), element(value, 0));
    return bitcast(bits, VectorType::get(width, getI1Type()));
  }
  return shuffle(value, value, SmallVector<int32_t>(width, 0));
}

Value Emitter::pack(ValueRange scalars) {
  auto type = VectorType::get(scalars.size(), scalars.front().getType());
  Value vector = LLVM::PoisonOp::create(*this, type);
  for (auto [position, scalar] : llvm::enumerate(scalars))
    vector = LLVM::InsertElementOp::create(*this, vector, scalar, i32(position));
  return vector;
}

Values Emitter::unpack(Value whole) {
  Values parts;
  if (auto fields = dyn_cast<LLVM::LLVMStructType>(whole.getType()))
    for (int64_t field : llvm::seq<int64_t>(fields.getBody().size()))
      parts.push_back(LLVM::ExtractValueOp::create(*this, whole, field));
  else
    for (unsigned position = 0; position < widthOf(whole); ++position)
      parts.push_back(element(whole, position));
  return parts;
}

Value Emitter::element(Value vector, unsigned position) {
  return LLVM::ExtractElementOp::create(*this, vector, i32(position));
}

Value Emitter::shuffle(Value a, Value b, ArrayRef<int32_t> picks) {
  return LLVM::ShuffleVectorOp::create(*this, a, b, picks);
}

Value Emitter::swapLanes(Value vector, unsigned mask) {
  auto pick = [&](int32_t lane) -> int32_t { return lane ^ mask; };
  return mask == 0 ? vector
                   : shuffle(vector, vector,
                             llvm::map_to_vector(llvm::seq<int32_t>(widthOf(vector)), pick));
}

Value Emitter::allLanes(Value mask) {
  Value bits = bitcast(mask, getIntegerType(widthOf(mask)));
  return compare(arith::CmpIPredicate::eq, bits, like(bits, -1));
}

Value Emitter::advance(Value pointer, Type element, Value count) {
  Type type = withElementType(count.getType(), pointer.getType());
  return LLVM::GEPOp::create(*this, type, storedType(element), pointer, ValueRange(count));
}

Value Emitter::load(Type type, Value pointer, unsigned alignment) {
  Value stored = LLVM::LoadOp::create(*this, storedType(type), pointer, alignment);
  return fromStored(stored, getElementTypeOrSelf(type));
}

void Emitter::store(Value value, Value pointer, unsigned alignment) {
  LLVM::StoreOp::create(*this, toStored(value), pointer, alignment);
}

Values Emitter::loop(Value begin, Value end, int64_t step, ValueRange initial,
                     function_ref<Values(Value, ValueRange)> body) {
  auto op = scf::ForOp::create(*this, begin, end, like(begin, step), initial,
                               [](OpBuilder&, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  Values carried = body(op.getInductionVar(), op.getRegionIterArgs());
  scf::YieldOp::create(*this, carried);
  return op.getResults();
}

void Emitter::loop(Value begin, Value end, int64_t step, function_ref<void(Value)> body) {
  loop(begin, end, step, {}, [&](Value i, ValueRange) {
    body(i);
    return Values();
  });
}

Values Emitter::branch(Value condition, function_ref<Values()> then,
                       function_ref<Values()> otherwise) {
  if (matchPattern(condition, m_One()))
    return then();
  // The result types are known only once a side is built, and building needs a place in the module.
  auto draft = scf::IfOp::create(*this, TypeRange(), condition, true, true);
  Values results;
  for (auto [region, side] : llvm::zip(draft->getRegions(), std::array{then, otherwise})) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&region.front());
    results = side();
    scf::YieldOp::create(*this, results);
  }
  auto op = scf::IfOp::create(*this, ValueRange(results).getTypes(), condition, false, false);
  op.getThenRegion().takeBody(draft.getThenRegion());
  op.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();
  return op.getResults();
}

Value Emitter::likely(Value condition) {
  if (matchPattern(condition, m_Constant()))
    return condition;
  return LLVM::ExpectOp::create(*this, condition, boolean(true));
}

void Emitter::when(Value condition, function_ref<void()> then) {
  if (matchPattern(condition, m_One()))
    return then();
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPoint(op.thenYield());
  then();
}

ModuleOp Emitter::module() {
  return getBlock()->getParentOp()->getParentOfType<ModuleOp>();
}

Value Emitter::string(StringRef text, unsigned space) {
  std::string bytes = text.str() + '\0';
  std::string name = "serra_text_" + std::to_string(llvm::range_size(module().getOps()));
  auto top = OpBuilder::atBlockBegin(module().getBody());
  auto global = LLVM::GlobalOp::create(
      top, getLoc(), LLVM::LLVMArrayType::get(getI8Type(), bytes.size()), /*isConstant=*/true,
      LLVM::Linkage::Internal, name, getStringAttr(bytes), /*alignment=*/1, space);
  Value address = LLVM::AddressOfOp::create(*this, global);
  return createOrFold<LLVM::AddrSpaceCastOp>(pointerType(), address);
}

void Emitter::call(StringRef name, LLVM::LLVMFunctionType type, ValueRange arguments) {
  auto callee = module().lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    auto top = OpBuilder::atBlockBegin(module().getBody());
    callee = LLVM::LLVMFuncOp::create(top, getUnknownLoc(), name, type);
  }
  LLVM::CallOp::create(*this, callee, arguments);
}

} // namespace mlir::tile
