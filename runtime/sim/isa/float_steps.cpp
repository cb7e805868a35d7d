#include "runtime/sim/isa/float_steps.h"

#include "runtime/sim/isa/elementwise.h"
#include "runtime/sim/isa/half.h"

#include <algorithm>
#include <cfenv>
#include <cfloat>

namespace serra::sim {
namespace {

bool is_f16(Type type) {
  return is_half(type) && !is_bfloat(type);
}

void flush_subnormals(Decoder& d, Type type, Slot out, Slot in) {
  map<float>(d, out, {in}, [least = is_f16(type) ? 0x1p-14F : FLT_MIN](float a) {
    return std::fabs(a) < least ? std::copysign(0.0F, a) : a;
  });
}

/// Moves the nearest value one place if it lies on the wrong side.
uint16_t round_directed(float value, bool bfloat, Rounding rounding) {
  const uint16_t bits = bfloat ? to_bf16(value) : to_f16(value);
  const float nearest = std::fabs(bfloat ? from_bf16(bits) : from_f16(bits));
  if (rounding == (std::signbit(value) ? Rounding::down : Rounding::up))
    return bits + (nearest < std::fabs(value));
  return bits - (nearest > std::fabs(value));
}

} // namespace

std::optional<Rounding> take_rounding(Decoder& d) {
  int mode = 0;
  for (const char* name : {"rn", "rz", "rm", "rp"}) {
    if (d.take(name))
      return static_cast<Rounding>(mode);
    ++mode;
  }
  return std::nullopt;
}

void with_rounding(Decoder& d, Rounding rounding, const std::function<void()>& steps) {
  if (rounding == Rounding::nearest)
    return steps();
  // Steps are called through pointers, so no arithmetic can be moved across these two.
  constexpr std::array modes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  d.emit([mode = modes[static_cast<size_t>(rounding)]](Warp&, Mask) { std::fesetround(mode); });
  steps();
  d.emit([](Warp&, Mask) { std::fesetround(FE_TONEAREST); });
}

Slot widen(Decoder& d, Type type, Slot in, unsigned part, bool flush) {
  if (type == Type::f64 || (!is_half(type) && !flush))
    return in;
  const Slot out = d.scratch();
  const unsigned shift = 16 * part;
  if (is_bfloat(type))
    map<uint32_t>(d, out, {in}, [shift](uint32_t bits) { return from_bf16(bits >> shift); });
  else if (is_half(type))
    map_wide<uint32_t>(d, out, {in}, [shift](uint32_t bits) { return from_f16(bits >> shift); });
  if (flush)
    flush_subnormals(d, type, out, is_half(type) ? out : in);
  return out;
}

void narrow(Decoder& d, Type type, Slot out, Slot in, Rounding rounding) {
  if (rounding != Rounding::nearest)
    map<float>(d, out, {in}, [=](float a) { return round_directed(a, is_bfloat(type), rounding); });
  else if (is_bfloat(type))
    map_wide<float>(d, out, {in}, [](float a) { return to_bf16(a); });
  else
    map_wide<float>(d, out, {in}, [](float a) { return to_f16(a); });
}

void pack_halves(Decoder& d, Slot out, Slot low, Slot high) {
  map<uint32_t, uint32_t>(d, out, {low, high},
                          [](uint32_t a, uint32_t b) { return (a & 0xFFFF) | b << 16; });
}

void Clamps::apply(Decoder& d, Type type, Slot value) const {
  const auto unit = []<class T>(T a) { return a > 0 ? std::min<T>(a, 1) : 0; };
  if (type == Type::f64) {
    if (saturate)
      map<double>(d, value, {value}, unit);
    return;
  }
  if (flush)
    flush_subnormals(d, type, value, value);
  if (saturate)
    map<float>(d, value, {value}, unit);
  if (relu)
    map<float>(d, value, {value}, [](float a) { return a <= 0 ? 0 : a; });
  if (finite) {
    const float most = is_f16(type) ? 65504.0F : is_bfloat(type) ? 0x1.FEp127F : 0x1.FFCp127F;
    map<float>(d, value, {value}, [most](float a) { return std::clamp(a, -most, most); });
  }
}

} // namespace serra::sim
