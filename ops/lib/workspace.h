// Lets a caller that plans its memory supply the temporaries of operators.
#pragma once

#include "serra/runtime/tensor.h"

namespace serra::ops {

/// While one is alive, this thread's operators take new tensors from it for as long as they fit.
/// It counts all that they ask for, also while precompiling, which is how its size is found.
class Workspace {
public:
  /// `bytes` of `buffer` from `offset` on, which must be aligned as an allocation is.
  explicit Workspace(Buffer buffer = {}, i64 offset = 0, i64 bytes = 0);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  i64 requested() const { return requested_; }

  /// Undefined if the thread has no workspace, or no room in it.
  static Tensor take(DType dtype, const Dims& shape);

private:
  Buffer buffer_;
  i64 offset_, bytes_;
  i64 requested_ = 0;
  Workspace* outer_;
};

} // namespace serra::ops
