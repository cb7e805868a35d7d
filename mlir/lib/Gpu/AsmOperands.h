// The numbered operands of one statement of inline PTX.
#pragma once

#include "mlir/lib/Gpu/ThreadLowering.h"

namespace mlir::tile {

class AsmOperands {
public:
  AsmOperands() = default;
  /// With `reads`, the statement updates `sums`; otherwise it only writes as many.
  AsmOperands(ValueRange sums, bool reads) : results(sums.getTypes()) {
    constraints.assign(sums.size(), "=f");
    for (size_t i = 0; reads && i < sums.size(); ++i)
      add(sums[i], std::to_string(i));
  }

  /// The name of a new input.
  std::string add(Value value, std::string constraint) {
    inputs.push_back(value);
    constraints.push_back(std::move(constraint));
    return name(constraints.size() - 1);
  }

  static std::string name(size_t number) { return "$" + std::to_string(number); }

  Values emit(Emitter& b, StringRef text) const {
    return emitAsm(b, text, llvm::join(constraints, ","), results, inputs);
  }

private:
  SmallVector<Type> results;
  SmallVector<std::string> constraints;
  Values inputs;
};

} // namespace mlir::tile
