// Atomic updates of one scalar, for either target. Each is relaxed, and fences give the orders.
#pragma once

#include "mlir/lib/Lowering/Emitter.h"

namespace mlir::tile {

/// What an update other than a load or an exchange makes of the old value. Floats are f32 or f64.
Value updatedValue(Emitter& b, AtomicKind kind, Value old, Value value);

/// Each of these gives the value that was there before. `scope` is LLVM's synchronisation scope.
Value updateAtomically(Emitter& b, AtomicKind kind, Value pointer, Value value,
                       StringRef scope = "");
Value compareExchange(Emitter& b, Value pointer, Value expected, Value value, StringRef scope = "");
Value loadVolatile(Emitter& b, Type type, Value pointer);

/// For an update that has no instruction. It tries `exchange(guess, update(guess))`, which gives
/// the bits that it found, until the guess is right. An update that changes nothing writes nothing.
Value retryExchange(Emitter& b, Type bits, Value pointer, function_ref<Value(Value)> update,
                    function_ref<Value(Value, Value)> exchange);

/// The bits of a scalar, as an integer.
Value asInteger(Emitter& b, Value value);

} // namespace mlir::tile
