// Logic, shifts and bit fields.

#include "runtime/sim/isa/elementwise.h"

#include <algorithm>

namespace serra::sim {
namespace {

using u32 = uint32_t;

Type take_word_type(Decoder& d) {
  return d.take_type({Type::b32, Type::b64, Type::u32, Type::u64, Type::s32, Type::s64});
}

/// The low `count` bits.
template <class T>
T ones(unsigned count) {
  return static_cast<T>(count >= 64 ? UINT64_MAX : (uint64_t{1} << count) - 1);
}

/// Bits are independent, so predicates and both halves of a 64-bit value are just rows.
template <class Operation>
void logic(Decoder& d) {
  const Type type = d.take_type({Type::pred, Type::b16, Type::b32, Type::b64});
  const Slot out = d.result(type);
  const Slot a = d.source(type);
  const bool unary = d.instruction().opcode == "not";
  const Slot b = unary ? d.constant(UINT64_MAX, 64) : d.source(type);
  if (type == Type::b64)
    map<uint64_t, uint64_t>(d, out, {a, b}, Operation());
  else
    map<u32, u32>(d, out, {a, b}, Operation());
}

void logical_not(Decoder& d) {
  with_bits(d, d.take_type(),
            [&]<class T>(T) { elementwise<T>(d, [](T a) { return static_cast<T>(a == 0); }); });
}

void lookup_logic(Decoder& d) {
  d.take_type({Type::b32});
  const Slot out = d.result(Type::b32);
  const std::array in{d.source(Type::b32), d.source(Type::b32), d.source(Type::b32)};
  map<u32, u32, u32>(d, out, in, [table = d.immediate()](u32 a, u32 b, u32 c) {
    u32 result = 0;
    for (unsigned row = 0; row < 8; ++row)
      if (table >> row & 1)
        result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
  });
}

void shift_left(Decoder& d) {
  const Type type = d.take_type({Type::b16, Type::b32, Type::b64});
  const Slot out = d.result(type);
  with_bits(d, type, [&]<class T>(T) {
    map_wide<T, u32>(d, out, {d.source(type), d.source(Type::u32)},
                     [](T a, u32 by) { return static_cast<T>(by < width<T> ? a << by : 0); });
  });
}

void shift_right(Decoder& d) {
  const Type type = d.take_type();
  const Slot out = d.result(type);
  with_integer(d, type, [&]<class T>(T) {
    map_wide<T, u32>(d, out, {d.source(type), d.source(Type::u32)}, [](T a, u32 by) {
      if constexpr (std::is_signed_v<T>)
        return static_cast<T>(a >> std::min(by, width<T> - 1));
      else
        return static_cast<T>(by < width<T> ? a >> by : 0);
    });
  });
}

void funnel_shift(Decoder& d) {
  const bool right = d.choose({"l", "r"});
  const bool wrap = d.choose({"clamp", "wrap"});
  d.take_type({Type::b32});
  elementwise<u32, u32, u32>(d, [=](u32 low, u32 high, u32 by) {
    const uint64_t both = uint64_t{high} << 32 | low;
    by = wrap ? by & 31 : std::min(by, 32U);
    return static_cast<u32>(right ? both >> by : both << by >> 32);
  });
}

template <bool leading_zeros>
void count(Decoder& d) {
  with_bits(d, d.take_type({Type::b32, Type::b64}), [&]<class T>(T) {
    elementwise<T>(
        d, [](T a) -> u32 { return leading_zeros ? std::countl_zero(a) : std::popcount(a); });
  });
}

void reverse(Decoder& d) {
  with_bits(d, d.take_type({Type::b32, Type::b64}), [&]<class T>(T) {
    elementwise<T>(d, [](T a) {
      T result = 0;
      for (unsigned bit = 0; bit < width<T>; ++bit)
        result = static_cast<T>(result << 1 | (a >> bit & 1));
      return result;
    });
  });
}

void find_top_bit(Decoder& d) {
  const bool as_shift = d.take("shiftamt");
  const Type type = take_word_type(d);
  with_bits(d, type, [&]<class T>(T) {
    elementwise<T>(d, [as_shift, sign = is_signed(type)](T a) -> u32 {
      if (sign && a >> (width<T> - 1))
        a = ~a;
      if (a == 0)
        return UINT32_MAX;
      return as_shift ? std::countl_zero(a) : width<T> - 1 - std::countl_zero(a);
    });
  });
}

void extract_field(Decoder& d) {
  const Type type = take_word_type(d);
  with_bits(d, type, [&]<class T>(T) {
    elementwise<T, u32, u32>(d, [sign = is_signed(type)](T a, u32 start, u32 length) -> T {
      start &= 0xFF;
      length &= 0xFF;
      if (length == 0)
        return 0;
      const bool negative = sign && (a >> std::min(start + length - 1, width<T> - 1) & 1);
      const T field = start < width<T> ? ones<T>(std::min(length, width<T> - start)) : 0;
      return (a >> start % width<T> & field) | (negative ? ~field : 0);
    });
  });
}

void insert_field(Decoder& d) {
  with_bits(d, d.take_type({Type::b32, Type::b64}), [&]<class T>(T) {
    elementwise<T, T, u32, u32>(d, [](T a, T b, u32 start, u32 length) -> T {
      start &= 0xFF;
      if (start >= width<T>)
        return b;
      const T field = ones<T>(length & 0xFF) << start;
      return (a << start & field) | (b & ~field);
    });
  });
}

void bit_mask(Decoder& d) {
  const bool wrap = d.choose({"clamp", "wrap"});
  d.take_type({Type::b32});
  elementwise<u32, u32>(d, [wrap](u32 start, u32 length) {
    const auto limit = [wrap](u32 value) { return wrap ? value & 31 : std::min(value, 32U); };
    return static_cast<u32>(ones<uint64_t>(limit(length)) << limit(start));
  });
}

void extend(Decoder& d) {
  const bool wrap = d.choose({"clamp", "wrap"});
  const bool sign = is_signed(d.take_type({Type::u32, Type::s32}));
  elementwise<u32, u32>(d, [=](u32 a, u32 length) {
    length = wrap ? length & 31 : std::min(length, 32U);
    const bool negative = sign && length && (a >> (length - 1) & 1);
    return negative ? a | ~ones<u32>(length) : a & ones<u32>(length);
  });
}

void permute(Decoder& d) {
  // Each mode is a table of four selectors, of which operand c picks one.
  static const std::map<std::string_view, std::array<u32, 4>> modes{
      {"f4e", {0x3210, 0x4321, 0x5432, 0x6543}}, {"b4e", {0x5670, 0x6701, 0x7012, 0x0123}},
      {"rc8", {0x0000, 0x1111, 0x2222, 0x3333}}, {"ecl", {0x3210, 0x3211, 0x3222, 0x3333}},
      {"ecr", {0x0000, 0x1110, 0x2210, 0x3210}}, {"rc16", {0x1010, 0x3232, 0x1010, 0x3232}}};
  d.take_type({Type::b32});
  const Slot out = d.result(Type::b32);
  std::array in{d.source(Type::b32), d.source(Type::b32), d.source(Type::b32)};
  if (const auto mode = d.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"}); !mode.empty()) {
    const Slot selector = d.scratch();
    map<u32>(d, selector, {in[2]}, [table = modes.at(mode)](u32 c) { return table[c & 3]; });
    in[2] = selector;
  }
  map_wide<u32, u32, u32>(d, out, in, [](u32 a, u32 b, u32 selectors) {
    const auto pick = [&](u32 selector) -> u32 {
      const u32 byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xFF;
      return selector & 8 ? (byte >> 7) * 0xFF : byte;
    };
    return pick(selectors) | pick(selectors >> 4) << 8 | pick(selectors >> 8) << 16 |
           pick(selectors >> 12) << 24;
  });
}

} // namespace

void add_bit_opcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"and", logic<std::bit_and<>>},
      {"or", logic<std::bit_or<>>},
      {"xor", logic<std::bit_xor<>>},
      {"not", logic<std::bit_xor<>>},
      {"cnot", logical_not},
      {"lop3", lookup_logic},
      {"shl", shift_left},
      {"shr", shift_right},
      {"shf", funnel_shift},
      {"popc", count<false>},
      {"clz", count<true>},
      {"brev", reverse},
      {"bfind", find_top_bit},
      {"bfe", extract_field},
      {"bfi", insert_field},
      {"bmsk", bit_mask},
      {"szext", extend},
      {"prmt", permute},
  });
}

} // namespace serra::sim
