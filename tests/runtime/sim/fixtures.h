// The PTX that other compilers made from our calibration kernels, and the forms that it covers.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace serra::test::sim {

struct Fixture {
  /// For example ("sm_90a", "attention"). Where both architectures got the same code, only the
  /// sm_80 file is kept.
  Fixture(std::string_view architecture, std::string_view name);

  std::string ptx;
  unsigned shared_bytes = 0;
};

/// The forms in a PTX module, less the differences that the simulator has no separate code for:
/// cache hints, the orders and scopes of atomics and fences, `.uni`, `::cta`, a copy's `.tile`, the
/// N of a `wgmma` shape, and whether a load or store calls its bits `.b`, `.u` or `.f`. Throws if
/// the text does not parse.
std::set<std::string> forms_in(const std::string& ptx);

/// The forms that occur in a calibration fixture.
const std::set<std::string>& calibrated_forms();

/// True for a form that only computes a lane's registers from its own registers. Unit tests
/// written from the ISA are evidence enough for those.
bool is_scalar_arithmetic(std::string_view form);

/// The forms in `ptx` that are neither calibrated nor scalar arithmetic.
std::set<std::string> uncalibrated_forms(const std::string& ptx);

} // namespace serra::test::sim
