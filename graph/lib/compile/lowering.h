// Turns an optimised graph into a plan.
#pragma once

#include "graph/lib/compile/module.h"
#include "graph/lib/plan/plan.h"
#include "serra/graph/compile.h"

namespace serra::graph {

/// Runs what is marked to be precomputed, and readies every kernel.
Plan lower(ir::ModelOp model, Device device, const NamedTensors& weights, Strategy strategy);

} // namespace serra::graph
