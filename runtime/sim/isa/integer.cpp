// Integer arithmetic.

#include "runtime/sim/isa/elementwise.h"

#include <algorithm>
#include <limits>

namespace serra::sim {
namespace {

/// The type of twice the width, with the same signedness.
template <class T>
using Twice = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 2, int32_t,
                       std::conditional_t<sizeof(T) == 4, int64_t, __int128_t>>,
    std::conditional_t<sizeof(T) == 2, uint32_t,
                       std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>>>;

/// A type in which arithmetic on T wraps, even after promotion.
template <class T>
using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
T negate(T a) {
  return static_cast<T>(0 - static_cast<Wrapping<T>>(a));
}

int32_t saturate(int64_t value) {
  return static_cast<int32_t>(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX));
}

/// `a + b` or `a - b`, with a carry in or out through the thread's flag.
void chain(Decoder& d, Type type, Slot out, Slot a, Slot b, bool subtract, bool carry_in) {
  const bool carry_out = d.take("cc");
  const Slot flag = d.assembler().carry_flag();
  const Slot in = carry_in ? flag : d.constant(0);
  with_bits(d, type, [&]<class T>(T) {
    d.emit([=](Warp& warp, Mask mask) {
      Lanes<T> sums;
      Lanes<uint32_t> carries;
      for (unsigned lane = 0; lane < warp_size; ++lane) {
        const Twice<T> left = warp.get<T>(a, lane);
        const Twice<T> right = Twice<T>{warp.get<T>(b, lane)} + (warp.get<uint32_t>(in, lane) & 1);
        const Twice<T> sum = subtract ? left - right : left + right;
        sums[lane] = static_cast<T>(sum);
        carries[lane] = sum >> width<T> & 1;
      }
      warp.put(out, sums, mask);
      warp.put(carry_out ? flag : no_slot, carries, mask);
    });
  });
}

bool sets_carry(const Decoder& d) {
  return std::ranges::count(d.instruction().modifiers, "cc") != 0;
}

/// Decodes the `.s16x2` or `.u16x2` form of an instruction, if this is one.
template <class F>
bool packed(Decoder& d, F function) {
  const std::string_view type = d.take_any({"s16x2", "u16x2"});
  if (type.empty())
    return false;
  d.require_sm(90);
  const int top = type[0] == 's' ? 0x8000 : 0;
  elementwise<uint32_t, uint32_t>(d, [function, top](uint32_t a, uint32_t b) {
    const auto half = [&](uint32_t bits) { return static_cast<int>((bits & 0xFFFF) ^ top) - top; };
    const uint32_t low = function(half(a), half(b));
    const uint32_t high = function(half(a >> 16), half(b >> 16));
    return (low & 0xFFFF) | high << 16;
  });
  return true;
}

template <bool subtract, bool carry_in>
void add(Decoder& d) {
  if (!subtract && !carry_in && packed(d, std::plus()))
    return;
  const Type type = d.take_type();
  if (carry_in || sets_carry(d)) {
    const Slot out = d.result(type);
    const Slot a = d.source(type);
    return chain(d, type, out, a, d.source(type), subtract, carry_in);
  }
  if (type == Type::s32 && d.take("sat"))
    return elementwise<int32_t, int32_t>(
        d, [](int64_t a, int64_t b) { return saturate(subtract ? a - b : a + b); });
  with_bits(d, type, [&]<class T>(T) {
    elementwise<T, T>(d, [](T a, T b) { return static_cast<T>(subtract ? a - b : a + b); });
  });
}

enum Part { low, high, whole };

void product(Decoder& d, Type type, Part part, Slot out) {
  const std::array in{d.source(type), d.source(type)};
  if (part == low)
    return with_bits(d, type, [&]<class T>(T) {
      map_wide<T, T>(d, out, in,
                     [](Wrapping<T> a, Wrapping<T> b) { return static_cast<T>(a * b); });
    });
  with_integer(d, type, [&]<class T>(T) {
    if (part == high)
      map<T, T>(d, out, in,
                [](Twice<T> a, Twice<T> b) { return static_cast<T>(a * b >> width<T>); });
    else if constexpr (sizeof(T) < 8)
      map_wide<T, T>(d, out, in, [](Twice<T> a, Twice<T> b) { return a * b; });
    else
      d.reject("a 64-bit product cannot be .wide");
  });
}

template <bool accumulate, bool carry_in = false>
void multiply(Decoder& d) {
  const auto part = static_cast<Part>(d.choose({"lo", "hi", "wide"}));
  const Type type = d.take_type();
  const Type outcome = part != whole ? type : bits_of(type) == 16 ? Type::b32 : Type::b64;
  const Slot out = d.result(outcome);
  if (!accumulate)
    return product(d, type, part, out);
  const Slot term = d.scratch();
  product(d, type, part, term);
  const Slot addend = d.source(outcome);
  if (carry_in || sets_carry(d))
    return chain(d, outcome, out, term, addend, false, carry_in);
  with_bits(d, outcome, [&]<class T>(T) {
    map<T, T>(d, out, {term, addend}, [](T a, T b) { return static_cast<T>(a + b); });
  });
}

template <bool accumulate>
void multiply24(Decoder& d) {
  const unsigned shift = d.choose({"lo", "hi"}) * 16;
  const bool sign = is_signed(d.take_type({Type::u32, Type::s32}));
  const auto extend = [sign](uint32_t value) -> int64_t {
    return sign ? static_cast<int32_t>(value << 8) >> 8 : static_cast<int32_t>(value & 0xFFFFFF);
  };
  const Slot out = d.result(Type::b32);
  map<uint32_t, uint32_t, uint32_t>(
      d, out,
      {d.source(Type::b32), d.source(Type::b32), accumulate ? d.source(Type::b32) : d.constant(0)},
      [=](uint32_t a, uint32_t b, uint32_t c) {
        return static_cast<uint32_t>(extend(a) * extend(b) >> shift) + c;
      });
}

/// Division by zero is unspecified and does not trap; here it gives all ones.
template <bool remainder>
void divide(Decoder& d) {
  with_integer(d, d.take_type(), [&]<class T>(T) {
    elementwise<T, T>(d, [](T a, T b) -> T {
      if (b == 0)
        return static_cast<T>(-1);
      if (std::is_signed_v<T> && b == static_cast<T>(-1))
        return remainder ? 0 : negate(a);
      return remainder ? a % b : a / b;
    });
  });
}

template <bool greater>
void extremum(Decoder& d) {
  const bool relu = d.take("relu");
  const auto of_halves = [relu](int a, int b) {
    return std::max(relu ? 0 : INT32_MIN, greater ? std::max(a, b) : std::min(a, b));
  };
  if (packed(d, of_halves))
    return;
  with_integer(d, relu ? d.take_type({Type::s32}) : d.take_type(), [&]<class T>(T) {
    const T floor = relu ? 0 : std::numeric_limits<T>::min();
    elementwise<T, T>(d, [floor](T a, T b) {
      return std::max(floor, greater ? std::max(a, b) : std::min(a, b));
    });
  });
}

template <bool absolute>
void sign(Decoder& d) {
  with_bits(d, d.take_type({Type::s16, Type::s32, Type::s64}), [&]<class U>(U) {
    using T = std::make_signed_t<U>;
    elementwise<T>(d, [](T a) { return absolute && a >= 0 ? a : negate(a); });
  });
}

void sum_of_difference(Decoder& d) {
  with_integer(d, d.take_type(), [&]<class T>(T) {
    elementwise<T, T, T>(d, [](T a, T b, Wrapping<T> c) {
      return static_cast<T>(c + std::max(a, b) - std::min(a, b));
    });
  });
}

void dot_of_bytes(Decoder& d) {
  const bool a_signed = is_signed(d.take_type({Type::u32, Type::s32}));
  const bool b_signed = is_signed(d.take_type({Type::u32, Type::s32}));
  elementwise<uint32_t, uint32_t, uint32_t>(d, [=](uint32_t a, uint32_t b, uint32_t sum) {
    const auto byte = [](uint32_t bits, bool sign) {
      return static_cast<int>(bits & 0xFF) - (sign && (bits & 0x80) ? 256 : 0);
    };
    for (unsigned shift = 0; shift < 32; shift += 8)
      sum += byte(a >> shift, a_signed) * byte(b >> shift, b_signed);
    return sum;
  });
}

} // namespace

void add_integer_opcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"add", add<false, false>},
      {"sub", add<true, false>},
      {"addc", add<false, true>},
      {"subc", add<true, true>},
      {"mul", multiply<false>},
      {"mad", multiply<true>},
      {"madc", multiply<true, true>},
      {"mul24", multiply24<false>},
      {"mad24", multiply24<true>},
      {"div", divide<false>},
      {"rem", divide<true>},
      {"min", extremum<false>},
      {"max", extremum<true>},
      {"neg", sign<false>},
      {"abs", sign<true>},
      {"sad", sum_of_difference},
      {"dp4a", dot_of_bytes},
  });
}

} // namespace serra::sim
