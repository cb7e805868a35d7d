// Builds steps that apply a scalar function in all 32 lanes, as loops that the host vectorises.
//
// Inactive lanes are computed too and then discarded, so the function must accept any operands.
#pragma once

#include "runtime/sim/isa/decoder.h"

#include <utility>

namespace serra::sim {

template <class... Operands, class F, size_t... I>
auto lanewise(Slot out, std::array<Slot, sizeof...(Operands)> in, F function,
              std::index_sequence<I...>) {
  return [=](Warp& warp, Mask mask) {
    Lanes<std::invoke_result_t<F, Operands...>> results;
    for (unsigned lane = 0; lane < warp_size; ++lane)
      results[lane] = function(warp.get<Operands>(in[I], lane)...);
    warp.put(out, results, mask);
  };
}

/// Emits `out = function(in...)`. The result's width is that of the type the function returns.
template <class... Operands, class F>
void map(Decoder& d, Slot out, std::array<Slot, sizeof...(Operands)> in, F function) {
  d.emit(lanewise<Operands...>(out, in, function, std::index_sequence_for<Operands...>()));
}

/// For functions that are library calls or long sequences on a baseline x86-64.
template <class... Operands, class F>
void map_wide(Decoder& d, Slot out, std::array<Slot, sizeof...(Operands)> in, F function) {
  d.emit_wide(lanewise<Operands...>(out, in, function, std::index_sequence_for<Operands...>()));
}

template <class T>
constexpr Type type_of() {
  if constexpr (std::is_same_v<T, bool>)
    return Type::pred;
  else if constexpr (std::is_floating_point_v<T>)
    return sizeof(T) == 4 ? Type::f32 : Type::f64;
  else
    return sizeof(T) == 2 ? Type::b16 : sizeof(T) == 4 ? Type::b32 : Type::b64;
}

/// Decodes `d, a, b, ...` with the widths of the function's result and operands, and maps it.
template <class... Operands, class F>
void elementwise(Decoder& d, F function) {
  const Slot out = d.result(type_of<std::invoke_result_t<F, Operands...>>());
  map<Operands...>(d, out, {d.source(type_of<Operands>())...}, function);
}

inline void copy(Decoder& d, Slot out, Slot in, unsigned bits) {
  map<uint32_t>(d, out, {in}, [](uint32_t value) { return value; });
  if (bits == 64)
    copy(d, out + 1, in + 1, 32);
}

/// Calls `visit` with a value of the unsigned host type that is as wide as `type`.
template <class F>
void with_bits(Decoder& d, Type type, F visit) {
  if (is_float(type) || bits_of(type) < 16)
    d.reject(fmt::format("the type .{} is not supported here", name_of(type)));
  if (bits_of(type) == 16)
    visit(uint16_t{});
  else if (bits_of(type) == 32)
    visit(uint32_t{});
  else
    visit(uint64_t{});
}

/// The same, but signed if `type` is.
template <class F>
void with_integer(Decoder& d, Type type, F visit) {
  with_bits(d, type, [&]<class T>(T) {
    if (is_signed(type))
      visit(std::make_signed_t<T>{});
    else
      visit(T{});
  });
}

template <class T>
inline constexpr unsigned width = 8 * sizeof(T);

} // namespace serra::sim
