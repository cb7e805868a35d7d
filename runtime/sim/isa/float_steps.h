// The steps that floating-point instructions are composed of: widening, rounding and clamping.
//
// The 16-bit formats are computed in f32 and rounded back, and each modifier is a step of its own,
// so the plain forms that make up most kernels pay for none of them.
#pragma once

#include "runtime/sim/isa/decoder.h"

namespace serra::sim {

enum class Rounding { nearest, zero, down, up };

/// Takes `.rn`, `.rz`, `.rm` or `.rp`.
std::optional<Rounding> take_rounding(Decoder& d);

/// Emits `steps` with the host's arithmetic rounding this way.
void with_rounding(Decoder& d, Rounding rounding, const std::function<void()>& steps);

/// Element `part` of `in` as an f32, or `in` itself if it is an f32 or f64 that needs no flushing.
Slot widen(Decoder& d, Type type, Slot in, unsigned part, bool flush);

/// Rounds an f32 to a 16-bit format.
void narrow(Decoder& d, Type type, Slot out, Slot in, Rounding rounding = Rounding::nearest);

void pack_halves(Decoder& d, Slot out, Slot low, Slot high);

/// What an instruction does to its result.
struct Clamps {
  bool flush = false;
  bool saturate = false;
  bool relu = false;
  bool finite = false;

  /// Applies them in place to an f32 that will become a `type`, or to an f64.
  void apply(Decoder& d, Type type, Slot value) const;
};

} // namespace serra::sim
