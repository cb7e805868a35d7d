// Comparison and selection.

#include "runtime/sim/isa/elementwise.h"
#include "runtime/sim/isa/float_steps.h"

namespace serra::sim {
namespace {

using u32 = uint32_t;

/// A comparison is the set of outcomes for which it holds.
enum Outcome : unsigned { less = 1, equal = 2, greater = 4, unordered = 8 };

unsigned take_comparison(Decoder& d, Type type) {
  if (is_float(type))
    return 1 + d.choose({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu",
                         "gtu", "neu", "geu"});
  constexpr std::array<unsigned, 10> outcomes{1, 2, 3, 4, 5, 6, 1, 3, 4, 6};
  return outcomes[d.choose({"lt", "eq", "le", "gt", "ne", "ge", "lo", "ls", "hi", "hs"})];
}

template <class T>
void compare(Decoder& d, Slot out, Slot a, Slot b, unsigned holds) {
  const auto when = [holds](Outcome outcome) { return holds & outcome ? UINT32_MAX : 0; };
  map_wide<T, T>(
      d, out, {a, b},
      [lt = when(less), eq = when(equal), gt = when(greater), other = when(unordered)](T x, T y) {
        const u32 ordered = (x < y ? lt : 0) | (x == y ? eq : 0) | (x > y ? gt : 0);
        return std::is_floating_point_v<T> && std::isunordered(x, y) ? other : ordered;
      });
}

/// The operands and modifiers that `setp` and `set` share.
class Comparison {
public:
  Comparison(Decoder& d, Type type)
      : d_(d), type_(type), holds_(take_comparison(d, type)),
        flush_(is_float(type) && d.take("ftz")), logic_(d.take_any({"and", "or", "xor"})),
        a_(d.source(type)), b_(d.source(type)),
        c_(logic_.empty() ? no_slot : d.source(Type::pred)) {}

  void emit(Slot out, unsigned part, bool inverted) const {
    const unsigned holds = inverted ? ~holds_ : holds_;
    const Slot test = c_ ? d_.scratch() : out;
    if (type_ == Type::f64)
      compare<double>(d_, test, a_, b_, holds);
    else if (is_float(type_))
      compare<float>(d_, test, widen(d_, type_, a_, part, flush_),
                     widen(d_, type_, b_, part, flush_), holds);
    else
      with_integer(d_, type_, [&]<class T>(T) { compare<T>(d_, test, a_, b_, holds); });
    if (logic_ == "and")
      map<u32, u32>(d_, out, {test, c_}, std::bit_and());
    else if (logic_ == "or")
      map<u32, u32>(d_, out, {test, c_}, std::bit_or());
    else if (logic_ == "xor")
      map<u32, u32>(d_, out, {test, c_}, std::bit_xor());
  }

private:
  Decoder& d_;
  Type type_;
  unsigned holds_;
  bool flush_;
  std::string_view logic_;
  Slot a_, b_, c_;
};

void set_predicate(Decoder& d) {
  const Type type = d.take_type();
  const auto [p, q] = d.result_pair(Type::pred);
  const Comparison comparison(d, type);
  if (!q)
    return comparison.emit(p, 0, false);
  // The first result may be the predicate that the second still has to read.
  const Slot first = d.scratch();
  comparison.emit(first, 0, false);
  comparison.emit(q, is_pair(type), !is_pair(type));
  copy(d, p, first, 32);
}

void set_value(Decoder& d) {
  const Type outcome = d.take_type();
  const Type type = d.take_type();
  if (bits_of(outcome) != 16 && bits_of(outcome) != 32)
    d.reject("the result must have 16 or 32 bits");
  const Slot out = d.result(outcome);
  const Comparison comparison(d, type);
  const Slot test = d.scratch();
  comparison.emit(test, 0, false);
  if (is_pair(type)) {
    const Slot high = d.scratch();
    comparison.emit(high, 1, false);
    pack_halves(d, test, test, high);
  }
  const u32 half_one = is_bfloat(outcome) ? 0x3F803F80 : 0x3C003C00;
  const u32 truth = is_half(outcome) ? half_one : is_float(outcome) ? 0x3F800000 : UINT32_MAX;
  map<u32>(d, out, {test}, [truth](u32 holds) { return holds & truth; });
}

void choose_rows(Decoder& d, Type type, Slot out, Slot a, Slot b, Slot predicate) {
  for (Slot row = 0; row < (bits_of(type) == 64 ? 2 : 1); ++row)
    map<u32, u32, u32>(d, out + row, {a + row, b + row, predicate},
                       [](u32 x, u32 y, u32 p) { return (x & p) | (y & ~p); });
}

void select(Decoder& d) {
  const Type type = d.take_type();
  const std::array slots{d.result(type), d.source(type), d.source(type), d.source(Type::pred)};
  choose_rows(d, type, slots[0], slots[1], slots[2], slots[3]);
}

void select_by_sign(Decoder& d) {
  const Type type = d.take_type();
  const Type key = d.take_type({Type::s32, Type::f32});
  const std::array slots{d.result(type), d.source(type), d.source(type), d.source(key)};
  const Slot test = d.scratch();
  if (key == Type::s32)
    compare<int32_t>(d, test, slots[3], d.constant(0), equal | greater);
  else
    compare<float>(d, test, widen(d, key, slots[3], 0, d.take("ftz")), d.constant(0),
                   equal | greater);
  choose_rows(d, type, slots[0], slots[1], slots[2], test);
}

} // namespace

void add_compare_opcodes(Opcodes& opcodes) {
  opcodes.insert(
      {{"setp", set_predicate}, {"set", set_value}, {"selp", select}, {"slct", select_by_sign}});
}

} // namespace serra::sim
