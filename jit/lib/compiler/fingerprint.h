// A hash of IR that is the same in every process.
#pragma once

#include "jit/lib/cache/hash.h"

namespace mlir {
class Operation;
} // namespace mlir

namespace serra::jit {

/// It covers all that the generic form prints, locations too, in a fraction of the time of
/// printing. The IR need not have been verified.
Key fingerprint(mlir::Operation* root);

} // namespace serra::jit
