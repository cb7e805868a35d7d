// Relaxed atomic updates of one scalar, for either target.
#pragma once

#include "mlir/lib/Lowering/Emitter.h"

namespace mlir::tile {

/// Each of these gives the value that was there before. `scope` is LLVM's synchronisation scope.
Value updateAtomically(Emitter& b, AtomicKind kind, Value pointer, Value value,
                       StringRef scope = "");
Value compareExchange(Emitter& b, Value pointer, Value expected, Value value, StringRef scope = "");

/// Repeats `exchange`, from a guess at the old bits to the bits found, until the guess is right.
Value retryExchange(Emitter& b, Type bits, function_ref<Value(Value)> exchange);

} // namespace mlir::tile
