// Finds which of its tensors a kernel may read, and which it may write.
#pragma once

#include "jit/lib/code.h"

namespace mlir {
class Operation;
} // namespace mlir

namespace serra::jit {

/// One for each pointer argument of a traced kernel. Where control flow carries several pointers,
/// each is charged with what is done through any of them.
std::vector<Access> find_accesses(mlir::Operation* kernel);

} // namespace serra::jit
