#include "jit/lib/plan/expression.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace serra::plan {
namespace {

i64 saturated(__int128 value) {
  return static_cast<i64>(std::clamp<__int128>(value, INT64_MIN, INT64_MAX));
}

double real_of(i64 bits) {
  return std::bit_cast<double>(bits);
}

} // namespace

i64 apply(Op op, i64 a, i64 b) {
  // clang-format off
  switch (op) {
  case Op::add: return saturated(static_cast<__int128>(a) + b);
  case Op::sub: return saturated(static_cast<__int128>(a) - b);
  case Op::mul: return saturated(static_cast<__int128>(a) * b);
  case Op::div: return b > 0 ? a / b : 0;
  case Op::ceil_div: return b > 0 ? a / b + (a % b > 0) : 0;
  case Op::mod: return b > 0 ? a % b : 0;
  case Op::min: return std::min(a, b);
  case Op::max: return std::max(a, b);
  case Op::less: return a < b;
  case Op::equal: case Op::same: return a == b;
  case Op::has_bit: return a >> (b & 63) & 1;
  case Op::real_less: return real_of(a) < real_of(b);
  case Op::power_of_two: return i64{1} << std::clamp<i64>(a, 0, 62);
  case Op::bit_width: return std::bit_width(static_cast<std::uint64_t>(std::max<i64>(a, 0)));
  case Op::to_real: return std::bit_cast<i64>(static_cast<double>(a));
  case Op::to_integer:
    return real_of(a) >= -0x1p63 && real_of(a) < 0x1p63 ? static_cast<i64>(real_of(a)) : 0;
  case Op::f32_bits: return std::bit_cast<i32>(static_cast<f32>(real_of(a)));
  case Op::inverse_root: return std::bit_cast<i64>(1 / std::sqrt(real_of(a)));
  default: return 0;
  }
  // clang-format on
}

Expr::Expr(Node node, Exprs operands) : tree_(std::make_shared<Tree>(node, std::move(operands))) {}

Expr::Expr(const Node& node) : Expr(node, {}) {}
Expr::Expr(const Expr&) = default;
Expr& Expr::operator=(const Expr&) = default;
Expr::~Expr() = default;

Expr Expr::of(Op op, Exprs in) {
  const auto is_constant = [](const Expr& each) { return each.node().op == Op::constant; };
  if (op == Op::select && is_constant(in[0]))
    return in[0].is(0) ? in[2] : in[1];
  if (op == Op::select && in[1].is(1) && in[2].is(0))
    return in[0];
  if (op != Op::select && std::ranges::all_of(in, is_constant))
    return apply(op, in.front().node().value, in.back().node().value);
  if (op == Op::add || op == Op::mul)
    for (const int side : {0, 1})
      if (in[side].is(op == Op::mul))
        return in[1 - side];
  return {Node{op}, std::move(in)};
}

Expr Expr::real(double value) {
  return std::bit_cast<i64>(value);
}

// clang-format off
Expr select(const Expr& c, const Expr& a, const Expr& b) { return Expr::of(Op::select, {c, a, b}); }
Expr operator+(const Expr& a, const Expr& b) { return Expr::of(Op::add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return Expr::of(Op::sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return Expr::of(Op::mul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return Expr::of(Op::div, {a, b}); }
Expr operator%(const Expr& a, const Expr& b) { return Expr::of(Op::mod, {a, b}); }
Expr operator<(const Expr& a, const Expr& b) { return Expr::of(Op::less, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return !(b < a); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return !(a < b); }
Expr operator==(const Expr& a, const Expr& b) { return Expr::of(Op::equal, {a, b}); }
Expr operator!=(const Expr& a, const Expr& b) { return !(a == b); }
Expr operator&&(const Expr& a, const Expr& b) { return b.is(0) ? b : select(a, b, false); }
Expr operator||(const Expr& a, const Expr& b) { return select(a, true, b); }
Expr operator!(const Expr& a) { return a == 0; }
Expr same(const Expr& a, const Expr& b) { return Expr::of(Op::same, {a, b}); }
Expr ceil_div(const Expr& a, const Expr& b) { return Expr::of(Op::ceil_div, {a, b}); }
Expr min(const Expr& a, const Expr& b) { return Expr::of(Op::min, {a, b}); }
Expr max(const Expr& a, const Expr& b) { return Expr::of(Op::max, {a, b}); }
Expr bit_width(const Expr& number) { return Expr::of(Op::bit_width, {number}); }
Expr to_real(const Expr& integer) { return Expr::of(Op::to_real, {integer}); }
Expr real_less(const Expr& a, const Expr& b) { return Expr::of(Op::real_less, {a, b}); }
Expr is_cpu() { return Expr(Node{Op::is_cpu}); }
Expr has_warpgroups() { return Expr(Node{Op::has_warpgroups}); }
Expr specializes() { return Expr(Node{Op::specializes}); }
Expr threads() { return Expr(Node{Op::threads}); }
Expr tile(int axis) { return Expr(Node{Op::tile, {axis}}); }
// clang-format on

Expr clamp(const Expr& value, const Expr& least, const Expr& most) {
  return min(max(value, least), most);
}

Expr bit_floor(const Expr& positive) {
  return Expr::of(Op::power_of_two, {bit_width(positive) - 1});
}

Expr tile_size(const Expr& size, const Expr& least, const Expr& most) {
  return Expr::of(Op::power_of_two, {bit_width(clamp(size, least, most) - 1)});
}

Expr is_among(const Expr& dtype, bool (*test)(DType)) {
  i64 bits = 0;
  for (const detail::DTypeInfo& info : detail::dtypes)
    bits |= i64{test(info.dtype)} << static_cast<int>(info.dtype);
  return Expr::of(Op::has_bit, {bits, dtype});
}

Expr size_of(const Expr& dtype) {
  Expr bytes = 1;
  for (const detail::DTypeInfo& info : detail::dtypes)
    if (info.bytes > 1)
      bytes = select(dtype == info.dtype, info.bytes, bytes);
  return bytes;
}

} // namespace serra::plan
