// Compiles, ahead of any run, every kernel variant that a plan can need.
#pragma once

#include "graph/lib/plan/plan.h"

namespace serra::graph {

/// On several threads.
void ready(Device device, std::span<const Launch* const> launches);

/// Gives the most bytes of temporaries that the call asks for. Throws ArgumentError if the operator
/// refuses its arguments at their largest.
i64 ready(const Plan& plan, const OperatorCall& call);

} // namespace serra::graph
