// The numbers of a plan that is being built: expressions, written with C++'s own operators.
#pragma once

#include "jit/lib/plan/plan.h"

#include <memory>

#pragma GCC visibility push(default)
namespace serra::plan {

class Expr {
public:
  template <class T = int>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  Expr(T value = 0) : Expr(Node{Op::constant, {}, static_cast<i64>(value)}) {}
  /// A leaf.
  explicit Expr(const Node& node);
  // These are not inline, as plans have thousands of uses and the runtime library must stay small.
  Expr(const Expr& other);
  Expr& operator=(const Expr& other);
  ~Expr();

  /// It is folded where its operands allow.
  static Expr of(Op op, std::vector<Expr> operands);
  static Expr real(double value);

  bool is(i64 value) const { return node().op == Op::constant && node().value == value; }
  const Node& node() const { return tree_->first; }
  const std::vector<Expr>& operands() const { return tree_->second; }

private:
  using Tree = std::pair<Node, std::vector<Expr>>;
  Expr(Node node, std::vector<Expr> operands);

  std::shared_ptr<const Tree> tree_;
};

using Exprs = std::vector<Expr>;

Expr select(const Expr& condition, const Expr& a, const Expr& b);
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);
Expr same(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr clamp(const Expr& value, const Expr& least, const Expr& most);
Expr bit_width(const Expr& number);
Expr bit_floor(const Expr& positive);
/// The smallest power of two from `least` to `most` that covers `size`, or else `most`.
Expr tile_size(const Expr& size, const Expr& least, const Expr& most);

/// Whether a dtype is one of those that pass `test`.
Expr is_among(const Expr& dtype, bool (*test)(DType));
Expr size_of(const Expr& dtype);

Expr to_real(const Expr& integer);
/// False if either is NaN.
Expr real_less(const Expr& a, const Expr& b);

Expr is_cpu();
Expr has_warpgroups();
Expr specializes();
Expr threads();
Expr tile(int axis);

} // namespace serra::plan
#pragma GCC visibility pop
