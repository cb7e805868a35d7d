// How threads reach a tile in shared memory, and the swizzle that keeps them off each other's
// banks.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// cp.async moves 4, 8 or 16 bytes.
constexpr unsigned kMinCopyBytes = 4;

/// Whether `fill` is what a copy to shared memory puts outside its array.
bool hasZeroBits(Value fill);

struct SharedAccess {
  enum Kind { Vector, Matrix, TransposedMatrix };

  Kind kind;
  /// How many elements one instruction moves for a vector, or one register holds of a matrix.
  unsigned length;
  /// The index bits that vary among the addresses which the hardware serves in one cycle. For a
  /// matrix they select its row.
  Bases phase;

  /// The widest way to fill or drain `registers`, where runs of `adjacent` elements stay together.
  static SharedAccess plan(const LinearLayout& registers, unsigned bytes, unsigned adjacent,
                           bool isRead);
};

/// How many elements, up to 16 bytes, a buffer's layout keeps together and in order.
unsigned adjacentElements(SharedType type);

inline LinearLayout rowMajorLayout(RankedTensorType tile) {
  return {bitsOf(tile.getNumElements() - 1)};
}

/// A row-major layout of `tile` that XORs high index bits into the bank's, so that neither the
/// writer nor the readers meet bank conflicts where that can be avoided.
LinearLayout swizzledLayout(RankedTensorType tile, const LinearLayout& writer,
                            ArrayRef<LinearLayout> readers);

/// The most bytes in a row of a panel, and the rows after which its swizzle repeats.
constexpr unsigned kMaxPanelBytes = 128, kPanelRows = 8;

/// The layout of wgmma and TMA: the matrix is cut into panels `width` columns wide, which follow
/// one another, and within each the 16-byte pieces of a row are swizzled by the row's number.
LinearLayout panelLayout(RankedTensorType matrix, unsigned width);

/// The width of a buffer's panels, or 0 if it is not laid out in panels.
unsigned panelWidth(SharedType type);

/// What the scratch of a rearrangement holds, in row-major order; null if it needs none.
RankedTensorType scratchTile(Operation* op);

/// The scratch memory of a reduction or scan has one array of cells for each source.
struct ScratchCells {
  unsigned count; ///< In each array; 0 if the warps need not talk.
  unsigned bytes; ///< Of each cell.

  static ScratchCells of(Operation* op, unsigned axis);
};

} // namespace mlir::tile
