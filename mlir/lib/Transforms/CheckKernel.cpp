// Refuses what the later passes do not handle, so that they need not fail.

#include "serra/mlir/Analysis/Flow.h"
#include "serra/mlir/Passes.h"

namespace mlir::tile {
#define GEN_PASS_DEF_CHECKKERNEL
#include "serra/mlir/Passes.h.inc"

namespace {

bool isScalar(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.isSignless() && llvm::is_contained({1U, 8U, 16U, 32U, 64U}, integer.getWidth());
  return type.isF16() || type.isBF16() || type.isF32() || type.isF64() ||
         (type.isFloat() && isFp8(type));
}

LogicalResult checkValue(Value value) {
  Type type = value.getType();
  auto pointer = dyn_cast<PointerType>(type);
  if (isScalar(pointer ? pointer.getElementType() : type))
    return success();
  if (!hasTileShape(type) || !isScalar(getElementTypeOrSelf(type)) || tileType(value).getEncoding())
    return emitError(value.getLoc()) << "expected a scalar, a pointer or a tile, got " << type;
  int64_t elements = 1;
  for (int64_t size : shapeOf(value))
    elements = std::min(elements, kMaxTileElements + 1) * std::min(size, kMaxTileElements + 1);
  if (elements > kMaxTileElements)
    return emitError(value.getLoc()) << "the tile " << describeTile(type) << " has more than "
                                     << kMaxTileElements << " elements";
  return success();
}

bool isSupported(Operation* op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<IntegerAttr, FloatAttr, SplatElementsAttr>(constant.getValue());
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return !loop.getUnsignedCmp();
  // 8-bit floats are only moved, converted and multiplied.
  if (isElementwise(op) && llvm::any_of(op->getOperandTypes(), isFp8))
    return isa<arith::ExtFOp, arith::SelectOp, arith::BitcastOp>(op);
  if (isElementwise(op) && isFp8(op->getResult(0).getType()))
    return isa<arith::TruncFOp, arith::BitcastOp>(op);
  if (isa<TileDialect>(op->getDialect()))
    return !isa<AllocOp, ConvertLayoutOp, ConvertFp8Op, AsyncCommitOp, AsyncWaitOp, BarrierOp>(op);
  if (isa<arith::ArithDialect>(op->getDialect()))
    return isElementwise(op) &&
           !isa<arith::RemFOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(op);
  return isa<func::FuncOp, func::ReturnOp, scf::IfOp, scf::WhileOp, scf::YieldOp, scf::ConditionOp,
             math::AbsFOp, math::AbsIOp, math::FloorOp, math::CeilOp, math::RoundEvenOp,
             math::SqrtOp, math::RsqrtOp, math::FmaOp, math::CopySignOp, math::ExpOp, math::Exp2Op,
             math::LogOp, math::Log2Op, math::TanhOp, math::ErfOp, math::SinOp, math::CosOp,
             math::ExpM1Op, math::Log1pOp, math::PowFOp>(op);
}

LogicalResult checkKernel(func::FuncOp kernel) {
  if (!kernel.getBody().hasOneBlock() || kernel.getNumResults() != 0 ||
      llvm::any_of(kernel.getArguments(), isTile))
    return kernel.emitError("a kernel has one block, takes scalars and pointers, and no results");
  unsigned warps = numWarps(kernel);
  if (!llvm::isPowerOf2_32(warps) || warps > 32)
    return kernel.emitError("expected 1, 2, 4, 8, 16 or 32 warps, got ") << warps;
  bool valid = true;
  kernel.walk([&](Operation* op) {
    if (valid && !(op->getDialect() && isSupported(op)))
      valid = succeeded(op->emitOpError("is not supported in a kernel"));
  });
  forEachValue(kernel, [&](Value value) { valid = valid && succeeded(checkValue(value)); });
  return success(valid);
}

struct CheckKernel : impl::CheckKernelBase<CheckKernel> {
  void runOnOperation() override {
    if (failed(checkKernel(getOperation())))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace mlir::tile
