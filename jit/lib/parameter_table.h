// Puts the arguments that a GPU's parameters cannot hold into its memory.
#pragma once

#include "serra/runtime/tensor.h"

namespace serra::jit {

/// A tensor that will hold `words` by the stream's next launch. The words travel as the parameters
/// of small kernels, since a copy from the host would wait, and could not be captured in a graph.
Tensor write_table(const Stream& stream, std::span<const std::uint64_t> words);

void precompile_table_writer(Device device);

} // namespace serra::jit
