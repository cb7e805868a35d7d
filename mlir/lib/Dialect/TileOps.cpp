// Builders, verifiers and folders of the tile operations.

#include "serra/mlir/Dialect/Tile.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

#define GET_OP_CLASSES
#include "serra/mlir/Dialect/TileOps.cpp.inc"

namespace mlir::tile {
namespace {

/// Folds a rearrangement of a constant whose elements are all equal.
OpFoldResult foldUniform(Attribute source, RankedTensorType type) {
  auto uniform = dyn_cast_if_present<SplatElementsAttr>(source);
  return uniform ? uniform.resizeSplat(type) : OpFoldResult();
}

template <class Op>
LogicalResult verifyCombining(Op op) {
  size_t count = op.getSources().size();
  if (count == 0 || op.getNumResults() != count)
    return op.emitOpError("expected one result for each of at least one source, got ")
           << op.getNumResults() << " for " << count;
  ArrayRef<int64_t> shape = shapeOf(op.getSources().front());
  if (op.getAxis() >= shape.size())
    return op.emitOpError("expected an axis below ") << shape.size() << ", got " << op.getAxis();
  SmallVector<int64_t> resultShape(shape);
  if (std::is_same_v<Op, ReduceOp>)
    resultShape[op.getAxis()] = 1;

  SmallVector<Type> elements;
  for (auto [source, result] : llvm::zip(op.getSources(), op.getResults())) {
    elements.push_back(getElementTypeOrSelf(source));
    if (shapeOf(source) != shape)
      return op.emitOpError("expected sources of shape ") << shape << ", got " << source.getType();
    if (shapeOf(result) != ArrayRef(resultShape) || getElementTypeOrSelf(result) != elements.back())
      return op.emitOpError("expected a result of shape ")
             << resultShape << " and type " << elements.back() << ", got " << result.getType();
  }
  Block& body = op.getCombiner().front();
  auto yield = dyn_cast<YieldOp>(body.back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), elements) ||
      !llvm::equal(body.getArgumentTypes(), llvm::concat<Type>(elements, elements)))
    return op.emitOpError("expected a combiner that takes (")
           << elements << ") twice and yields it";
  for (Operation& inner : body.without_terminator())
    if ((!isElementwise(&inner) && !isa<arith::ConstantOp>(inner)) || isTile(inner.getResult(0)))
      return inner.emitError("a combiner may only do arithmetic on scalars");
  return success();
}

LogicalResult verifyWindow(WindowOpInterface op) {
  int64_t rank = op.getTileType().getRank();
  if (static_cast<int64_t>(op.getIndex().size()) != rank)
    return op->emitOpError("expected an index of rank ")
           << rank << ", got " << op.getIndex().size();
  return success();
}

LogicalResult verifySameTile(Operation* op, RankedTensorType expected, RankedTensorType got) {
  if (expected.dropEncoding() != got.dropEncoding())
    return op->emitOpError("expected ")
           << expected.dropEncoding() << ", got " << got.dropEncoding();
  return success();
}

LogicalResult verifyProduct(Operation* op, RankedTensorType lhs, RankedTensorType rhs,
                            RankedTensorType result, bool holdsFp8) {
  if (holdsFp8 && !lhs.getElementType().isInteger(8))
    return op->emitOpError("expected 8-bit floats to be held as i8, got ") << lhs;
  if (lhs.getRank() != 2 || rhs.getRank() != 2 || lhs.getDimSize(1) != rhs.getDimSize(0) ||
      lhs.getElementType() != rhs.getElementType() || lhs.getElementType().isInteger(1) ||
      lhs.getElementType().isInteger(64))
    return op->emitOpError("cannot multiply ") << lhs << " by " << rhs;
  Builder builder(op);
  Type sum = lhs.getElementType();
  if (!sum.isF64())
    sum = sum.isFloat() || holdsFp8 ? Type(builder.getF32Type()) : builder.getI32Type();
  return verifySameTile(op, RankedTensorType::get({lhs.getDimSize(0), rhs.getDimSize(1)}, sum),
                        result);
}

} // namespace

