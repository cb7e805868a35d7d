// Puts compiled graphs into exports, and takes them out.
#pragma once

#include "serra/graph/compile.h"
#include "serra/jit/export.h"

namespace serra::graph {

/// Compiles the graph for each of the exporter's targets, as `compile` would. The export gets its
/// weights, and every kernel that a run within the dimensions' ranges can need.
SERRA_API void add_model(Exporter& exporter, const std::string& name, const Graph& graph,
                         const NamedTensors& weights = {}, const CompileOptions& options = {});

/// The model for the best of the file's targets that the device runs; if there is none, or no model
/// of this name, an ArgumentError. It may outlive the Export.
SERRA_API Model load_model(const Export& file, const std::string& name, Device device);

} // namespace serra::graph
