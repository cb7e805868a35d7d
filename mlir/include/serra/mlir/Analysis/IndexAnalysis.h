// What is certain about a kernel's integers and addresses, for choosing wide memory accesses.
#pragma once

#include "serra/mlir/Dialect/Tile.h"

namespace mlir::tile {

/// The widest access that one GPU thread can make.
constexpr unsigned kMaxAccessBytes = 16;

/// Every answer errs towards knowing nothing. A group of a tile is `n` elements that are adjacent
/// in row-major order, from a multiple of `n` on; `n` is a power of two within the tile's size.
class IndexAnalysis {
public:
  explicit IndexAnalysis(Operation* kernel);

  /// Whether `n`, a power of two, divides every element of an integer, or an address in bytes.
  bool isMultiple(Value value, uint64_t n) const;

  /// Whether the elements of each group are equal.
  bool isConstant(Value tile, unsigned n);

  /// Whether each group counts up by one from a multiple of `n`.
  bool isRun(Value tile, unsigned n);

  /// Whether the offsets of each group count up by one, from anywhere. They may do so in most
  /// groups, as those of `i % n` do.
  enum class Adjacency : uint8_t { Unlikely, Likely, Certain };
  Adjacency adjacency(Value offsets, unsigned n);

  /// How many elements of each group one aligned access can move.
  unsigned accessLength(WindowOpInterface op);
  unsigned accessLength(Value base, Value offsets);

private:
  unsigned trailingZeros(Value value) const;
  unsigned transfer(Value value) const;
  bool computeConstant(Value tile, unsigned n);
  bool computeRun(Value tile, unsigned n);
  Adjacency computeAdjacency(Value offsets, unsigned n);

  DenseMap<Value, unsigned> zeros;
  DenseMap<std::pair<Value, unsigned>, bool> constants;
  DenseMap<std::pair<Value, unsigned>, bool> runs;
  DenseMap<std::pair<Value, unsigned>, Adjacency> adjacencies;
};

/// Whether an index, or each of a tile of them, cannot be negative.
bool isNonNegative(Value index);

/// Whether a 64-bit index is so far from both ends of its range that no tile's offsets overflow it.
bool isModest(Value index);

/// Whether the counter stays that far from the greatest i64, for as many trips as a machine could
/// ever make, and for several more.
bool isFarFromOverflow(scf::ForOp loop);

} // namespace mlir::tile