LogicalResult IotaOp::verify() {
  if (getType().getRank() != 1 || !getType().getElementType().isInteger(32))
    return emitOpError("expected a one-dimensional i32 tile, got ") << getType();
  return success();
}

OpFoldResult SplatOp::fold(FoldAdaptor adaptor) {
  if (!isa_and_present<IntegerAttr, FloatAttr>(adaptor.getSource()))
    return {};
  return DenseElementsAttr::get(getType(), adaptor.getSource());
}

LogicalResult ExtractOp::verify() {
  if (getSource().getType().getNumElements() != 1)
    return emitOpError("expected a tile of one element, got ") << getSource().getType();
  return success();
}

LogicalResult BroadcastOp::verify() {
  auto fits = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  if (!llvm::all_of_zip(shapeOf(getSource()), getType().getShape(), fits))
    return emitOpError("cannot broadcast ") << getSource().getType() << " to " << getType();
  return success();
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  if (getSource().getType() == getType())
    return getSource();
  return foldUniform(adaptor.getSource(), getType());
}

LogicalResult ReshapeOp::verify() {
  int64_t elements = getSource().getType().getNumElements();
  if (elements != getType().getNumElements())
    return emitOpError("expected a result of ") << elements << " elements, got " << getType();
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  if (getSource().getType() == getType())
    return getSource();
  if (auto earlier = getSource().getDefiningOp<ReshapeOp>()) {
    getSourceMutable().assign(earlier.getSource());
    return getResult();
  }
  return foldUniform(adaptor.getSource(), getType());
}

void TransposeOp::build(OpBuilder& builder, OperationState& state, Value source,
                        ArrayRef<int64_t> order) {
  RankedTensorType type = tileType(source);
  build(builder, state, type.clone(applyPermutation(type.getShape(), order)), source, order);
}

LogicalResult TransposeOp::verify() {
  ArrayRef<int64_t> shape = shapeOf(getSource());
  if (getOrder().size() != shape.size() || !isPermutationVector(getOrder()))
    return emitOpError("expected an order of ") << shape.size() << " axes, got " << getOrder();
  SmallVector<int64_t> expected = applyPermutation(shape, getOrder());
  if (ArrayRef(expected) != getType().getShape())
    return emitOpError("expected a result of shape ") << expected << ", got " << getType();
  return success();
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (isIdentityPermutation(getOrder()) && getSource().getType() == getType())
    return getSource();
  if (auto earlier = getSource().getDefiningOp<TransposeOp>()) {
    setOrder(applyPermutation(earlier.getOrder(), getOrder()));
    getSourceMutable().assign(earlier.getSource());
    return getResult();
  }
  return foldUniform(adaptor.getSource(), getType());
}

LogicalResult ReduceOp::verifyRegions() {
  return verifyCombining(*this);
}

LogicalResult ScanOp::verifyRegions() {
  return verifyCombining(*this);
}

LogicalResult DotOp::verify() {
  return verifyProduct(*this, getLhs().getType(), getRhs().getType(), getType(),
                       getFp8().has_value());
}

OpFoldResult AdvanceOp::fold(FoldAdaptor) {
  return matchPattern(getOffset(), m_Zero()) ? getBase() : OpFoldResult();
}

LogicalResult LoadOp::verify() {
  return verifyWindow(*this);
}

LogicalResult StoreOp::verify() {
  return verifyWindow(*this);
}

LogicalResult OrderedAddOp::verify() {
  if (elementBytes(getTileType()) < 4)
    return emitOpError("expected elements of 32 or 64 bits, got ") << getTileType();
  return verifyWindow(*this);
}

bool supportsAtomic(AtomicKind kind, Type element) {
  using enum AtomicKind;
  if (kind == Load)
    return true;
  if (!element.isFloat() || kind == Exchange || kind == CompareExchange)
    return elementBytes(element) >= 4;
  return !isFp8(element) && (kind == Add || kind == Min || kind == Max);
}

LogicalResult AtomicOp::verify() {
  Type element = getType().getElementType();
  if (!supportsAtomic(getKind(), element))
    return emitOpError("cannot ") << stringifyAtomicKind(getKind()) << " " << element;
  bool compares = getKind() == AtomicKind::CompareExchange;
  if (compares ? !getExpected() || getExpected().getType() != getType() : bool(getExpected()))
    return emitOpError("needs an expected tile of the value's type for cas, and only for cas");
  return success();
}

