// Which of its tensors a kernel may read, and which it may write.
#pragma once

#include <vector>

namespace mlir {
class Operation;
} // namespace mlir

namespace serra::jit {

struct Access {
  bool reads = false;
  bool writes = false;
};

/// One for each pointer argument of a traced kernel. Where control flow carries several pointers,
/// each is charged with what is done through any of them.
std::vector<Access> find_accesses(mlir::Operation* kernel);

} // namespace serra::jit
