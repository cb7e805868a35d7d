// How an operator describes itself as an AttentionProblem.
#pragma once

#include "ops/lib/call.h"
#include "ops/lib/kernels/attention/kernels.h"

namespace serra::ops {

/// How an operator's arrays become those of an AttentionLaunch. These are views, never copies, and
/// a gradient takes the view of its argument.
struct AttentionLayout {
  using Arrange = Tensor (*)(const Tensor&);
  static Tensor as_is(const Tensor& tensor) { return tensor; }

  Arrange q = as_is, k = as_is, v = as_is, out = as_is, bias = as_is;
  /// Whether the argument k holds the queries, and q the keys.
  bool exchanged = false;
};

/// An operator's arguments, once they are known to be sound.
struct AttentionOperands {
  const AttentionKernels& kernels;
  Tensor q, k, v, bias;
  Dims out_shape;
  AttentionLayout layout;
  /// With the offsets and all that is not an array.
  AttentionLaunch launch;
};

struct AttentionPlan {
  std::string name;
  /// Checks the arguments, and declares them to the call.
  std::function<AttentionOperands(Call&)> declare;
};

/// Declares floating q, k and v of one dtype and these ranks.
void declare_operands(Call& call, const Named& q, const Named& k, const Named& v, int rank,
                      int k_rank);

AttentionTiles forward_tiles(Device device, DType dtype, i64 width);
AttentionTiles backward_tiles(Device device, DType dtype, i64 width, bool by_key);

} // namespace serra::ops
