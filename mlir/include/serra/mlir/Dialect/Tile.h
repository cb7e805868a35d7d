// The tile dialect, and the small queries that every pass makes of it.
#pragma once

#include "serra/mlir/Dialect/LinearLayout.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TensorEncoding.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "serra/mlir/Dialect/TileEnums.h.inc"

namespace mlir::tile {

/// The most elements that one tile may have.
constexpr int64_t kMaxTileElements = 65536;

/// On a kernel's argument: a power of two that divides the integer, or the address in bytes.
constexpr StringLiteral kDivisibilityAttr = "tile.divisibility";
/// On a kernel's pointer argument: the next arguments are this many sizes, and as many strides.
constexpr StringLiteral kRankAttr = "tile.rank";
/// On a kernel: any of its pointer arguments may reach the same memory.
constexpr StringLiteral kOverlappingAttr = "tile.overlapping";
/// On an `scf.for`: it is the rest of a loop of which `isFarFromOverflow` held.
constexpr StringLiteral kModestAttr = "tile.modest";
/// On a kernel: how many warps run one program on a GPU. Four where it is absent.
constexpr StringLiteral kWarpsAttr = "tile.warps";
/// On a kernel, after `tile-assign-layouts`: groups of four warps can multiply together.
constexpr StringLiteral kWarpgroupsAttr = "tile.warpgroups";
/// On an `scf.if`: its condition nearly always holds.
constexpr StringLiteral kLikelyAttr = "tile.likely";
/// On a window: if true, it lies inside its array; if false, it seldom does.
constexpr StringLiteral kWholeAttr = "tile.whole";
/// On a window: it was recovered from pointers, so only the kernel vouches for its extent.
constexpr StringLiteral kRecoveredAttr = "tile.recovered";
/// On a load or a store: what it asks of a GPU's caches, as a qualifier of PTX.
constexpr StringLiteral kCacheAttr = "tile.cache";
/// On a lowered kernel: its warps multiply 8-bit floats, which takes a later version of PTX.
constexpr StringLiteral kFp8Attr = "tile.fp8";
/// On a kernel, after `tile-plan-memory`: the on-chip bytes that one program needs.
constexpr StringLiteral kMemoryAttr = "tile.memory";
/// On a lowered kernel whose blocks stay to claim programs: the global bytes that each block needs.
constexpr StringLiteral kScratchAttr = "tile.scratch";

/// A copy may write from when it starts, but what it wrote counts only once it has landed.
struct StartedCopy : SideEffects::Resource::Base<StartedCopy> {
  StringRef getName() final { return "started copy"; }
};
struct LandedCopy : SideEffects::Resource::Base<LandedCopy> {
  StringRef getName() final { return "landed copy"; }
};
/// A warpgroup's product reads shared memory by another path than threads write it by.
struct AsyncProxy : SideEffects::Resource::Base<AsyncProxy> {
  StringRef getName() final { return "async proxy"; }
};
/// Of an op that moves no data, but must keep its place among other effects.
struct Ordering : SideEffects::Resource::Base<Ordering> {
  StringRef getName() final { return "ordering"; }
};

/// Whether a tensor type has at least one axis, and only sizes that are powers of two.
bool hasTileShape(Type type);

/// A scalar, vector or tile type with the shape and layout of `type`.
Type withElementType(Type type, Type element);

/// A scalar or tile type as kernel authors know it: "bool", "f32[64, 32]".
std::string describeTile(Type type);

/// Bytes that one element of `type` takes in memory.
unsigned elementBytes(Type type);

inline bool isTile(Value value) {
  return isa<RankedTensorType>(value.getType());
}

inline RankedTensorType tileType(Value value) {
  return cast<RankedTensorType>(value.getType());
}

inline ArrayRef<int64_t> shapeOf(Value value) {
  return tileType(value).getShape();
}

/// The loop whose counter `value` is, or null. MLIR's `getForInductionVarOwner` also answers for
/// the values that a loop carries.
scf::ForOp loopCountedBy(Value value);

/// The last axis whose size is not 1, along which elements are adjacent; else the last axis.
unsigned innerAxis(ArrayRef<int64_t> shape);

/// For a reshape that only adds or drops axes of size 1: the axis of `to` that each axis of `from`
/// becomes, or -1 for those of size 1.
std::optional<SmallVector<int>> matchAxes(ArrayRef<int64_t> from, ArrayRef<int64_t> to);

/// The layout of a tile type that has one.
LinearLayout layoutOf(Type type);
RankedTensorType withLayout(Type type, const LinearLayout& layout);

/// Whether `op` works position by position, as those of `arith` and `math` do.
bool isElementwise(Operation* op);

/// Whether `op` takes elements from other positions along an axis: see TileRearrangeOps.td.
bool isRearrangement(Operation* op);

/// Whether the elements of a type are 8-bit floats.
inline bool isFp8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(type));
}

/// Gives every value under `root` whose elements, or pointees, `convert` changes the new type.
void retypeElements(Operation* root, function_ref<Type(Type)> convert);

bool supportsAtomic(AtomicKind kind, Type element);

/// Where an op came from: line 0 of "<unknown>" if that is not recorded.
struct SourceLine {
  StringRef file;
  unsigned line;
};
SourceLine sourceLine(Location location);

/// The number of warps of the kernel that is, or holds, `op`.
unsigned numWarps(Operation* op);

} // namespace mlir::tile

#include "serra/mlir/Dialect/TileDialect.h.inc"
#include "serra/mlir/Dialect/TileInterfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "serra/mlir/Dialect/TileAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "serra/mlir/Dialect/TileTypes.h.inc"
#define GET_OP_CLASSES
#include "serra/mlir/Dialect/TileOps.h.inc"
