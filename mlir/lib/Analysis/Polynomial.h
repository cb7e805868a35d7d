// Integer scalars as polynomials, in which terms can cancel, and tiles as affine functions of their
// positions.
#pragma once

#include "mlir/lib/Lowering/Emitter.h"

#include "llvm/ADT/SetVector.h"

#include <map>

namespace mlir::tile {

/// A sum of products of an Algebra's symbols. It wraps around as the kernel's integers do.
class Polynomial {
public:
  /// The numbers of its symbols, in order.
  using Monomial = std::vector<unsigned>;

  Polynomial(int64_t constant = 0) { add({}, constant); }
  static Polynomial symbol(unsigned number);

  bool operator==(const Polynomial&) const = default;
  Polynomial operator+(const Polynomial& other) const;
  Polynomial operator-(const Polynomial& other) const { return *this + other * -1; }
  Polynomial operator*(const Polynomial& other) const;

  std::optional<int64_t> constant() const;
  /// Nothing unless `divisor` divides every coefficient.
  std::optional<Polynomial> dividedBy(int64_t divisor) const;
  /// The terms that have a symbol which passes `test`.
  Polynomial termsWith(function_ref<bool(unsigned)> test) const;
  /// Whether it is small enough to be worth writing out.
  bool isSmall() const;

  std::map<Monomial, uint64_t> terms;

private:
  void add(const Monomial& monomial, uint64_t coefficient);
};

/// The element at position i is `start + steps · i`.
struct Affine {
  bool isUniform() const;

  Polynomial start;
  SmallVector<Polynomial, 2> steps;
  /// Whether it was computed in 32 bits from a start that is not known, and so may have wrapped.
  bool mayWrap = false;
};

/// Takes apart the i32 and i64 arithmetic of one kernel. In a polynomial for an i64, a narrower
/// symbol stands for its sign extension.
class Algebra {
public:
  Polynomial of(Value scalar, unsigned depth = kDepth);
  std::optional<Affine> affine(Value tile, unsigned depth = kDepth);
  /// The same as i64, for a tile of either width.
  std::optional<Affine> wideAffine(Value tile, unsigned depth = kDepth);
  /// A pointer that no `tile.advance` made, and how far from it `pointer` is.
  std::pair<Value, Polynomial> ofPointer(Value pointer);

  /// The terms that change from one trip of a loop to the next.
  Polynomial varyingIn(const Polynomial& sum, scf::ForOp loop) const;

  Value emit(Emitter& b, const Polynomial& sum, Type type) const;
  Value emit(Emitter& b, const Polynomial& sum) const { return emit(b, sum, b.getI64Type()); }

private:
  static constexpr unsigned kDepth = 24;

  Polynomial symbolFor(Value scalar);
  std::optional<Affine> computeAffine(Value tile, unsigned depth);
  std::optional<Affine> combine(Operation* op, const Affine& x, const Affine& y);

  SetVector<Value> symbols;
  DenseMap<Value, Polynomial> scalars;
  DenseMap<Value, std::optional<Affine>> tiles, widened;
};

} // namespace mlir::tile
