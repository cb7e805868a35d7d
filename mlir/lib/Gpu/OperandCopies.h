// Finds what a loop can load ahead of the trip that multiplies it.
#pragma once

#include "serra/mlir/Analysis/IndexAnalysis.h"

namespace mlir::tile {

/// Tells which values of a loop can be computed for any trip from the trip's counter alone. That
/// may take loads, such as of a page table, from memory that the loop does not write.
class Predictor {
public:
  explicit Predictor(scf::ForOp loop);

  bool isPredictable(Value value);
  /// Whether a load or a copy directly in the loop can run for a later trip.
  bool canRunAhead(Operation* access);

private:
  scf::ForOp loop;
  /// Whether a trip may end the program before an access that would have been out of bounds.
  bool mayExit = false;
  DenseMap<Value, bool> known;
};

/// The buffer that `op` starts a copy to, or null.
Value copiedBuffer(Operation* op);

/// The loads and gathers from which a loop computes the operands of its products, as when it
/// follows a page table or dequantises, and that could be copies. Each has the elements that one
/// copy moves.
SmallVector<std::pair<Operation*, unsigned>> operandSources(scf::ForOp loop,
                                                            IndexAnalysis& indices);
/// Makes asynchronous copies of those. They have no waits yet.
void copyOperandSources(scf::ForOp loop, IndexAnalysis& indices);

} // namespace mlir::tile