void AllocOp::build(OpBuilder& builder, OperationState& state, SharedType type) {
  // Swizzles repeat every 1024 bytes, and the tensor cores compute them from the address.
  int64_t alignment = std::clamp<int64_t>(type.getStageBytes(), 16, 1024);
  build(builder, state, type, Value(), type.getStages() * type.getStageBytes(), alignment,
        IntegerAttr());
}

LogicalResult ConvertLayoutOp::verify() {
  return verifySameTile(*this, getSource().getType(), getType());
}

LogicalResult SharedStoreOp::verify() {
  return verifySameTile(*this, getBuffer().getType().getTile(), getValue().getType());
}

LogicalResult SharedLoadOp::verify() {
  return verifySameTile(*this, getBuffer().getType().getTile(), getType());
}

LogicalResult AsyncCopyOp::verify() {
  if (failed(verifyWindow(*this)))
    return failure();
  return verifySameTile(*this, getBuffer().getType().getTile(), getTileType());
}

LogicalResult AsyncGatherOp::verify() {
  RankedTensorType tile = getBuffer().getType().getTile();
  if (!llvm::is_contained({4U, 8U, 16U}, getLength() * elementBytes(tile)))
    return emitOpError("expected runs of 4, 8 or 16 bytes");
  return verifySameTile(*this, tile.clone(IntegerType::get(getContext(), 64)),
                        getOffsets().getType());
}

LogicalResult ConvertFp8Op::verify() {
  Type from = getElementTypeOrSelf(getSource()), to = getType().getElementType();
  if (from.isInteger(8) ? !to.isF16() : !from.isF32() || !to.isInteger(8))
    return emitOpError("expected i8 to f16, or f32 to i8");
  return success();
}

void MmaOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance>& effects) {
  SideEffects::Resource* path = SideEffects::DefaultResource::get();
  if (getUnit() == MmaUnit::Warpgroup)
    path = AsyncProxy::get();
  for (OpOperand* operand : {&getLhsMutable(), &getRhsMutable()})
    if (!isTile(operand->get()))
      effects.emplace_back(MemoryEffects::Read::get(), operand, path);
}

LogicalResult SendAlongOp::verify() {
  SharedType type = getBuffer().getType();
  if (type.getTile().getRank() != 1 || elementBytes(type.getTile()) != 4 ||
      type.getStages() != getChannel().getType().getStages())
    return emitOpError("expected a vector of 32-bit elements in as many stages as its channel has");
  return success();
}

LogicalResult OfferOp::verify() {
  if (getChannel().getType().getStages() != 1 || !getValue().getType().getElementType().isF32())
    return emitOpError("expected f32, and a channel of one stage");
  return verifySameTile(*this, getChannel().getType().getTile(), getValue().getType());
}

LogicalResult PartitionsOp::verifyRegions() {
  auto check = [&](Operation* op) -> WalkResult {
    if (llvm::any_of(op->getResults(), isTile))
      return op->emitOpError("makes a tile in the producer, which has only scalars");
    return WalkResult::advance();
  };
  return failure(getProducer().walk(check).wasInterrupted());
}

LogicalResult MmaOp::verify() {
  auto operand = [](Type type, bool transposed) {
    auto shared = dyn_cast<SharedType>(type);
    RankedTensorType tile = shared ? shared.getTile() : cast<RankedTensorType>(type).dropEncoding();
    return transposed ? tile.clone(llvm::to_vector(llvm::reverse(tile.getShape()))) : tile;
  };
  if (isTile(getLhs()) && (getLhsTransposed() || getUnit() == MmaUnit::Scalar))
    return emitOpError("expected a shared buffer for a transposed or scalar left operand");
  if (getAsync() && getUnit() != MmaUnit::Warpgroup)
    return emitOpError("expected the warpgroup unit for an asynchronous product");
  return verifyProduct(*this, operand(getLhs().getType(), getLhsTransposed()),
                       operand(getRhs().getType(), getRhsTransposed()), getType(),
                       getFp8().has_value());
}

} // namespace mlir::tile
