// `cvt`, between every pair of integer and floating-point types.

#include "runtime/sim/isa/elementwise.h"
#include "runtime/sim/isa/float_steps.h"
#include "runtime/sim/isa/fp8.h"

#include <algorithm>

namespace serra::sim {
namespace {

int64_t least_of(Type type) {
  return is_signed(type) ? INT64_MIN >> (64 - bits_of(type)) : 0;
}

uint64_t most_of(Type type) {
  return UINT64_MAX >> (64 - bits_of(type) + is_signed(type));
}

/// Extends the low bits of a row to all 32, as a value of a type of 32 bits or fewer.
void extend_row(Decoder& d, Type type, Slot out, Slot in) {
  const unsigned spare = 32 - bits_of(type);
  if (is_signed(type))
    map<uint32_t>(d, out, {in},
                  [spare](uint32_t a) { return static_cast<int32_t>(a << spare) >> spare; });
  else
    map<uint32_t>(d, out, {in}, [spare](uint32_t a) { return a << spare >> spare; });
}

/// Calls `visit` with the source as a host integer of 32 or 64 bits, and the rows that hold it.
template <class F>
void with_integer_source(Decoder& d, Type type, F visit) {
  Slot in = d.source(type, Fit::at_least);
  if (bits_of(type) < 32) {
    const Slot extended = d.scratch();
    extend_row(d, type, extended, std::exchange(in, extended));
  }
  if (bits_of(type) == 64)
    is_signed(type) ? visit(int64_t{}, in) : visit(uint64_t{}, in);
  else
    is_signed(type) ? visit(int32_t{}, in) : visit(uint32_t{}, in);
}

/// Maps a function that returns the 64-bit extension of a value of the result's type.
template <class T, class F>
void map_to_integer(Decoder& d, Type to, Slot out, Slot in, F function) {
  if (bits_of(to) == 64)
    map<T>(d, out, {in}, function);
  else
    map<T>(d, out, {in}, [function](T a) { return static_cast<uint32_t>(function(a)); });
}

void integer_to_integer(Decoder& d, Type to, Type from, Slot out) {
  const bool saturate = d.take("sat");
  with_integer_source(d, from, [&]<class T>(T, Slot in) {
    if (saturate)
      map_to_integer<T>(d, to, out, in, [least = least_of(to), most = most_of(to)](T a) {
        return static_cast<uint64_t>(std::clamp<__int128_t>(a, least, most));
      });
    else if (bits_of(to) == 64)
      map<T>(d, out, {in}, [](T a) { return static_cast<uint64_t>(a); });
    else
      extend_row(d, to, out, in);
  });
}

void integer_to_float(Decoder& d, Type to, Type from, Slot out) {
  const auto rounding = take_rounding(d);
  if (!rounding)
    d.reject("expected a rounding mode");
  const Clamps clamps{.flush = to == Type::f32 && d.take("ftz"), .saturate = d.take("sat")};
  with_integer_source(d, from, [&]<class T>(T, Slot in) {
    if (is_half(to)) {
      const Slot wide = d.scratch();
      map<T>(d, wide, {in}, [](T a) { return round_to_odd(static_cast<long double>(a)); });
      clamps.apply(d, to, wide);
      return narrow(d, to, out, wide, *rounding);
    }
    // A vectorised conversion is several operations, which is only right when rounding to nearest.
    const bool directed = rounding != Rounding::nearest;
    const auto exact = [](T a) {
      const volatile auto value = static_cast<long double>(a);
      return value;
    };
    with_rounding(d, *rounding, [&] {
      if (to == Type::f64)
        map<T>(d, out, {in}, [exact](T a) { return static_cast<double>(exact(a)); });
      else if (directed)
        map<T>(d, out, {in}, [exact](T a) { return static_cast<float>(exact(a)); });
      else
        map<T>(d, out, {in}, [](T a) { return static_cast<float>(a); });
    });
    clamps.apply(d, to, out);
  });
}

/// Applies `.rni`, `.rzi`, `.rmi` or `.rpi` to an f32 or f64, if the instruction has one.
std::optional<Slot> round_to_whole(Decoder& d, Type type, Slot in) {
  const std::string_view mode = d.take_any({"rni", "rzi", "rmi", "rpi"});
  if (mode.empty())
    return std::nullopt;
  const Slot out = d.scratch();
  const auto emit = [&](auto function) {
    if (type == Type::f64)
      map<double>(d, out, {in}, function);
    else
      map_wide<float>(d, out, {in}, function);
  };
  if (mode == "rni")
    emit([](auto a) { return std::nearbyint(a); });
  else if (mode == "rzi")
    emit([](auto a) { return std::trunc(a); });
  else if (mode == "rmi")
    emit([](auto a) { return std::floor(a); });
  else
    emit([](auto a) { return std::ceil(a); });
  return out;
}

void float_to_integer(Decoder& d, Type to, Type from, Slot out) {
  d.take("sat");
  const bool flush = from == Type::f32 && d.take("ftz");
  const auto whole =
      round_to_whole(d, from, widen(d, from, d.source(from, Fit::at_least), 0, flush));
  if (!whole)
    d.reject("expected .rni, .rzi, .rmi or .rpi");
  const uint64_t top_bit = is_signed(to) ? least_of(to) : most_of(to) / 2 + 1;
  const auto function = [least = least_of(to), most = most_of(to),
                         nan = from == Type::f64 || bits_of(to) == 64 ? top_bit : 0](double a) {
    if (a != a)
      return nan;
    if (a >= static_cast<double>(most))
      return most;
    if (a <= static_cast<double>(least))
      return static_cast<uint64_t>(least);
    return a < 0 ? static_cast<uint64_t>(static_cast<int64_t>(a)) : static_cast<uint64_t>(a);
  };
  if (from == Type::f64)
    map_to_integer<double>(d, to, out, *whole, function);
  else
    map_to_integer<float>(d, to, out, *whole, function);
}

void to_tf32(Decoder& d, Slot out) {
  d.require_sm(80);
  const unsigned mode = d.choose({"rna", "rn", "rz"});
  const Clamps clamps{.relu = d.take("relu"), .finite = d.take("satfinite")};
  map<float>(d, out, {d.source(Type::f32)}, [mode](float a) {
    const auto bits = std::bit_cast<uint32_t>(a);
    const uint32_t bias = mode == 0 ? 0x1000 : mode == 1 ? 0xFFF + (bits >> 13 & 1) : 0;
    return a != a ? a : from_tf32(bits + bias);
  });
  clamps.apply(d, Type::tf32, out);
}

void float_to_float(Decoder& d, Type to, Type from, Slot out) {
  const auto given = take_rounding(d);
  if (!given && (bits_of(to) < bits_of(from) || is_pair(to)))
    d.reject("expected a rounding mode");
  const Rounding rounding = given.value_or(Rounding::nearest);
  const bool flush = d.take("ftz");
  const Clamps clamps{flush && to == Type::f32, d.take("sat"), is_half(to) && d.take("relu"),
                      is_half(to) && d.take("satfinite")};

  const auto convert = [&](Slot result) {
    Slot in = widen(d, from, d.source(from, Fit::at_least), 0, flush && from == Type::f32);
    in = to == from ? round_to_whole(d, from, in).value_or(in) : in;
    const Slot value = is_half(to) ? d.scratch() : result;
    if (from == Type::f64 && is_half(to))
      map<double>(d, value, {in}, [](double a) { return round_to_odd(a); });
    else if (from == Type::f64 && to == Type::f32)
      with_rounding(d, rounding, [&] {
        map<double>(d, value, {in}, [](double a) { return static_cast<float>(a); });
      });
    else if (from != Type::f64 && to == Type::f64)
      map<float>(d, value, {in}, [](float a) { return double{a}; });
    else
      copy(d, value, in, bits_of(from));
    clamps.apply(d, to, value);
    if (is_half(to))
      narrow(d, to, result, value, rounding);
  };
  if (!is_pair(to))
    return convert(out);
  const Slot high = d.scratch();
  const Slot low = d.scratch();
  convert(high);
  convert(low);
  pack_halves(d, out, low, high);
}

/// From a pair of 8-bit floats to one of f16, or to one from two f32.
void convert_fp8(Decoder& d, Fp8 format) {
  d.require_sm(89);
  d.choose({"rn"});
  if (d.take_type({Type::f16x2, Type::f32}) == Type::f16x2) {
    const Slot out = d.result(Type::b32);
    return map<uint32_t>(d, out, {d.source(Type::b16)}, [format](uint32_t pair) {
      return to_f16(format.decode(pair)) | uint32_t{to_f16(format.decode(pair >> 8))} << 16;
    });
  }
  d.choose({"satfinite"});
  const Slot out = d.result(Type::b16), high = d.source(Type::f32);
  map<float, float>(d, out, {high, d.source(Type::f32)}, [format](float first, float second) {
    return uint32_t{format.encode(first)} << 8 | format.encode(second);
  });
}

void convert(Decoder& d) {
  if (const std::optional<Fp8> format = Fp8::take(d, "x2"))
    return convert_fp8(d, *format);
  const Type to = d.take_type();
  const Type from = d.take_type();
  const bool from_f32_only = is_pair(to) || to == Type::tf32;
  if (to < Type::u8 || from < Type::u8 || is_pair(from) || from == Type::tf32 ||
      (from_f32_only && from != Type::f32))
    d.reject("there is no such conversion");
  if (is_bfloat(to) || is_bfloat(from))
    d.require_sm(to == Type::f32 || from == Type::f32 ? 80 : 90);
  const Slot out = d.result(to, Fit::at_least);
  if (to == Type::tf32)
    to_tf32(d, out);
  else if (is_float(from))
    (is_float(to) ? float_to_float : float_to_integer)(d, to, from, out);
  else
    (is_float(to) ? integer_to_float : integer_to_integer)(d, to, from, out);
}

} // namespace

void add_convert_opcodes(Opcodes& opcodes) {
  opcodes.emplace("cvt", convert);
}

} // namespace serra::sim
