// The tensors of a plan that is being built, whose sizes and strides are expressions.
#pragma once

#include "jit/lib/plan/expression.h"

#pragma GCC visibility push(default)
namespace serra::plan {

/// A shape, whose rank may also be known only in a run.
struct Sizes {
  Sizes(std::initializer_list<Expr> sizes = {}) : Sizes(Exprs(sizes)) {}
  Sizes(Exprs sizes) : rank(sizes.size()), sizes(std::move(sizes)) {}

  /// Those from an axis on.
  Sizes from(int axis) const;
  Expr count() const;

  Expr rank;
  /// Those past the rank are 1.
  Exprs sizes;
};

/// The sizes of `first`, and then those of `rest`.
Sizes join(Exprs first, const Sizes& rest);
Expr same(const Sizes& a, const Sizes& b);

/// By default, an absent one.
struct Array {
  /// The tensor in a slot, of any rank.
  static Array in(Slot slot, std::string name);
  /// The same, once its rank is known.
  Array of_rank(int rank) const;

  Array called(std::string other) const;
  /// Absent unless `condition` holds.
  Array only_if(const Expr& condition) const;
  Array strided(Exprs sizes, Exprs steps, const Expr& moved = 0) const;
  Array transpose(int first, int second) const;
  /// With a new axis of size 1. Its stride is 0, which hides no alignment.
  Array unsqueeze(int axis) const;
  Array slice(int axis, const Expr& begin, const Expr& length) const;
  Array select(int axis, const Expr& index) const;

  /// A negative axis counts from the last, once the rank is known.
  const Expr& size(int axis) const;
  const Expr& stride(int axis) const { return strides.at(axis); }
  /// Of offsets, the number of segments.
  Expr batch() const { return size(0) - 1; }
  /// Whether the axes from `axis` on can be walked with this one stride.
  Expr has_stride(const Expr& step, int axis = 0) const;

  /// The address of the slot's tensor, modulo 16.
  Expr misalignment() const { return Expr(Node{Op::misalignment, {static_cast<int>(slot)}}); }

  /// What errors call it.
  std::string name;
  Slot slot{};
  Expr present = false;
  Expr dtype;
  Sizes shape;
  Exprs strides;
  Expr offset;
  /// Whether it is the slot's tensor as it is.
  bool whole = true;
};

struct JaggedArray {
  Array values, offsets;
};

/// As `serra::jagged_grid`.
inline Expr jagged_grid(const JaggedArray& jagged, const Expr& height) {
  return jagged.values.size(0) / height + jagged.offsets.size(0);
}

} // namespace serra::plan
#pragma GCC visibility pop
