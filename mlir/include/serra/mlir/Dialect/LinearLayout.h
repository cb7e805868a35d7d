// The one type that describes where a tile's elements live on a GPU.
//
// A tile's sizes are powers of two, so an element's row-major index is a string of bits. A layout
// is a linear map over GF(2) from the bits of (slot, lane, warp) to that index: each input bit has
// a basis, and a position holds the element whose index is the XOR of the bases of its set bits.
//
// This is the 16x8 accumulator of mma.sync, whose index is 8 * row + column:
//
//     input bit   basis   moves by        Lane 6 = 0b00110 holds, in slot 1, the element
//     slot 0        1     1 column          4 ^ 8 ^ 1 = 13: row 1, column 5.
//     slot 1       64     8 rows
//     lane 0        2     2 columns       A basis of 0 means that the threads which differ in
//     lane 1        4     4 columns       that bit hold copies of the same elements.
//     lane 2        8     1 row
//     lane 3       16     2 rows          Reshaping a tile changes no index, and so no layout.
//     lane 4       32     4 rows
//
// In registers, a slot is a register and every basis is one bit or zero. Shared memory is one
// owner with no lanes or warps: a slot is an address, and a basis of two bits is a swizzle.
#pragma once

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace mlir::tile {

constexpr unsigned kLaneBits = 5;
constexpr unsigned kWarpSize = 1U << kLaneBits;

/// The columns of a matrix over GF(2).
using Bases = SmallVector<unsigned, 8>;

/// The XOR of the bases that the set bits of `input` select.
unsigned applyBases(ArrayRef<unsigned> bases, unsigned input);

/// The set bits of `mask`, lowest first.
Bases bitsOf(unsigned mask);

/// The bits of `value` that `mask` selects, packed together.
unsigned extractBits(unsigned value, unsigned mask);

/// The inverse: the low bits of `value`, spread over those that `mask` selects.
unsigned depositBits(unsigned value, unsigned mask);

/// How far a step along `axis` moves the row-major index.
unsigned axisStride(ArrayRef<int64_t> shape, unsigned axis);

/// The bits of the row-major index that hold the position along `axis`.
unsigned axisMask(ArrayRef<int64_t> shape, unsigned axis);

/// The bits of an index into `to` that remain in the tile `from` that was broadcast to it.
unsigned broadcastMask(ArrayRef<int64_t> from, ArrayRef<int64_t> to);

/// Where the element at `index` in a tile of `shape` lands when its axes are put in `order`.
unsigned transposeIndex(unsigned index, ArrayRef<int64_t> shape, ArrayRef<int64_t> order);

struct LinearLayout {
  Bases slots;
  Bases lanes;
  Bases warps;

  /// Runs of `vector` elements go to consecutive threads, so that accesses coalesce.
  static LinearLayout blocked(unsigned elements, unsigned vector, unsigned numWarps);

  bool operator==(const LinearLayout&) const = default;

  unsigned numSlots() const { return 1U << slots.size(); }

  /// The bases of a thread's number: its lane's, then its warp's.
  Bases threads() const;

  unsigned indexAt(unsigned slot, unsigned thread = 0) const;

  /// The slot in which thread 0 holds `index`. Any other thread holds `index` XOR its own first
  /// element there. Ignores the bits of `index` that no slot moves. For register layouts.
  unsigned slotOf(unsigned index) const;

  /// The bits of a thread's number that only make copies. Where they are zero, it is the owner.
  unsigned copyMask() const;

  /// How many consecutive elements, from an aligned index on, stay within one thread.
  unsigned runLength() const;

  /// Whether each thread already holds what it would hold under `other`.
  bool hasSameThreads(const LinearLayout& other) const;

  /// Passes every basis through a linear map, and drops the slots that vanish.
  LinearLayout map(function_ref<unsigned(unsigned)> linear) const;

  /// The layout of what remains when only the index bits in `mask` are kept.
  LinearLayout slice(unsigned mask) const;

  /// The layout of a larger tile, whose index has new bits at `mask`. They go to slots.
  LinearLayout widen(unsigned mask) const;

  /// The nearest layout in which no lane or warp moves an index bit in `mask`.
  LinearLayout keepInThreads(unsigned mask) const;

  LinearLayout transpose(ArrayRef<int64_t> shape, ArrayRef<int64_t> order) const;

  /// The slot of each index bit, or nothing if the slots do not hold each element exactly once.
  std::optional<Bases> invertSlots() const;
};

} // namespace mlir::tile
